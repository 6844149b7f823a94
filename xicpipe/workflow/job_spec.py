"""The description of one job, which its rule passes to `xicpipe.workflow.job` as a JSON file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

# Environment variables that Snakemake's processes and jobs inherit.
SETTINGS_VARIABLE = "XICPIPE_SETTINGS"  # the file of the settings that the run started with
MIRROR_VARIABLE = "XICPIPE_MIRROR"  # `data.mirror` with its credentials, which no file may contain
STATUS_VARIABLE = "XICPIPE_STATUS"  # a file that receives a copy of the run's summary


class JobSpec(BaseModel):
    """Everything that one job needs. The job itself reads no config file."""

    step: str
    script_module: str
    wildcards: dict[str, str]
    modules: list[str]  # the roots of the fingerprint
    result_version: int
    settings: dict[str, Any]
    inputs: dict[str, Path | list[Path]]  # by script parameter
    outputs: dict[str, Path | list[Path]]  # by script parameter
    context: dict[str, Any]  # values that affect no result, by script parameter
    device: str
    batch_size: int | None
    threads: int
    study_directory: Path  # for a download, the downloads directory
    downloads_directory: Path
    record_path: Path
    log_path: Path


def flatten_paths(paths_by_name: Mapping[str, Any]) -> list[Any]:
    """Concatenate the values, each of which is a path or a list of paths."""
    return [
        path
        for value in paths_by_name.values()
        for path in (value if isinstance(value, list) else [value])
    ]


def get_named_paths(files: Any) -> dict[str, Any]:
    """Convert the named entries of a Snakemake input or output list to plain strings."""
    return {
        name: [str(file) for file in value] if isinstance(value, list) else str(value)
        for name, value in files.items()
    }


def format_named_paths(patterns: Any, wildcards: Mapping[str, str]) -> list[Path]:
    """Fill in the wildcards of the named entries of a rule's input or output list."""
    named_patterns = flatten_paths(get_named_paths(patterns))
    return [Path(pattern.format_map(wildcards)) for pattern in named_patterns]
