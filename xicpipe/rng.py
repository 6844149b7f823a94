"""Counter-based random draws that do not depend on the batch, its order or the device.

A stateful generator would tie each draw to the draws before it. Here a draw is the SplitMix64 hash
(Steele et al., 2014) of a stream key and a counter that encodes (step, row, column).
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from xicpipe.stream_keys import derive_stream_key

# SplitMix64's constants as signed 64-bit integers. Products wrap around.
GOLDEN_GAMMA = 0x9E3779B97F4A7C15 - 2**64
MIXING_ROUNDS = (  # (shift, multiplier)
    (30, 0xBF58476D1CE4E5B9 - 2**64),
    (27, 0x94D049BB133111EB - 2**64),
)
# A counter is (step << STEP_SHIFT) + (row << ROW_SHIFT) + column.
STEP_SHIFT = 36
ROW_SHIFT = 20
OUTPUT_BITS = 23  # (k + 1/2) / 2^23 is exact in float32, so a draw is never 0 or 1.
MAX_FLOAT32_BELOW_ONE = 1 - 2**-24


def derive_stream_keys(
    name_tuples: Iterable[tuple[str | int, ...]], device: torch.device
) -> Tensor:
    """Return the int64 stream key of each tuple of names, with shape [streams]."""
    return torch.tensor([derive_stream_key(*names) for names in name_tuples], device=device)


def draw_uniform(keys: Tensor, step: int | Tensor, row_count: int, column_count: int) -> Tensor:
    """Return float32 draws in the open interval (0, 1), with shape [streams, rows, columns].

    `keys` has shape [streams], and `step` is one integer or one per stream. A row is typically a
    beam or a region, and a column is a feature dimension.
    """
    row_offsets = torch.arange(row_count, device=keys.device)[:, None] << ROW_SHIFT
    counters = row_offsets + torch.arange(column_count, device=keys.device)
    step_states = keys + step * 2**STEP_SHIFT * torch.tensor(GOLDEN_GAMMA)
    states = step_states[:, None, None] + counters * GOLDEN_GAMMA
    for shift, multiplier in MIXING_ROUNDS:
        # The mask turns torch's arithmetic shift into a logical one.
        states ^= (states >> shift).bitwise_and_(2 ** (64 - shift) - 1)
        states *= multiplier
    # SplitMix64's final xorshift is omitted: it changes only bits below the top `OUTPUT_BITS`.
    top_bits = states.bitwise_right_shift_(64 - OUTPUT_BITS).to(torch.float32)
    return top_bits.add_(2 ** (OUTPUT_BITS - 1) + 0.5).mul_(2**-OUTPUT_BITS)


def add_truncated_noise(
    values: Tensor, sigma: Tensor | float, low: Tensor, high: Tensor, quantiles: Tensor
) -> Tensor:
    """Return `values` plus normal noise that is truncated to keep the sum in [low, high].

    The noise is the inverse CDF at `quantiles`, which are uniform draws in (0, 1). The range is
    widened to include `values`. If `sigma` is 0 or `low == high == values`, the noise is exactly 0.
    """
    low = low.minimum(values)
    high = high.maximum(values)
    scale = torch.as_tensor(sigma, dtype=values.dtype, device=values.device) * 2**0.5
    divisor = scale.where(scale > 0, 1)
    erf_low = (low - values).div_(divisor).erf_()
    erf_high = (high - values).div_(divisor).erf_()
    erf_noise = erf_low.lerp_(erf_high, quantiles.to(values.dtype))
    # erfinv is infinite at -1 and 1.
    unit_noise = erf_noise.clamp_(-MAX_FLOAT32_BELOW_ONE, MAX_FLOAT32_BELOW_ONE).erfinv_()
    return torch.addcmul(values, unit_noise, scale).clamp_(low, high)
