"""Test a ranking on the captioner, by perturbing the regions that it ranks highest.

Ablation replaces the top k regions or objects, decodes a new caption, and checks whether the word
is missing. Deletion and insertion (Petsiuk et al. 2018) track the word's teacher-forced probability
as regions are zeroed, or restored, in ranking order.

Shapes: W words, V regions.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from xicpipe.attribution.batch import AttributionContext, Batch
from xicpipe.attribution.engine import (
    Replacement,
    create_zero_replacement,
    iter_masked_instances,
    noisy,
)
from xicpipe.evaluation.ranking import MetricValue, Observation, RankedWord, group_by_image
from xicpipe.evaluation.settings import AblationConfig
from xicpipe.features.regions import NO_LABEL
from xicpipe.models.captioner import decode_text
from xicpipe.models.decoding import run_beam_search

MIN_LOGPROB_DROP = 1e-4  # nats. The sign of a smaller change may be a rounding error.
CURVE_PERCENTS = range(0, 101, 5)  # The stored points of a curve. Its area uses all V + 1 points.
ABLATION_COLUMNS = [
    "method",
    "position",
    "word",
    "table",
    "k",
    "magnitude",
    "regions",
    "caption",
    "missing",
    "logprob_drop",
]


class AblationTrial(NamedTuple):
    """Specifies the regions to ablate for one method, word and k."""

    method: str
    word: RankedWord
    table: str  # "feature_ablation" or "object_ablation"
    k: int
    mask: np.ndarray  # [V], true where a region is ablated


class AblationResult(NamedTuple):
    """Stores the caption and the metrics of one trial at one magnitude."""

    trial: AblationTrial
    magnitude: str
    caption: str
    metrics: dict[str, MetricValue]


class _DecodedInstance(NamedTuple):
    caption: str
    word_scores: np.ndarray  # [W] the `decoded` log-probabilities of the original caption's words


def evaluate_perturbations(
    context: AttributionContext,
    token_ids_by_image: Mapping[str, Sequence[int]],
    method: str,
    words: Sequence[RankedWord],
    config: AblationConfig,
    seed: int,
) -> Iterator[Observation]:
    """Yield the ablation, deletion and insertion metrics of one method's ranked `words`."""
    words_by_image = group_by_image(words)
    captions = {image_id: token_ids_by_image[image_id] for image_id in words_by_image}
    for batch in context.iter_batches(captions):
        batch_words = [word for image_id in batch.image_ids for word in words_by_image[image_id]]
        replacements = create_replacements(batch, config, seed)
        results = ablate_words(batch, {method: batch_words}, config, replacements)
        yield from iter_ablation_observations(results)
        yield from evaluate_deletion_and_insertion(batch, batch_words)


def select_top_regions(order: np.ndarray, k: int) -> np.ndarray:
    """Return a mask [V] of the first `k` regions in the ranking `order`."""
    return np.argsort(order) < k


def select_top_objects(order: np.ndarray, labels: np.ndarray, k: int) -> np.ndarray:
    """Return a mask [V] of all regions that have one of the first `k` labels in `order`."""
    ranked_labels = list(dict.fromkeys(label for label in labels[order] if label != NO_LABEL))
    return np.isin(labels, ranked_labels[:k])


def create_replacements(batch: Batch, config: AblationConfig, seed: int) -> dict[str, Replacement]:
    """Create the replacement of ablated regions for each of `config.magnitudes`."""
    add_noise = noisy(batch, config.sigma, seed, "ablation")
    bounds = batch.context.bounds
    replacements: dict[str, Replacement] = {
        # All instances use draw 0, so that a region's noise is the same for every method and k.
        "normal": lambda image_indices, instance_indices: add_noise(
            image_indices, torch.zeros_like(instance_indices)
        ),
        "min": lambda image_indices, instance_indices: bounds.min,
        "max": lambda image_indices, instance_indices: bounds.max,
    }
    return {magnitude: replacements[magnitude] for magnitude in config.magnitudes}


def ablate_words(
    batch: Batch,
    words_by_method: Mapping[str, Sequence[RankedWord]],
    config: AblationConfig,
    replacements: Mapping[str, Replacement],
) -> list[AblationResult]:
    """Ablate each word's top regions and objects with each replacement, and decode again.

    Every image of `batch` must have one or more words. The results are ordered by magnitude (the
    key of `replacements`), image, method and word.
    """
    trials_by_image = [
        list(_iter_trials(words_by_method, image_id, labels, config))
        for image_id, labels in zip(batch.image_ids, batch.labels, strict=True)
    ]
    # Trials with equal masks are decoded once. `mask_indices` maps each trial to its unique mask.
    unique_masks = []
    mask_indices = []
    for trials in trials_by_image:
        masks, indices = np.unique([trial.mask for trial in trials], axis=0, return_inverse=True)
        unique_masks.append(masks)
        mask_indices.append(indices)
    empty_masks = [np.zeros((1, region_count), dtype=bool) for region_count in batch.counts]
    baselines = _decode_instances(batch, empty_masks, create_zero_replacement(batch))

    results = []
    for magnitude, replacement in replacements.items():
        instances = _decode_instances(batch, unique_masks, replacement)
        for image_index, trials in enumerate(trials_by_image):
            (baseline,) = baselines[image_index]
            for trial, mask_index in zip(trials, mask_indices[image_index], strict=True):
                ablated = instances[image_index][mask_index]
                metrics = _compute_trial_metrics(trial, baseline, ablated)
                results.append(AblationResult(trial, magnitude, ablated.caption, metrics))
    return results


def iter_ablation_observations(results: Sequence[AblationResult]) -> Iterator[Observation]:
    """Yield one observation for each metric of each result."""
    for trial, magnitude, _, metrics in results:
        for metric, value in metrics.items():
            yield Observation(trial.word, trial.table, metric, value, trial.k, magnitude)


def create_ablation_frame(results: Sequence[AblationResult]) -> pd.DataFrame:
    """Create a table of `ABLATION_COLUMNS` for one image, without the trials with an empty mask."""
    rows = []
    for trial, magnitude, caption, metrics in results:
        if not trial.mask.any():
            continue
        key = (trial.method, trial.word.position, trial.word.word, trial.table, trial.k, magnitude)
        regions = tuple(np.flatnonzero(trial.mask).tolist())
        rows.append((*key, regions, caption, metrics["missing"], metrics["logprob_drop"]))
    return pd.DataFrame(rows, columns=ABLATION_COLUMNS)


def _iter_trials(
    words_by_method: Mapping[str, Sequence[RankedWord]],
    image_id: str,
    labels: np.ndarray,
    config: AblationConfig,
) -> Iterator[AblationTrial]:
    """Yield the trials of the words that belong to the image `image_id`."""
    for method, words in words_by_method.items():
        for word in words:
            if word.image_id != image_id:
                continue
            for k in config.regions:
                yield AblationTrial(
                    method, word, "feature_ablation", k, select_top_regions(word.order, k)
                )
            for k in config.objects:
                mask = select_top_objects(word.order, labels, k)
                yield AblationTrial(method, word, "object_ablation", k, mask)


@torch.no_grad()
def _decode_instances(
    batch: Batch, masks_by_image: Sequence[np.ndarray], replacement: Replacement
) -> list[list[_DecodedInstance]]:
    """Run a beam search under each mask, and return the results by image and by mask."""
    model = batch.model
    instances: list[list[_DecodedInstance]] = [[] for _ in masks_by_image]
    for _, image_indices, memory in iter_masked_instances(batch, masks_by_image, replacement):
        decoded = run_beam_search(
            model, memory, batch.context.decoding, tracked_token_ids=batch.tokens[image_indices]
        )
        scores = batch.word_sums(image_indices, decoded.tracked_log_probabilities).cpu().numpy()
        for image_index, token_ids, word_scores in zip(
            image_indices.tolist(), decoded.token_ids, scores, strict=True
        ):
            caption = decode_text(model.tokeniser, token_ids)
            instances[image_index].append(_DecodedInstance(caption, word_scores))
    return instances


def _compute_trial_metrics(
    trial: AblationTrial, baseline: _DecodedInstance, ablated: _DecodedInstance
) -> dict[str, MetricValue]:
    word = trial.word
    logprob_drop = (baseline.word_scores - ablated.word_scores)[word.position : word.stop].sum()
    metrics: dict[str, MetricValue] = {
        "missing": f" {word.word} " not in f" {ablated.caption} ",
        "logprob_drop": logprob_drop,
        "drop_frequency": logprob_drop > MIN_LOGPROB_DROP,
    }
    if trial.table == "object_ablation":
        metrics["regions_removed"] = trial.mask.sum()
    if not trial.mask.any():  # No region has a label, so there is no object to ablate.
        return dict.fromkeys(metrics, "no_detection")
    return metrics


def evaluate_deletion_and_insertion(
    batch: Batch, words: Sequence[RankedWord]
) -> Iterator[Observation]:
    """Yield the area and the stored points of each word's deletion and insertion curves.

    Every image of `batch` must have one or more words.
    """
    for word, curves in _compute_curves(batch, words):
        fractions = np.linspace(0, 1, curves.shape[1])
        for name, curve in zip(["deletion", "insertion"], curves, strict=True):
            yield Observation(word, "faithfulness", f"{name}_auc", np.trapezoid(curve, fractions))
            points = np.interp(CURVE_PERCENTS, 100 * fractions, curve)
            for percent, probability in zip(CURVE_PERCENTS, points, strict=True):
                yield Observation(word, "faithfulness_curves", name, probability, percent)


@torch.no_grad()
def _compute_curves(
    batch: Batch, words: Sequence[RankedWord]
) -> Iterator[tuple[RankedWord, np.ndarray]]:
    """Yield each word with its probabilities [2, V + 1] under deletion and under insertion."""
    words_by_image = group_by_image(words)
    ordered_words = []
    masks_by_image = []
    target_masks = []  # [2 (V + 1), T] for each word: its tokens, repeated for each of its masks
    for image_index, image_id in enumerate(batch.image_ids):
        word_masks = []
        for word in words_by_image[image_id]:
            masks = _create_curve_masks(word.order)
            token_mask = batch.spans[image_index, word.position : word.stop].any(0)
            ordered_words.append(word)
            word_masks.append(masks)
            target_masks.append(token_mask.expand(len(masks), -1))
        masks_by_image.append(np.concatenate(word_masks))

    target_mask = torch.cat(target_masks)
    replacement = create_zero_replacement(batch)
    chunk_scores = []
    for rows, image_indices, memory in iter_masked_instances(batch, masks_by_image, replacement):
        memory_rows = torch.arange(len(image_indices), device=image_indices.device)
        token_ids = batch.tokens[image_indices]
        token_scores = batch.model.forced(memory, memory_rows, token_ids, target_mask[rows])
        chunk_scores.append(token_scores.sum(1))
    probabilities = torch.cat(chunk_scores).double().exp().cpu()
    mask_counts = [len(word_target_mask) for word_target_mask in target_masks]
    for word, curves in zip(ordered_words, probabilities.split(mask_counts), strict=True):
        yield word, curves.view(2, -1).numpy()


def _create_curve_masks(order: np.ndarray) -> np.ndarray:
    """Create masks [2 (V + 1), V]: the top 0 to V regions of `order`, then their complements."""
    deletion_masks = np.argsort(order) < np.arange(len(order) + 1)[:, None]
    return np.concatenate([deletion_masks, ~deletion_masks])
