"""Score a caption's words while subsets of the image's regions are perturbed.

Every mask-based method runs on this module: it supplies one `Design` per image, and calls
`explain_with_masks`. An instance is one image under one mask.

Shapes: N instances of one image, n instances in a forward pass, W words, V regions, D dimensions.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from xicpipe.attribution.batch import Batch, Explanation
from xicpipe.attribution.settings import MaskConfig
from xicpipe.models.captioner import Tensors
from xicpipe.models.decoding import run_beam_search
from xicpipe.rng import add_truncated_noise, derive_stream_keys, draw_uniform
from xicpipe.stream_keys import derive_stream_key

# Maps each instance's image index [n] and its index among that image's instances [n] to the values
# that replace its masked regions. The result must broadcast to [n, V, D].
type Replacement = Callable[[Tensor, Tensor], Tensor]


class Fit(NamedTuple):
    """Stores a method's result for one image."""

    relevance: np.ndarray  # [V, W]
    details: dict[str, np.ndarray]  # each [W]


class Design(NamedTuple):
    """Stores one image's masks, and the function that converts their score drops to relevance."""

    masks: np.ndarray  # [N, V], true where a region is perturbed
    fit: Callable[[np.ndarray], Fit]  # takes the unperturbed minus the perturbed scores, [N, W]


class InstanceChunk(NamedTuple):
    """Stores the instances of one forward pass."""

    rows: slice  # into the concatenation of all images' masks
    image_indices: Tensor  # [n] into the batch
    memory: Tensors  # the encoded, perturbed images


def generator(batch: Batch, image: int, *names: str | int) -> np.random.Generator:
    """Return a random generator seeded by `names` and the id of the image at batch index `image`.

    Its draws do not depend on which other images are in the batch.
    """
    return np.random.default_rng(derive_stream_key(*names, batch.image_ids[image]))


def enumerate_subsets(item_count: int, sizes: Iterable[int]) -> np.ndarray:
    """Return all subsets of the requested `sizes`, as boolean rows [N, item_count]."""
    member_lists = [
        list(members) for size in sizes for members in combinations(range(item_count), size)
    ]
    subsets = np.zeros((len(member_lists), item_count), dtype=bool)
    for subset, members in zip(subsets, member_lists, strict=True):
        subset[members] = True
    return subsets


def sample_subsets(item_count: int, sizes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw one uniform subset for each entry of `sizes` [N], as boolean rows [N, item_count]."""
    return rng.permuted(np.arange(item_count) < sizes[:, None], axis=1)


def create_zero_replacement(batch: Batch) -> Replacement:
    """Return a replacement that sets the masked regions to zero."""
    return lambda image_indices, instance_indices: batch.regions.new_zeros(())


def noisy(batch: Batch, sigma: float, *names: str | int) -> Replacement:
    """Return a replacement that adds Gaussian noise, truncated to the latent's measured range.

    The noise is a function of `names`, the image id and the instance index only.
    """
    keys = derive_stream_keys(
        ((*names, image_id) for image_id in batch.image_ids), batch.model.device
    )
    bounds = batch.context.bounds

    def add_noise(image_indices: Tensor, instance_indices: Tensor) -> Tensor:
        quantiles = draw_uniform(keys[image_indices], instance_indices, *batch.regions.shape[1:])
        regions = batch.regions[image_indices]
        return add_truncated_noise(regions, sigma, bounds.low, bounds.high, quantiles)

    return add_noise


def iter_masked_instances(
    batch: Batch, masks_by_image: Sequence[np.ndarray], replacement: Replacement
) -> Iterator[InstanceChunk]:
    """Apply each image's masks [N, V] and yield the encoded instances, `batch_size` at a time."""
    device = batch.model.device
    region_count = batch.regions.shape[1]
    chunk_size = batch.context.runtime.batch_size
    padded_masks = [
        np.pad(masks, ((0, 0), (0, region_count - masks.shape[1]))) for masks in masks_by_image
    ]
    is_masked = torch.from_numpy(np.concatenate(padded_masks)).to(device)[..., None]
    instance_counts = [len(masks) for masks in masks_by_image]
    image_indices = torch.from_numpy(np.repeat(range(len(batch)), instance_counts)).to(device)
    instance_indices = torch.cat([torch.arange(count, device=device) for count in instance_counts])
    for start in range(0, len(image_indices), chunk_size):
        rows = slice(start, start + chunk_size)
        regions = batch.regions.index_select(0, image_indices[rows])
        substitutes = replacement(image_indices[rows], instance_indices[rows])
        torch.where(is_masked[rows], substitutes, regions, out=regions)
        yield InstanceChunk(rows, image_indices[rows], batch.memory(image_indices[rows], regions))


@torch.no_grad()
def compute_word_scores(
    batch: Batch, masks_by_image: Sequence[np.ndarray], replacement: Replacement, target: str
) -> list[np.ndarray]:
    """Compute each image's word log-probabilities [N, W] under its masks.

    One pass per instance scores all words. `target` is a value of `MaskConfig.target`.
    """
    model = batch.model
    chunk_scores = []
    for _, image_indices, memory in iter_masked_instances(batch, masks_by_image, replacement):
        token_ids = batch.tokens[image_indices]
        if target == "forced":
            memory_rows = torch.arange(len(image_indices), device=model.device)
            token_scores = model.forced(memory, memory_rows, token_ids, batch.real[image_indices])
        else:
            decoded = run_beam_search(
                model, memory, batch.context.decoding, tracked_token_ids=token_ids
            )
            token_scores = decoded.tracked_log_probabilities
        chunk_scores.append(batch.word_sums(image_indices, token_scores))
    instance_counts = [len(masks) for masks in masks_by_image]
    scores_by_image = torch.cat(chunk_scores).double().cpu().split(instance_counts)
    return [
        scores[:, : len(words)].numpy()
        for scores, words in zip(scores_by_image, batch.words, strict=True)
    ]


def explain_with_masks(
    batch: Batch, designs: Sequence[Design], masks: MaskConfig, seed: int
) -> Explanation:
    """Score each image's design relative to the unperturbed image, and fit its relevance."""
    if masks.perturbation == "gaussian":
        replacement = noisy(batch, masks.sigma, seed, "masks")
    else:
        replacement = create_zero_replacement(batch)
    # Instance 0 of each image has an empty mask, and gives the unperturbed scores.
    masks_by_image = [np.pad(design.masks, ((1, 0), (0, 0))) for design in designs]
    # This evaluates `batch.regions` outside autocast, so that the cached latent is float32.
    shape = batch.relevance_shape
    with batch.context.runtime.select_precision(masks.precision).get_autocast_context():
        scores_by_image = compute_word_scores(batch, masks_by_image, replacement, masks.target)

    explanation = Explanation(torch.zeros(shape))
    for image_index, (design, scores) in enumerate(zip(designs, scores_by_image, strict=True)):
        fit = design.fit(scores[0] - scores[1:])
        region_count, word_count = fit.relevance.shape
        relevance = torch.tensor(fit.relevance.T)
        explanation.relevance[image_index, :word_count, :region_count] = relevance
        for name, values in fit.details.items():
            detail = explanation.details.setdefault(name, torch.full(shape[:2], torch.nan))
            detail[image_index, :word_count] = torch.tensor(values)
    return explanation
