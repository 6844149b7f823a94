"""How a job computes: device, dtype, TF32, compilation and batch size."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import torch

from xicpipe.errors import InputError

CPU = torch.device("cpu")
CPU_BATCH_SIZE = 256
MAX_BATCH_SIZE = 8192
CAPTION_BYTES = 12 << 20  # GPU memory per caption at the papers' sizes, with gradients and a margin


@dataclass(frozen=True)
class Runtime:
    """The execution options of one job. They change results only by rounding, and are recorded."""

    device: torch.device = CPU
    dtype: torch.dtype = torch.float32  # of matrix products; weights stay in float32
    allow_tf32: bool = False
    use_compilation: bool = False
    batch_size: int = CPU_BATCH_SIZE  # captions decoded at once

    def select_precision(self, precision: str) -> Self:
        """Return a copy that computes in `precision`, or in float32 if the device lacks it."""
        use_bfloat16 = precision == "bfloat16" and supports_bfloat16(self.device.type)
        return replace(self, dtype=torch.bfloat16 if use_bfloat16 else torch.float32)

    def get_autocast_context(self) -> torch.autocast:
        """Return a context in which matrix products use `dtype`."""
        is_enabled = self.dtype == torch.bfloat16
        return torch.autocast(self.device.type, torch.bfloat16, enabled=is_enabled)

    def to_dict(self) -> dict[str, str | int | bool]:
        """Return the fields as JSON values, for the job's record."""
        return {
            **vars(self),
            "device": str(self.device),
            "dtype": str(self.dtype).removeprefix("torch."),
        }


def create_runtime(device: str = "auto", batch_size: int | None = None) -> Runtime:
    """Resolve the `device` and `batch_size` settings, and configure torch to match."""
    resolved_device = _resolve_device(device)
    runtime = Runtime(resolved_device, batch_size=batch_size or _choose_batch_size(resolved_device))
    if resolved_device.type == "cuda":
        # cuDNN enables TF32 by default, which would round more coarsely than a CPU's float32.
        torch.backends.cudnn.allow_tf32 = runtime.allow_tf32
        torch.backends.cuda.matmul.allow_tf32 = runtime.allow_tf32
    return runtime


@cache
def supports_bfloat16(device_type: str) -> bool:
    """Return whether the hardware has bfloat16. Emulation is 8 to 300 times slower than float32."""
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def _resolve_device(device: str) -> torch.device:
    if device != "cpu" and torch.cuda.is_available():
        return torch.device("cuda")
    if device == "cuda":
        raise InputError("`device` is cuda, but torch finds no GPU here. Set it to cpu or auto.")
    return CPU


def _choose_batch_size(device: torch.device) -> int:
    """Scale with the GPU's total memory, not its free memory, so that a run is reproducible."""
    if device.type == "cpu":
        return CPU_BATCH_SIZE
    caption_count = torch.cuda.get_device_properties(device).total_memory // CAPTION_BYTES
    rounded_count = caption_count // CPU_BATCH_SIZE * CPU_BATCH_SIZE
    return min(MAX_BATCH_SIZE, max(CPU_BATCH_SIZE, rounded_count))
