"""The record of what one job read, ran and wrote, and queries over a study's records."""

import hashlib
import json
from collections import deque
from collections.abc import Iterable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, computed_field

from xicpipe.errors import InputError
from xicpipe.provenance.hashing import FileDigest, hash_path
from xicpipe.storage import paths
from xicpipe.storage.versioned import VersionedFile

DOWNLOADS_PREFIX = "downloads:"  # of the recorded name of a file in the downloads directory
EXTERNAL_PREFIXES = ("./", "/")  # of the recorded name of any other file outside the study


class Record(VersionedFile, frozen=True):
    """The provenance of one job. Paths inside the study are relative, so that it can be moved."""

    format: Literal[1] = 1
    step: str  # the rule's name
    wildcards: dict[str, str]
    settings: dict[str, Any]  # including seeds
    code: dict[str, str]  # module or resource file -> hash
    result_version: int = 1  # of the step; see `Step.result_version`
    inputs: dict[str, str]  # recorded name -> SHA-256
    outputs: dict[str, str]  # recorded name -> SHA-256
    signatures: dict[str, str] = Field(default_factory=dict)  # external input -> stat signature
    resumed_from: str | None = None  # the SHA-256 of the checkpoint that training resumed from
    sources: dict[str, FileDigest]  # the files that the job read from the data directory
    commit: str | None  # ends with "-dirty" if tracked files were modified
    versions: dict[str, str]  # package -> version
    device: str
    runtime: dict[str, str | int | bool] | None = None  # the `Runtime` of a job that uses torch
    threads: int
    started: datetime
    seconds: float
    peak_memory_mb: int

    @computed_field  # type: ignore[prop-decorator]
    @property
    def hash(self) -> str:
        """The job's identifier, which tables, figures and checkpoints carry."""
        return compute_job_hash(self.step, self.wildcards, self.settings, self.code, self.inputs)


def compute_job_hash(
    step: str,
    wildcards: Mapping[str, str],
    settings: Mapping[str, Any],
    code: Mapping[str, str],
    inputs: Mapping[str, str],
) -> str:
    """Return 16 hexadecimal digits that identify everything a job starts from."""
    serialized = json.dumps([step, wildcards, settings, code, inputs], sort_keys=True)
    return hashlib.sha256(serialized.encode()).hexdigest()[:16]


def format_job_name(step: str, wildcards: Mapping[str, str]) -> str:
    """Return the stem of a job's record and log, such as `attribute-lrp-000`."""
    return "-".join([step, *(wildcards[name] for name in sorted(wildcards))])


def get_record_path(study_directory: Path, step: str, wildcards: Mapping[str, str]) -> Path:
    """Return the path of one job's record."""
    return study_directory / paths.RECORD.format(job=format_job_name(step, wildcards))


def list_record_paths(study_directory: Path) -> list[Path]:
    """Return the paths of all records in the study, sorted."""
    return sorted(study_directory.glob(paths.to_glob(paths.RECORD)))


def load_records(study_directory: Path) -> list[Record]:
    """Load all records in the study."""
    return [Record.load_file(path) for path in list_record_paths(study_directory)]


def verify_recorded_files(files: Iterable[Path], record_path: Path) -> Record:
    """Load a record, and check that each file's current hash is among its inputs or outputs."""
    record = Record.load_file(record_path)
    recorded_digests = {*record.inputs.values(), *record.outputs.values()}
    for file in files:
        if hash_path(file) not in recorded_digests:
            raise InputError(
                f"{file} has changed since {record_path} was written. Audit that study."
            )
    return record


def index_records_by_output(records: Iterable[Record]) -> dict[str, Record]:
    """Map each output's recorded name to the record of the job that wrote it last."""
    chronological_records = sorted(records, key=lambda record: record.started)
    return {name: record for record in chronological_records for name in record.outputs}


def find_upstream_records(names: Iterable[str], producers: Mapping[str, Record]) -> list[Record]:
    """Return the records of these files and, transitively, of their inputs, breadth first."""
    pending_names = deque(names)
    records_by_id: dict[int, Record] = {}
    while pending_names:
        record = producers.get(pending_names.popleft())
        if record and id(record) not in records_by_id:
            records_by_id[id(record)] = record
            pending_names += record.inputs
    return list(records_by_id.values())


def reject_outdated_output(
    study_directory: Path, name: str, producers: Mapping[str, Record]
) -> None:
    """Raise if a file upstream of `name` was recomputed since, as after an interrupted run."""
    for record in find_upstream_records([name], producers):
        for input_name, digest in record.inputs.items():
            if input_name in producers and producers[input_name].outputs[input_name] != digest:
                raise InputError(
                    f"{study_directory / name} was computed from an earlier {input_name}. "
                    "Run the study again."
                )


def to_recorded_name(path: Path, study_directory: Path, downloads_directory: Path) -> str:
    """Name `path` relative to the study, else to the downloads, else to the working directory."""
    if path.is_relative_to(study_directory):
        return path.relative_to(study_directory).as_posix()
    if path.is_relative_to(downloads_directory):
        return DOWNLOADS_PREFIX + path.relative_to(downloads_directory).as_posix()
    return path.as_posix() if path.is_absolute() else f"./{path.as_posix()}"


def resolve_recorded_name(
    name: str, study_directory: Path, downloads_directory: Path, working_directory: Path
) -> Path:
    """Return the path that `to_recorded_name` turned into `name`."""
    if name.startswith(DOWNLOADS_PREFIX):
        return working_directory / downloads_directory / name.removeprefix(DOWNLOADS_PREFIX)
    return (working_directory if name.startswith(EXTERNAL_PREFIXES) else study_directory) / name
