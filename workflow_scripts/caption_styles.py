"""Caption each test image in each style for which it has reference captions."""

from pathlib import Path

import pandas as pd

from xicpipe.models.settings import DecodingConfig
from xicpipe.models.stylish.examples import (
    create_request,
    read_dense_captions,
    read_styled_captions,
)
from xicpipe.runtime import Runtime
from xicpipe.storage.parquet import write_parquet
from xicpipe.style.generation import load_caption_generator


def main(
    dataset_path: Path,
    grid_paths: list[Path],
    dense_caption_paths: list[Path],
    weights_path: Path,
    name: str,
    decoding: DecodingConfig,
    runtime: Runtime,
    captions_path: Path,
) -> None:
    """Write the captions of the stylish captioner `name`, one row per image and style."""
    dense_captions = read_dense_captions(dense_caption_paths)
    generate = load_caption_generator(weights_path, grid_paths, dense_captions, decoding, runtime)
    examples = list(read_styled_captions(dataset_path, "test"))
    captions = generate([create_request(example) for example in examples])
    rows = pd.DataFrame(examples, columns=["image_id", "style"])
    write_parquet(rows.assign(model=name, caption=captions), captions_path)
