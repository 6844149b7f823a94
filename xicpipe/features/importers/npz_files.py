"""List and inspect `.npz` files without NumPy, so that the planner can import this module."""

import zipfile
from collections.abc import Iterator
from pathlib import Path

from xicpipe.provenance.hashing import is_hidden

BOX_KEYS = ("boxes", "bbox")


def iter_npz_paths(directory: Path) -> Iterator[Path]:
    """Yield the `.npz` files in any order. Hidden files are skipped, as in the directory's hash."""
    for path in directory.rglob("*.[nN][pP][zZ]"):
        if not is_hidden(path.relative_to(directory).as_posix()):
            yield path


def lacks_inline_boxes(directory: Path) -> bool:
    """Return whether the first readable `.npz` file has no boxes. The import checks the others."""
    for path in iter_npz_paths(directory):
        try:
            with zipfile.ZipFile(path) as archive:
                return all(f"{key}.npy" not in archive.namelist() for key in BOX_KEYS)
        except (OSError, zipfile.BadZipFile):
            continue
    return False
