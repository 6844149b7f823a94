"""Check that studies are comparable, and read the rows that `evaluation.comparison` needs."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import pandas as pd

from xicpipe.errors import InputError
from xicpipe.evaluation.comparison import StudyRows, build_comparison_table
from xicpipe.evaluation.tables import COMPARED_TABLES
from xicpipe.metrics.bootstrap import Bootstrap
from xicpipe.provenance.hashing import hash_path, matches_digest
from xicpipe.provenance.record import Record, find_upstream_records
from xicpipe.storage import paths
from xicpipe.storage.parquet import read_parquet
from xicpipe.study.reader import StudyReader

# For each table that can be compared, the path patterns of the rows that it is computed from.
ROW_PATTERNS: dict[str, Sequence[str]] = {
    "caption_quality": [paths.CAPTION_SCORES],
    "style_quality": [paths.STYLE_SCORES],
    "influence": [paths.SWEEP_SCORES],
    **dict.fromkeys(COMPARED_TABLES, (paths.RANKING_SCORES, paths.ABLATIONS)),
}


class StoredTable:
    """One study's table, with the records of the jobs upstream of it."""

    def __init__(self, study_directory: Path, name: str) -> None:
        self.study_directory = study_directory
        self.name = name
        self.reader = StudyReader(study_directory)
        self._output_name = paths.get_table_path(name)
        if not (study_directory / self._output_name).exists():
            raise InputError(f"{study_directory} has no table {name}. Run the table's stage.")
        if self._output_name not in self.reader.records_by_output:
            raise InputError(f"{study_directory} has no record of {name}. Run the study again.")
        self.upstream_records: list[Record] = find_upstream_records(
            [self._output_name], self.reader.records_by_output
        )

    def read_study_rows(self) -> StudyRows:
        """Read the rows that the table was computed from."""
        label = str(self.study_directory)
        rows = self._read_files(ROW_PATTERNS[self.name])
        if self.name not in COMPARED_TABLES:
            return StudyRows(label, rows)
        return StudyRows(label, rows, self._read_files([paths.IMAGE_COVERAGE]).image_id.tolist())

    def read_test_set(self) -> list[list[str]]:
        """Return the sorted test examples, each as image id, image hash, style and caption."""
        dataset_path = self.study_directory / paths.DATASET
        rows = read_parquet(dataset_path, filters=[("split", "==", "test")])
        image_hashes = {
            image_id: digest.sha256
            for record in self.upstream_records
            for image_id, digest in record.sources.items()
        }
        rows = rows.assign(image_hash=rows.image_id.map(image_hashes))
        return sorted(rows[["image_id", "image_hash", "style", "caption"]].to_numpy().tolist())

    def list_tokenizers(self) -> set[str]:
        """Return the tokenizer of each scoring job upstream of the table."""
        return {
            record.settings["tokeniser"]
            for record in self.upstream_records
            if record.step.startswith("score_")
        }

    def check_dataset_unchanged(self) -> None:
        """Raise `InputError` if an upstream job read a different dataset file."""
        dataset_path = self.study_directory / paths.DATASET
        recorded_hashes = {record.inputs.get(paths.DATASET) for record in self.upstream_records}
        if recorded_hashes - {None, hash_path(dataset_path)}:
            raise InputError(
                f"{dataset_path} has changed since {self.name} was computed. Run the study again."
            )

    def _read_files(self, patterns: Sequence[str]) -> pd.DataFrame:
        """Read the matching files that the table's record names, and so no leftover files."""
        record = self.reader.get_current_record(self._output_name)
        globs = [paths.to_glob(pattern) for pattern in patterns]
        file_paths = []
        for name, digest in (record.inputs | record.outputs).items():
            if any(fnmatchcase(name, glob) for glob in globs):
                path = self.study_directory / name
                if not matches_digest(path, digest):
                    raise InputError(
                        f"{path} does not match its hash in the record of {self.name}. "
                        "Audit the study."
                    )
                file_paths.append(path)
        return read_parquet(file_paths)


def compare_studies(study_directories: Sequence[Path], table_name: str) -> pd.DataFrame:
    """Compare each study's table with the first study's, whose `intervals` settings apply."""
    if table_name not in ROW_PATTERNS:
        raise InputError(
            f"Table {table_name!r} cannot be compared. Choose from {', '.join(ROW_PATTERNS)}."
        )
    tables = [StoredTable(directory, table_name) for directory in study_directories]
    _check_comparable(tables)
    bootstrap = Bootstrap(**tables[0].reader.settings.intervals.model_dump())
    study_rows = [table.read_study_rows() for table in tables]
    return build_comparison_table(table_name, study_rows, bootstrap)


def _check_comparable(tables: Sequence[StoredTable]) -> None:
    """Raise `InputError` unless the tables have the same test set and the same tokenizer."""
    baseline = tables[0]
    baseline_test_set = baseline.read_test_set()
    tokenizers: set[str] = set()
    for table in tables:
        studies = f"{baseline.study_directory} and {table.study_directory}"
        if table is not baseline and table.read_test_set() != baseline_test_set:
            raise InputError(f"{studies} have different test images or references.")
        tokenizers |= table.list_tokenizers()
        if len(tokenizers) > 1:
            raise InputError(
                f"{studies} were scored with different tokenizers "
                f"({' and '.join(sorted(tokenizers))}). Give them the same `tokeniser` setting."
            )
        table.check_dataset_unchanged()
