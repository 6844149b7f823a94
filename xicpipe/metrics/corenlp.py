"""Locate or download the two Stanford CoreNLP 3.6.0 jars that SPICE needs.

pycocoevalcap does not ship them. The planner imports this module, so it imports no large library.
"""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from xicpipe.errors import InputError
from xicpipe.storage.download import RemoteFile, fetch_archives

RELEASE = "stanford-corenlp-full-2015-12-09"
ARCHIVE = RemoteFile(
    f"https://nlp.stanford.edu/software/{RELEASE}.zip",
    "sha1:55c9d653eb30ace7d5a60eb3138e424f9442e539",
)
JAR_NAMES = ("stanford-corenlp-3.6.0.jar", "stanford-corenlp-3.6.0-models.jar")


def require_corenlp_jars(directory: Path) -> list[Path]:
    """Return the paths of `JAR_NAMES` in `directory`, or raise `InputError` if one is missing."""
    jar_paths = [directory / name for name in JAR_NAMES]
    missing_names = [path.name for path in jar_paths if not path.is_file()]
    if missing_names:
        raise InputError(
            f"SPICE needs CoreNLP 3.6.0, and {directory} lacks {' and '.join(missing_names)}. "
            f"Copy the two jars there from {ARCHIVE.url}."
        )
    return jar_paths


def fetch_corenlp(cache_directory: Path, jar_paths: Sequence[Path], mirror: str | None) -> None:
    """Download `ARCHIVE`, move its `JAR_NAMES` to `jar_paths`, and discard its other files."""
    # Unpack beside the destination, so that the renames stay within one file system.
    with tempfile.TemporaryDirectory(dir=jar_paths[0].parent) as temporary_directory:
        unpack_directory = Path(temporary_directory, "unpacked")
        try:
            fetch_archives([ARCHIVE], cache_directory, unpack_directory, mirror)
        except InputError as error:
            raise InputError(
                f"{error} Or set `scores.corenlp` to a directory that contains its two jars."
            ) from error
        unpacked_paths = require_corenlp_jars(unpack_directory / RELEASE)
        for unpacked_path, jar_path in zip(unpacked_paths, jar_paths, strict=True):
            unpacked_path.rename(jar_path)
