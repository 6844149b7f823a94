"""Decode with noise in one latent, batched over images, σ values and seeds.

A noise draw depends only on (seed, component, image, step, beam or region, dimension), so the
captions do not depend on the batch size or on how the images and seeds are divided among jobs.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import batched, product
from typing import NamedTuple

import pandas as pd
import torch
from torch import Tensor

from xicpipe.errors import InputError
from xicpipe.influence.latent_statistics import LatentStatistics
from xicpipe.models.captioner import Captioner, Tensors, decode_text, get_latent_mask, select_rows
from xicpipe.models.decoding import DecodePosition, LatentHook, run_beam_search
from xicpipe.models.inputs import InputLoader
from xicpipe.models.settings import DecodingConfig
from xicpipe.progress import track_progress
from xicpipe.rng import add_truncated_noise, derive_stream_keys, draw_uniform
from xicpipe.runtime import Runtime

NOISE_COLUMNS = ["noise_count", "noise_sum", "noise_sum_of_squares"]
# A different batch can round a near-tie between beams the other way, and so change a caption.
MAX_CONTROL_MISMATCH_FRACTION = 0.001
# The images of about this many batches are embedded together, once for all their conditions.
BATCHES_PER_GROUP = 4


class NoiseCondition(NamedTuple):
    """One setting of the noise. The field names are columns of the stored captions."""

    scale: str
    sigma: float
    seed: int


CONTROL_CONDITION = NoiseCondition("absolute", 0.0, 0)


class NoiseHook:
    """A `LatentHook` that adds truncated noise, and sums the noise that each caption receives."""

    def __init__(self, stream_keys: Tensor, sigmas: Tensor, statistics: LatentStatistics) -> None:
        self.stream_keys = stream_keys  # [captions]
        self.sigmas = sigmas  # [captions, dimensions]
        self.statistics = statistics
        self.noise_sums = torch.zeros(
            len(stream_keys), len(NOISE_COLUMNS), dtype=torch.float64, device=stream_keys.device
        )

    def __call__(self, position: DecodePosition, values: Tensor) -> Tensor:
        """Return `values` [active captions, beams or regions, dimensions] plus noise."""
        values = values.to(torch.promote_types(values.dtype, torch.float32))
        active_rows = position.active_rows
        quantiles = draw_uniform(self.stream_keys[active_rows], position.step, *values.shape[1:])
        sigmas = self.sigmas[active_rows, None]
        noisy_values = add_truncated_noise(
            values, sigmas, self.statistics.low, self.statistics.high, quantiles
        )
        noise = noisy_values - values
        counts = torch.full_like(noise[..., 0], noise.shape[2])
        sums = noise.sum(2)
        sums_of_squares = noise.square_().sum(2)
        row_sums = torch.stack([counts, sums, sums_of_squares], 2)
        self.noise_sums[active_rows] += (row_sums * position.beam_mask[..., None]).sum(1)
        return noisy_values


@dataclass(frozen=True)
class PerturbationSweep:
    """A caption generator that adds noise to the latent `component` of `model`."""

    model: Captioner
    component: str
    latent_statistics: LatentStatistics
    decoding: DecodingConfig
    runtime: Runtime

    def generate_captions(
        self,
        input_loader: InputLoader,
        baseline_captions: Mapping[str, str],
        sigmas: Mapping[str, Sequence[float]],
        seeds: Sequence[int],
    ) -> pd.DataFrame:
        """Return a caption for each image, scale, σ and seed.

        `baseline_captions` maps each image ID to its unperturbed caption, and `sigmas` maps each
        scale to its σ values. The control, σ = 0, passes through the noise hook too. It is decoded
        once, checked against `baseline_captions`, and listed under every scale and seed.
        """
        image_ids = list(baseline_captions)
        conditions = [CONTROL_CONDITION]
        for scale, scale_sigmas in sigmas.items():
            for sigma, seed in product(scale_sigmas, seeds):
                conditions.append(NoiseCondition(scale, sigma, seed))
        captions = self.decode_conditions(input_loader, image_ids, conditions)
        control = captions[captions.sigma == 0]

        float32_control = control
        if self.runtime.dtype != torch.float32:
            # Rounding to bfloat16 changes too many captions for the check.
            sweep = replace(self, runtime=self.runtime.select_precision("float32"))
            float32_control = sweep.decode_conditions(input_loader, image_ids, [CONTROL_CONDITION])
        _check_control(float32_control, baseline_captions)

        frames = [control.assign(scale=scale, seed=seed) for scale, seed in product(sigmas, seeds)]
        frames.append(captions[captions.sigma > 0])
        return pd.concat(frames).assign(component=self.component)

    @torch.no_grad()
    def decode_conditions(
        self,
        input_loader: InputLoader,
        image_ids: Sequence[str],
        conditions: Sequence[NoiseCondition],
    ) -> pd.DataFrame:
        """Return one row per image and condition, with the caption and `NOISE_COLUMNS`."""
        rows: list[tuple] = []
        group_size = max(1, BATCHES_PER_GROUP * self.runtime.batch_size // len(conditions))
        description = f"Decoding with noise in {self.component}"
        for group_ids in track_progress(batched(image_ids, group_size), description):
            group_tensors = self.model.embed(input_loader.load_inputs(group_ids))
            if self.model.latents[self.component].per == "step":
                group_tensors = self.model.encode(group_tensors)
            examples = product(range(len(group_ids)), conditions)
            for batch in batched(examples, self.runtime.batch_size):
                rows += self._decode_batch(group_tensors, group_ids, batch)
        columns = ["image_id", *NoiseCondition._fields, "caption", *NOISE_COLUMNS]
        return pd.DataFrame(rows, columns=columns)

    def _decode_batch(
        self,
        group_tensors: Tensors,
        group_ids: Sequence[str],
        batch: Sequence[tuple[int, NoiseCondition]],
    ) -> list[tuple]:
        """Return a row for each (index into `group_ids`, condition) of `batch`.

        `group_tensors` is the result of `embed` if the component is per image, because its noise
        precedes `encode`. Otherwise it is the result of `encode`.
        """
        model = self.model
        image_indices, conditions = zip(*batch, strict=True)
        image_ids = [group_ids[index] for index in image_indices]
        noise_hook = self._create_noise_hook(image_ids, conditions)
        tensors = select_rows(group_tensors, torch.tensor(image_indices, device=model.device))

        hooks: dict[str, LatentHook] = {}
        if model.latents[self.component].per == "image":
            all_rows = torch.arange(len(batch), device=model.device)
            position = DecodePosition(all_rows, 0, get_latent_mask(tensors, self.component))
            noisy_latent = noise_hook(position, tensors[self.component])
            memory = model.encode({**tensors, self.component: noisy_latent})
        else:
            memory = tensors
            hooks[self.component] = noise_hook
        with self.runtime.get_autocast_context():
            result = run_beam_search(model, memory, self.decoding, hooks)

        return [
            (image_id, *condition, decode_text(model.tokeniser, token_ids), *noise_sums)
            for image_id, condition, token_ids, noise_sums in zip(
                image_ids, conditions, result.token_ids, noise_hook.noise_sums.tolist(), strict=True
            )
        ]

    def _create_noise_hook(
        self, image_ids: Sequence[str], conditions: Sequence[NoiseCondition]
    ) -> NoiseHook:
        stream_names = [
            (condition.seed, self.component, image_id)
            for image_id, condition in zip(image_ids, conditions, strict=True)
        ]
        std = self.latent_statistics.std
        units = {"absolute": torch.ones_like(std), "relative": std}
        sigmas = torch.stack([condition.sigma * units[condition.scale] for condition in conditions])
        stream_keys = derive_stream_keys(stream_names, self.model.device)
        return NoiseHook(stream_keys, sigmas, self.latent_statistics)


def _check_control(control: pd.DataFrame, baseline_captions: Mapping[str, str]) -> None:
    """Raise `InputError` if the captions at σ = 0 differ by more than rounding can explain."""
    mismatches = control[control.caption != control.image_id.map(baseline_captions)]
    if len(mismatches) > max(1, MAX_CONTROL_MISMATCH_FRACTION * len(control)):
        raise InputError(
            f"With σ = 0, {len(mismatches)} of {len(control)} captions differ from the unperturbed "
            f"captions, such as that of image {mismatches.image_id.iloc[0]}. Check that the model "
            "weights and the feature shards were not modified outside the workflow."
        )
