"""Draw one figure as PNG and as PDF."""

from pathlib import Path

from xicpipe.report.figures import save_figure
from xicpipe.storage.parquet import read_parquet


def main(
    source_path: Path, figure: str, provenance_label: str, png_path: Path, pdf_path: Path
) -> None:
    """Draw the figure named `figure` from the Parquet file at `source_path`."""
    save_figure(figure, read_parquet(source_path), provenance_label, png_path, pdf_path)
