"""Move files out of a study's result directories without deleting them."""

from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

from xicpipe.storage import paths


def get_archive_directory(study_directory: Path) -> Path:
    """Return a new directory under `superseded/`, named after the current time."""
    time = datetime.now(UTC).strftime("%Y-%m-%dT%H%M%S.%fZ")
    return study_directory / paths.SUPERSEDED.format(time=time)


def archive_files(study_directory: Path, files: Iterable[Path], archive_directory: Path) -> None:
    """Move each existing file to the same relative path in `archive_directory`."""
    for path in filter(Path.exists, files):
        destination = archive_directory / path.relative_to(study_directory)
        destination.parent.mkdir(parents=True, exist_ok=True)
        path.rename(destination)
        if not any(path.parent.iterdir()):  # For example, the directory of a dropped method.
            path.parent.rmdir()
