"""Measure the range and standard deviation of each latent while decoding the training images."""

from collections.abc import Sequence
from functools import partial
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import torch
from torch import Tensor

from xicpipe.errors import InputError, suggest_name
from xicpipe.models.captioner import Captioner, Latent, get_latent_mask
from xicpipe.models.decoding import DecodePosition, LatentHook, run_beam_search
from xicpipe.models.inputs import InputLoader
from xicpipe.models.settings import DecodingConfig
from xicpipe.progress import track_progress
from xicpipe.runtime import Runtime
from xicpipe.storage.parquet import read_parquet


class LatentStatistics(NamedTuple):
    """The statistics of one latent, each with shape [dimensions].

    `low` and `high` bound the perturbed values, as the latent's `range` specifies. `min`, `max` and
    `std` are measured per dimension. The field names are columns of the stored file.
    """

    low: Tensor
    high: Tensor
    min: Tensor
    max: Tensor
    std: Tensor


def load_latent_statistics(path: Path, component: str, device: torch.device) -> LatentStatistics:
    """Load one component from the stored per-dimension frame of `measure_latents`."""
    frame = read_parquet(path)
    rows = frame[frame.component == component]
    if rows.empty:
        valid_names = frame.component.unique()
        hint = suggest_name(component, valid_names) or f" It has {', '.join(valid_names)}."
        raise InputError(f"`influence.components`: the captioner has no latent {component}.{hint}")
    columns = (rows[name].to_numpy() for name in LatentStatistics._fields)
    return LatentStatistics(
        *(torch.tensor(column, dtype=torch.float32, device=device) for column in columns)
    )


class RunningStatistics:
    """Accumulated statistics of one latent, per dimension and per image."""

    def __init__(self, image_count: int) -> None:
        self.vector_count = 0
        # These three start as scalars. The first update broadcasts them to the shapes shown.
        self.minimum = torch.tensor(torch.inf)  # [dimensions]
        self.maximum = torch.tensor(-torch.inf)  # [dimensions]
        self.power_sums = torch.tensor(0.0, dtype=torch.float64)  # [2, dimensions]: Σx and Σx²
        self.image_sums = torch.zeros(image_count, 3, dtype=torch.float64)  # count, Σx and Σx²

    def add_values(self, values: Tensor, mask: Tensor, image_indices: Tensor) -> None:
        """Accumulate the vectors of `values` [batch, rows, dimensions] that `mask` selects.

        `mask` has shape [batch, rows], and `image_indices` [batch]. A row is a region or a beam.
        """
        vectors = values[mask].cpu()
        vector_images = image_indices[:, None].expand(mask.shape)[mask].cpu()
        self.vector_count += len(vectors)
        self.minimum = self.minimum.minimum(vectors.amin(0))
        self.maximum = self.maximum.maximum(vectors.amax(0))
        powers = torch.stack([vectors, vectors * vectors])  # [2, vectors, dimensions]
        self.power_sums = self.power_sums + powers.sum(1, dtype=torch.float64)
        element_counts = torch.full((1, len(vectors)), vectors.shape[1], dtype=torch.float64)
        vector_sums = torch.cat([element_counts, powers.sum(2).double()]).T  # [vectors, 3]
        self.image_sums.index_add_(0, vector_images, vector_sums)

    def record_step(
        self, image_indices: Tensor, position: DecodePosition, values: Tensor
    ) -> Tensor:
        """Accumulate one decoding step of the batch `image_indices`, and return `values` as is."""
        self.add_values(values, position.beam_mask, image_indices[position.active_rows])
        return values

    def summarize_dimensions(self, latent: Latent) -> pd.DataFrame:
        """Return one row per dimension, with its statistics and its noise bounds."""
        mean, mean_square = self.power_sums / self.vector_count
        std = (mean_square - mean**2).clamp(min=0).sqrt()
        # Rounding would otherwise give a constant dimension a small positive deviation.
        std = std.where(self.maximum > self.minimum, 0)
        frame = pd.DataFrame({"min": self.minimum, "max": self.maximum, "mean": mean, "std": std})
        measured_ranges = {
            "dimension": (frame["min"], frame["max"]),
            "global": (frame["min"].min(), frame["max"].max()),
        }
        low, high = measured_ranges[latent.range] if isinstance(latent.range, str) else latent.range
        return frame.assign(low=low, high=high).rename_axis("dimension").reset_index()

    def summarize_images(self, image_ids: Sequence[str]) -> pd.DataFrame:
        """Return one row of additive statistics per image, for the bootstrap."""
        frame = pd.DataFrame(self.image_sums.numpy(), columns=["count", "sum", "sum_of_squares"])
        return frame.assign(image_id=image_ids)


@torch.no_grad()
def measure_latents(
    model: Captioner,
    input_loader: InputLoader,
    image_ids: Sequence[str],
    decoding: DecodingConfig,
    runtime: Runtime,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the statistics of every latent per dimension, and its sums per image."""
    image_ids = sorted(image_ids)
    statistics = {name: RunningStatistics(len(image_ids)) for name in model.latents}
    batches = batched(range(len(image_ids)), runtime.batch_size)
    for batch in track_progress(batches, "Measuring latents"):
        latents = model.embed(input_loader.load_inputs([image_ids[index] for index in batch]))
        image_indices = torch.tensor(batch, device=model.device)
        hooks: dict[str, LatentHook] = {}
        for name, latent in model.latents.items():
            if latent.per == "step":
                hooks[name] = partial(statistics[name].record_step, image_indices)
            else:
                mask = get_latent_mask(latents, name)
                statistics[name].add_values(latents[name], mask, image_indices)
        run_beam_search(model, model.encode(latents), decoding, hooks)
    by_dimension = pd.concat(
        statistics[name].summarize_dimensions(latent).assign(component=name)
        for name, latent in model.latents.items()
    )
    by_image = pd.concat(
        statistics[name].summarize_images(image_ids).assign(component=name)
        for name in model.latents
    )
    return by_dimension, by_image
