"""Content hashes of files and directories."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from pydantic import BaseModel


class FileDigest(BaseModel, frozen=True):
    """The identity of one file in the data directory, at the time when a job read it."""

    file: str  # relative to the data directory
    sha256: str
    size: int
    mtime_ns: int
    split: str | None = None  # set only by jobs that write the shards of all splits


def hash_path(path: Path) -> str:
    """Return the SHA-256 of a file, or of the names and contents of a directory's visible files."""
    if not path.is_dir():
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    file_names = sorted(
        entry.relative_to(path).as_posix() for entry in path.rglob("*") if entry.is_file()
    )
    lines = [f"{hash_path(path / name)} {name}\n" for name in file_names if not is_hidden(name)]
    return hashlib.sha256("".join(lines).encode()).hexdigest()


def is_hidden(relative_path: str) -> bool:
    """Return whether any component of a relative POSIX path starts with a dot."""
    return "/." in f"/{relative_path}"


def matches_digest(path: Path, digest: str) -> bool:
    """Return whether `path` exists and has the SHA-256 `digest`."""
    return path.exists() and hash_path(path) == digest


def compute_stat_signature(path: Path) -> str:
    """Hash the sizes and modification times under `path`: a cheap test that nothing changed."""
    files = sorted(entry for entry in [path, *path.rglob("*")] if entry.is_file())
    statistics = [
        (file.relative_to(path).as_posix(), file.stat().st_size, file.stat().st_mtime_ns)
        for file in files
    ]
    return hashlib.sha256(repr(statistics).encode()).hexdigest()[:16]


def digest_files(directory: Path, files: Mapping[str, str]) -> dict[str, FileDigest]:
    """Return the digest of each relative path in `files`, under the same key.

    Call it before reading the files, so that an edit during the job counts as a change.
    """
    return {key: _digest_file(directory, file_name) for key, file_name in files.items()}


def is_file_unchanged(directory: Path, file_digest: FileDigest) -> bool:
    """Return whether the file has the same content. It is read only if its mtime has changed."""
    path = directory / file_digest.file
    try:
        status = path.stat()
    except FileNotFoundError:
        return False
    if status.st_size != file_digest.size:
        return False
    return status.st_mtime_ns == file_digest.mtime_ns or hash_path(path) == file_digest.sha256


def _digest_file(directory: Path, file_name: str) -> FileDigest:
    path = directory / file_name
    status = path.stat()
    return FileDigest(
        file=file_name, size=status.st_size, mtime_ns=status.st_mtime_ns, sha256=hash_path(path)
    )
