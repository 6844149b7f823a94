"""Collect one stylish captioner's low-scoring examples, and inject faults into the others."""

from pathlib import Path

from xicpipe.diagnosis.cases import collect_cases
from xicpipe.diagnosis.schema import SPLITS
from xicpipe.models.settings import DecodingConfig
from xicpipe.models.stylish.examples import read_dense_captions, read_styled_captions
from xicpipe.runtime import Runtime
from xicpipe.storage.parquet import write_parquet
from xicpipe.style.generation import load_caption_generator
from xicpipe.text.settings import TokenizerName


def main(
    dataset_path: Path,
    grid_paths: list[Path],
    dense_caption_paths: list[Path],
    weights_path: Path,
    decoding: DecodingConfig,
    planted: int,
    seed: int,
    tokeniser: TokenizerName,
    java: Path,
    runtime: Runtime,
    cases_path: Path,
) -> None:
    """Write the cases. `planted` is the maximum number of injected faults per source and split."""
    dense_captions = read_dense_captions(dense_caption_paths)
    generate = load_caption_generator(weights_path, grid_paths, dense_captions, decoding, runtime)
    references = {split: read_styled_captions(dataset_path, split) for split in SPLITS}
    cases = collect_cases(generate, references, dense_captions, java, planted, seed, tokeniser)
    write_parquet(cases, cases_path)
