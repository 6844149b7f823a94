"""Download the CoreNLP parser that SPICE needs."""

from pathlib import Path

from xicpipe.metrics.corenlp import fetch_corenlp


def main(mirror: str | None, downloads_directory: Path, jar_paths: list[Path]) -> None:
    """Write the jars to `jar_paths`, which are in the order of `corenlp.JAR_NAMES`."""
    fetch_corenlp(downloads_directory / "archives", jar_paths, mirror)
