"""Read directories with one `.npz` file per image. Boxes may be in separate `.npy` files."""

import zipfile
import zlib
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from xicpipe.features.importers.npz_files import BOX_KEYS, iter_npz_paths
from xicpipe.features.validation import MAX_ROW_BYTES, ImportedRow, InvalidRowError, RowEntry

DECODING_ERRORS = (EOFError, MemoryError, TypeError, ValueError, zipfile.BadZipFile, zlib.error)


def scan_npz_directory(directory: Path, box_directories: Sequence[Path]) -> Iterator[RowEntry]:
    """Yield an entry per `.npz` file."""
    for path in sorted(iter_npz_paths(directory)):
        image_name = path.relative_to(directory).as_posix()[: -len(".npz")]
        read_row = partial(_read_row, path, image_name, box_directories)
        yield RowEntry(image_name, str(path), read_row)


def _read_row(path: Path, image_name: str, box_directories: Sequence[Path]) -> ImportedRow:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_ROW_BYTES:
                raise InvalidRowError(f"it unpacks to over {MAX_ROW_BYTES >> 20} MB")
            features = _read_first_array(archive, ["feat", "x"])
            boxes = _read_first_array(archive, BOX_KEYS)
            width = _read_first_array(archive, ["image_w"])
            height = _read_first_array(archive, ["image_h"])
        image_size = None
        if width is not None and height is not None:
            image_size = (int(width.item()), int(height.item()))
        if features is None:
            raise InvalidRowError("it contains neither `feat` nor `x`")
        if boxes is None and box_directories:
            boxes = _read_box_file(image_name, box_directories)
        arrays = {"features": features.astype(np.float32, casting="same_kind")}
        if boxes is not None:
            arrays["boxes"] = boxes.astype(np.float32, casting="same_kind")
        return ImportedRow(image_size, arrays)
    except DECODING_ERRORS as error:
        raise InvalidRowError(
            f"it or its boxes cannot be read as numeric arrays ({error})"
        ) from None


def _read_first_array(archive: zipfile.ZipFile, keys: Sequence[str]) -> np.ndarray | None:
    """Return the array of the first of `keys` that `archive` contains, or None."""
    for key in keys:
        member_name = f"{key}.npy"
        if member_name in archive.namelist():
            with archive.open(member_name) as file:
                return np.lib.format.read_array(file, allow_pickle=False)
    return None


def _read_box_file(image_name: str, box_directories: Sequence[Path]) -> np.ndarray:
    for directory in box_directories:
        path = directory / f"{image_name}.npy"
        if path.is_file():
            with path.open("rb") as file:
                return np.lib.format.read_array(file, allow_pickle=False)
    raise InvalidRowError(
        f"it contains no boxes, and no directory in `features.detector.boxes` has {image_name}.npy"
    )
