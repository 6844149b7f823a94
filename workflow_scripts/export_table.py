"""Write one result table as CSV and as LaTeX."""

from pathlib import Path

from xicpipe.report.latex import format_latex
from xicpipe.report.tables import format_csv
from xicpipe.storage.parquet import read_parquet


def main(
    table_path: Path, name: str, provenance_label: str, csv_path: Path, tex_path: Path
) -> None:
    """Convert the table `name`, which is stored at `table_path`."""
    table = read_parquet(table_path)
    csv_path.write_bytes(format_csv(table))
    tex_path.write_text(format_latex(name, table, provenance_label), encoding="utf-8")
