"""`xicpipe compare`: print one table for several studies of the same test set."""

from collections.abc import Sequence
from pathlib import Path

from xicpipe.commands.terminal import print_text
from xicpipe.errors import InputError
from xicpipe.study.comparison import compare_studies


def run_compare(study_directories: Sequence[Path], table_name: str, as_csv: bool) -> None:
    """Print each study's values of the table, and their differences from the first study's."""
    if len(study_directories) < 2:
        raise InputError("Pass at least two studies. Each is compared with the first.")
    table = compare_studies(study_directories, table_name)
    if as_csv:
        print_text(table.to_csv(index=False).rstrip("\n"))
    else:
        print_text(table.to_string(index=False, na_rep="", float_format="{:z.4f}".format))
