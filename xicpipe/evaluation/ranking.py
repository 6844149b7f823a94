"""Rank an image's regions for each object word, and record per-word metric values.

The report uses these types, so this module must not import torch.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from xicpipe.stream_keys import derive_stream_key

WORD_COLUMNS = ["image_id", "position", "stop", "word", "label"]
OBSERVATION_DTYPES = {
    "image_id": "str",
    "position": "int16",
    "table": "str",
    "metric": "str",
    "value": "float64",
    "k": "Int16",
    "magnitude": "str",
    "reason": "str",
}

# A number, or the code of the reason why the metric is undefined, such as "not_detected".
type MetricValue = float | str


class RankedWord(NamedTuple):
    """Stores an object word, and one method's relevance and ranking of the image's V regions."""

    image_id: str
    position: int  # The term covers the caption's words[position:stop].
    stop: int
    word: str
    label: int  # the class that the word names
    relevance: np.ndarray  # [V], summed over the words of a two-word term
    order: np.ndarray  # [V] region indices, by descending relevance


class Observation(NamedTuple):
    """Stores one object word's contribution to one cell of a result table."""

    word: RankedWord
    table: str
    metric: str
    value: MetricValue
    k: int | None = None
    magnitude: str | None = None


def rank_regions(relevance: np.ndarray, *seed_names: str | int) -> np.ndarray:
    """Return the region indices by descending signed relevance, with ties in random order.

    Regions are stored by detection score. With ties in index order, a constant relevance would
    reproduce the detector's ranking and score above chance.
    """
    rng = np.random.default_rng(derive_stream_key(*seed_names, "ties"))
    return np.lexsort([rng.random(len(relevance)), -relevance])


def rank_words(words: pd.DataFrame, relevance: pd.DataFrame, seed: int) -> list[RankedWord]:
    """Rank the regions for each row of `words` whose image occurs in `relevance`.

    `words` has the `WORD_COLUMNS`, and `relevance` is a method's `AttributionResult.relevance`.
    """
    rows = relevance.sort_values("region", kind="stable")
    values = rows.relevance.to_numpy()
    row_indices = rows.groupby(["image_id", "position"]).indices
    explained_words = words[words.image_id.isin(rows.image_id)]
    ranked_words = []
    for image_id, position, stop, word, label in explained_words[WORD_COLUMNS].to_numpy():
        word_values = [values[row_indices[image_id, index]] for index in range(position, stop)]
        term_values = np.sum(word_values, axis=0)
        order = rank_regions(term_values, seed, image_id, position)
        ranked_words.append(RankedWord(image_id, position, stop, word, label, term_values, order))
    return ranked_words


def group_by_image(words: Iterable[RankedWord]) -> dict[str, list[RankedWord]]:
    """Group `words` by image id, preserving their order."""
    words_by_image: dict[str, list[RankedWord]] = {}
    for word in words:
        words_by_image.setdefault(word.image_id, []).append(word)
    return words_by_image


def create_observation_frame(observations: Iterable[Observation]) -> pd.DataFrame:
    """Create a table of `OBSERVATION_DTYPES`. An undefined value becomes NaN and a `reason`."""
    rows = []
    for word, table, metric, value, k, magnitude in observations:
        reason = value if isinstance(value, str) else None
        number = float(value) if reason is None else np.nan
        rows.append((word.image_id, word.position, table, metric, number, k, magnitude, reason))
    return pd.DataFrame(rows, columns=list(OBSERVATION_DTYPES)).astype(OBSERVATION_DTYPES)
