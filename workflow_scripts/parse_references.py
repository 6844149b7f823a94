"""Parse the test references once, for all jobs that compute SPICE."""

from pathlib import Path

from xicpipe.metrics.java import require_java
from xicpipe.metrics.spice import SpiceScorer
from xicpipe.metrics.tokenization import tokenize_captions
from xicpipe.storage.parquet import read_parquet


def main(
    dataset_path: Path,
    corenlp: list[Path],
    java: Path,
    downloads_directory: Path,
    threads: int,
    parse_cache_path: Path,
) -> None:
    """Write SPICE's parse cache. `java` runs the tokenizer, and may be too new for SPICE."""
    references = read_parquet(dataset_path, filters=[("split", "==", "test")]).caption
    spice_java = require_java(downloads_directory, for_spice=True)
    with SpiceScorer(spice_java, corenlp, threads) as spice:
        spice.parse_sentences(tokenize_captions(java, references).values())
        spice.save_parse_cache(parse_cache_path)
