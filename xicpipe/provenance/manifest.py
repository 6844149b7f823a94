"""Study-level state: the manifest of the last run, freezing, and the run lock."""

import stat
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from filelock import BaseFileLock, FileLock, Timeout

from xicpipe.errors import InputError
from xicpipe.provenance.hashing import hash_path
from xicpipe.provenance.record import list_record_paths
from xicpipe.storage import paths
from xicpipe.storage.versioned import VersionedFile

WRITE_PERMISSIONS = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


class StudyManifest(VersionedFile, frozen=True):
    """`study.json`: the configuration of the last run."""

    format: Literal[1] = 1
    settings: dict[str, Any]  # with every default filled in
    configfiles: list[Path]
    overrides: dict[str, Any]  # from --config
    workdir: Path  # the base of the relative paths in `settings`

    def find_project_directory(self, study_directory: Path) -> Path | None:
        """Return the working directory that the study's location implies, if it implies one.

        It differs from `workdir` after the study was moved or copied together with its project.
        """
        expected_parts = Path(self.settings["folders"]["results"], self.settings["study"]).parts
        depth = len(expected_parts)
        if study_directory.parts[1:][-depth:] != expected_parts:
            return None
        return study_directory.parents[depth - 1]


class FreezeManifest(VersionedFile, frozen=True):
    """`frozen.json`: when the study was frozen, and the hashes of its records at that time."""

    format: Literal[1] = 1
    at: datetime
    records: dict[str, str]  # relative path -> SHA-256


def is_study(directory: Path) -> bool:
    """Return whether `directory` has a manifest and a directory of records."""
    return (directory / paths.MANIFEST).is_file() and (directory / paths.RECORD).parent.is_dir()


def require_study(directory: Path) -> None:
    """Raise unless `directory` is a study."""
    if not is_study(directory):
        raise InputError(f"{directory} is not a study directory, which contains {paths.MANIFEST}.")


def find_study(path: Path) -> Path | None:
    """Return the study directory that is or contains `path`."""
    path = path.absolute()
    return next(filter(is_study, [path, *path.parents]), None)


def freeze_study(study_directory: Path) -> None:
    """Store the hashes of the study's records, and make all its files read-only."""
    hashed_paths = [study_directory / paths.MANIFEST, *list_record_paths(study_directory)]
    digests = {
        path.relative_to(study_directory).as_posix(): hash_path(path) for path in hashed_paths
    }
    manifest = FreezeManifest(at=datetime.now(UTC), records=digests)
    manifest.save_file(study_directory / paths.FREEZE_MANIFEST)
    for path in study_directory.rglob("*"):
        if path.is_file() and not path.is_symlink():
            path.chmod(path.stat().st_mode & ~WRITE_PERMISSIONS)


def acquire_run_lock(study_directory: Path) -> BaseFileLock:
    """Lock the study until the returned lock is released or this process exits."""
    lock_path = study_directory / paths.RUN_LOCK
    lock = FileLock(lock_path, thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"Study {study_directory} is locked by another process ({lock_path}). "
            "Wait for that run to finish."
        ) from None
    return lock


def reject_frozen_study(study_directory: Path) -> None:
    """Raise if the study is frozen, and so must not be written to."""
    if (study_directory / paths.FREEZE_MANIFEST).exists():
        raise InputError(
            f"{study_directory} is frozen. To extend it, give the study a new name, and set "
            f"`features.from` and `model.from` to {study_directory}."
        )
