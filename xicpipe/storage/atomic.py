"""Atomic writes, so that an interrupted job leaves no partial output."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the same file name, and rename it to `path` on success.

    The caller may create a file or a directory there.
    """
    temporary_directory = path.with_name(f".{path.name}.partial")
    shutil.rmtree(temporary_directory, ignore_errors=True)  # A killed job may have left one.
    temporary_directory.mkdir(parents=True)
    temporary_path = temporary_directory / path.name
    try:
        yield temporary_path
        if temporary_path.is_file():
            with temporary_path.open("r+b") as file:
                os.fsync(file.fileno())
        elif path.is_dir():
            shutil.rmtree(path)
        temporary_path.replace(path)
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)
