"""Convert explanations to the long-format tables that a study stores."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from xicpipe.attribution.batch import Batch, Explanation
from xicpipe.errors import InputError

WORD_DTYPES = {"image_id": "str", "position": "int16", "word": "str"}
RELEVANCE_DTYPES = {**WORD_DTYPES, "region": "int16", "relevance": "float32"}
DETAIL_DTYPES = {**WORD_DTYPES, "name": "str", "source": "Int16", "value": "float32"}
COST_DTYPES = {"images": "int32", "seconds": "float64", "cpu_seconds": "float64"}
START_TOKEN_POSITION = -1


class AttributionResult(NamedTuple):
    """Stores one method's output for many images.

    Attributes:
        relevance: One row per image, word and region.
        details: One row per image, word and diagnostic. In the rows named `preceding`, `source` is
            the position of an earlier word, or -1 for the start token.
        cost: One row per batch, with its image count and its wall and CPU time.
    """

    relevance: pd.DataFrame
    details: pd.DataFrame
    cost: pd.DataFrame


def build_result(
    relevance_rows: list[tuple], detail_rows: list[tuple], cost_rows: list[tuple]
) -> AttributionResult:
    """Build the three tables, sorted so that their row order does not depend on the batching."""
    relevance = _build_frame(relevance_rows, RELEVANCE_DTYPES)
    details = _build_frame(detail_rows, DETAIL_DTYPES)
    return AttributionResult(
        relevance.sort_values(["image_id", "position", "region"]),
        details.sort_values(["image_id", "position", "name", "source"]),
        _build_frame(cost_rows, COST_DTYPES),
    )


def list_relevance_rows(batch: Batch, relevance: np.ndarray) -> list[tuple]:
    """Flatten `relevance` [B, W, V] to rows of `RELEVANCE_DTYPES`, without the padding."""
    rows: list[tuple] = []
    for image_index, image_id in enumerate(batch.image_ids):
        for position, word in enumerate(batch.words[image_index]):
            values = relevance[image_index, position, : batch.counts[image_index]]
            if not np.isfinite(values).all():
                raise InputError(
                    f"The relevance of {word.text!r} (position {position}) in {image_id} is not "
                    "finite. Check the method and the model's weights for NaN and infinity."
                )
            rows += [
                (image_id, position, word.text, region, value)
                for region, value in enumerate(values.tolist())
            ]
    return rows


def list_detail_rows(batch: Batch, explanation: Explanation) -> list[tuple]:
    """Flatten the `details` and `preceding` of `explanation` to rows of `DETAIL_DTYPES`."""
    rows: list[tuple] = []
    details = {name: values.tolist() for name, values in explanation.details.items()}
    preceding = None if explanation.preceding is None else explanation.preceding.tolist()
    for image_index, image_id in enumerate(batch.image_ids):
        for position, word in enumerate(batch.words[image_index]):
            word_key = (image_id, position, word.text)
            for name, values in details.items():
                rows.append((*word_key, name, None, values[image_index][position]))
            if preceding is None:
                continue
            source_count = 1 + position  # the start token and the earlier words
            if word.stop - word.start > 1:
                source_count += 1  # A multi-token word also depends on its leading tokens.
            source_values = preceding[image_index][position][:source_count]
            for source, value in enumerate(source_values, START_TOKEN_POSITION):
                rows.append((*word_key, "preceding", source, value))
    return rows


def _build_frame(rows: list[tuple], dtypes: Mapping[str, str]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=list(dtypes)).astype(dtypes)
