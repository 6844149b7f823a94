"""Build `ImageExplanation` objects from regions, attribution tables and ablations.

The explorer job imports this module. It must not import `xicpipe.workflow` or `xicpipe.study.api`,
because every module that it imports becomes part of that job's fingerprint.
"""

from collections.abc import Collection, Mapping, Sequence
from itertools import batched
from pathlib import Path

import numpy as np
import pandas as pd
from PIL.Image import Image

from xicpipe.attribution.batch import Batch
from xicpipe.attribution.engine import Replacement
from xicpipe.evaluation.ablation import ablate_words, create_ablation_frame
from xicpipe.evaluation.ranking import rank_words
from xicpipe.evaluation.settings import AblationConfig
from xicpipe.features.regions import NO_LABEL, RegionIndex, get_merged_labels
from xicpipe.report.explanation import ImageExplanation, Term, replace_boxes_with_tiles
from xicpipe.storage.parquet import read_parquet

IMAGE_MAX_SIDE = 800  # Pixels.
SWEEP_SEED_COUNT = 3  # The explorer shows the captions of the sweep's lowest seeds.


def create_explanation(
    region_index: RegionIndex,
    image_id: str,
    image: Image | None,
    words: Sequence[str],
    object_words: pd.DataFrame | None,
) -> ImageExplanation:
    """Create an explanation that has the image's regions and caption, and no attributions yet."""
    regions = region_index.get_regions([image_id])
    width, height = regions.image_sizes[0].tolist()
    (labels,) = get_merged_labels(region_index, [image_id])
    # A Visual Genome class name is a comma-separated list of synonyms.
    label_names = [
        None if label == NO_LABEL else region_index.class_names[label].split(",")[0]
        for label in labels
    ]
    if image is not None:
        image = image.copy()
        image.thumbnail((IMAGE_MAX_SIDE, IMAGE_MAX_SIDE))
    explanation = ImageExplanation(
        name=image_id,
        image=image,
        size=(width, height),
        words=list(words),
        terms=_group_terms(image_id, words, object_words),
        boxes=regions.boxes[0, : len(labels)],
        labels=label_names,
    )
    if not explanation.boxes.any():
        replace_boxes_with_tiles(explanation)
    return explanation


def add_attribution(
    explanation: ImageExplanation,
    method: str,
    image_id: str,
    relevance: pd.DataFrame,
    details: pd.DataFrame,
    seed: int,
) -> None:
    """Add the rows of `image_id`, if there are any, from one method's long-format tables.

    `seed` breaks ties in the ranking of the regions.
    """
    image_rows = relevance[relevance.image_id == image_id].sort_values(["position", "region"])
    if image_rows.empty:
        return
    word_count = len(explanation.words)
    explanation.by_method[method] = image_rows.relevance.to_numpy().reshape(word_count, -1)
    terms = pd.DataFrame(explanation.terms).rename(columns={"text": "word"})
    explanation.rankings[method] = rank_words(terms.assign(image_id=image_id), image_rows, seed)

    preceding_rows = details[(details.image_id == image_id) & (details.name == "preceding")]
    if not preceding_rows.empty:
        preceding = np.zeros((word_count, 1 + word_count))
        columns = preceding_rows.source.to_numpy(int) + 1  # The start token has source -1.
        preceding[preceding_rows.position, columns] = preceding_rows.value
        explanation.preceding[method] = preceding


def add_ablations(
    explanation: ImageExplanation,
    batch: Batch,
    config: AblationConfig,
    replacements: Mapping[str, Replacement],
) -> None:
    """Ablate each method's top regions for every term. `batch` holds this one image."""
    outcomes = ablate_words(batch, explanation.rankings, config, replacements)
    explanation.ablations = create_ablation_frame(outcomes)


def add_stored_attributions(
    explanations: Mapping[str, ImageExplanation],
    methods: Sequence[str],
    relevance_paths: Sequence[Path],
    detail_paths: Sequence[Path],
    seed: int,
) -> None:
    """Add attributions from a study's files to `explanations`, which is keyed by image id.

    Both path lists are ordered by method, and then by shard.
    """
    shard_count = len(relevance_paths) // len(methods)
    relevance_groups = batched(relevance_paths, shard_count)
    detail_groups = batched(detail_paths, shard_count)
    for method, relevance_group, detail_group in zip(
        methods, relevance_groups, detail_groups, strict=True
    ):
        relevance = _read_image_rows(relevance_group, explanations.keys())
        details = _read_image_rows(detail_group, explanations.keys())
        for image_id, explanation in explanations.items():
            add_attribution(explanation, method, image_id, relevance, details, seed)


def add_sweep_captions(
    explanations: Mapping[str, ImageExplanation], sweep_caption_paths: Sequence[Path]
) -> None:
    """Add the sweep's perturbed captions to `explanations`, which is keyed by image id."""
    rows = _read_image_rows(sweep_caption_paths, explanations.keys())
    rows = rows.sort_values(["scale", "seed"], kind="stable")
    seeds = sorted(set(rows.seed))[:SWEEP_SEED_COUNT]
    rows = rows[(rows.sigma > 0) & rows.seed.isin(seeds)]
    for image_id, image_rows in rows.groupby("image_id"):
        explanations[str(image_id)].sweep_captions = image_rows


def _group_terms(
    image_id: str, words: Sequence[str], object_words: pd.DataFrame | None
) -> list[Term]:
    """Return one term per word, with the words of a two-word object name merged into one."""
    terms = [Term(word, index, index + 1, NO_LABEL) for index, word in enumerate(words)]
    if object_words is not None:
        image_rows = object_words[object_words.image_id == image_id]
        for row in image_rows[["word", "position", "stop", "label"]].to_numpy():
            term = Term(*row)
            for index in range(term.position, term.stop):
                terms[index] = term
    return list(dict.fromkeys(terms))


def _read_image_rows(paths: Sequence[Path], image_ids: Collection[str]) -> pd.DataFrame:
    """Read the rows of `image_ids`, filtering each file separately to limit memory."""
    frames = [frame[frame.image_id.isin(list(image_ids))] for frame in map(read_parquet, paths)]
    # An empty frame could change the dtypes of the concatenation.
    nonempty_frames = [frame for frame in frames if not frame.empty]
    return pd.concat(nonempty_frames or frames[:1], ignore_index=True)
