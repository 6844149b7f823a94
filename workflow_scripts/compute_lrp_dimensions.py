"""Compute one word's LRP relevance for each feature dimension of each region."""

from pathlib import Path

import pandas as pd

from xicpipe.attribution.lrp_dimensions import (
    DIMENSION_COLUMNS,
    compute_dimension_relevance,
    find_example_position,
)
from xicpipe.attribution.settings import ExampleConfig, LrpConfig
from xicpipe.features.store import FeatureStore
from xicpipe.models.checkpoint import load_model
from xicpipe.runtime import Runtime
from xicpipe.storage.parquet import read_parquet, write_parquet


def main(
    shard_paths: list[Path],
    weights_path: Path,
    captions_path: Path,
    object_words_path: Path,
    example: ExampleConfig | None,
    lrp: LrpConfig,
    runtime: Runtime,
    dimensions_path: Path,
) -> None:
    """Explain `example`, or else the first object word. With neither, write an empty table."""
    captions = read_parquet(captions_path).set_index("image_id")
    object_words = read_parquet(object_words_path)
    if example is not None:
        image_id = example.image
        position = find_example_position(example, dict(captions.caption))
    elif len(object_words):
        image_id = object_words.image_id.iloc[0]
        position = int(object_words.position.iloc[0])
    else:
        write_parquet(pd.DataFrame(columns=DIMENSION_COLUMNS), dimensions_path)
        return
    model = load_model(weights_path, runtime.device)
    token_ids = captions.tokens[image_id].tolist()
    dimensions = compute_dimension_relevance(
        model, FeatureStore(shard_paths), image_id, token_ids, position, lrp.epsilon
    )
    write_parquet(dimensions, dimensions_path)
