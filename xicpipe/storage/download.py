"""Download files into a cache, verify their checksums, and unpack archives.

`requests` and `urllib3` are imported inside functions, because they are slow to import and the
Snakefile imports this module in every job.
"""

import hashlib
import logging
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Sequence
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple

from xicpipe.errors import InputError
from xicpipe.progress import create_progress_bar

RETRY_COUNT = 3
BACKOFF_FACTOR = 2  # The retries wait 0, 4 and 8 seconds.
TIMEOUT_SECONDS = 30
CHUNK_BYTES = 1 << 20

logger = logging.getLogger(__name__)


class RemoteFile(NamedTuple):
    """A downloadable file and its expected checksum."""

    url: str
    checksum: str | None  # `<algorithm>:<hex digest>`, or None if none is published

    @property
    def name(self) -> str:
        """Return the file name at the end of the URL."""
        return self.url.rpartition("/")[2]


class CorruptDownloadError(OSError):
    """The response body arrived and failed verification."""


def fetch_archives(
    archives: Sequence[RemoteFile],
    cache_directory: Path,
    output_directory: Path,
    mirror: str | None = None,
) -> None:
    """Download the uncached archives, then unpack all of them into `output_directory`.

    `output_directory` must be absent or empty. It appears only once every archive is unpacked.
    """
    if not is_absent_or_empty(output_directory):
        raise InputError(
            f"{output_directory} already contains data. Move it, or use it as a local copy."
        )
    archive_paths = [download_file(archive, cache_directory, mirror) for archive in archives]
    parent = output_directory.parent
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{output_directory.name}.", dir=parent) as temporary:
        staging_directory = Path(temporary, output_directory.name)
        staging_directory.mkdir()
        for archive_path in archive_paths:
            _unpack_archive(archive_path, staging_directory)
        staging_directory.replace(output_directory)


def is_absent_or_empty(directory: Path) -> bool:
    """Return whether `directory` can be filled without overwriting anything."""
    return not directory.exists() or (directory.is_dir() and not any(directory.iterdir()))


def download_file(
    remote_file: RemoteFile, cache_directory: Path, mirror: str | None = None
) -> Path:
    """Return the path of the cached file, after downloading it if it is missing or corrupt.

    `mirror` is a base URL that replaces everything before the file name in `remote_file.url`.
    """
    path = cache_directory / remote_file.name
    url = f"{mirror.rstrip('/')}/{remote_file.name}" if mirror else remote_file.url
    try:
        if not path.exists() or _find_checksum_error(path, remote_file.checksum):
            logger.info("Downloading %s", url)
            cache_directory.mkdir(parents=True, exist_ok=True)
            retry_download(lambda: _stream_to_file(url, path, remote_file.checksum))
    except (OSError, ValueError) as error:  # A malformed host name raises ValueError.
        raise InputError(
            f"Could not download {url}: {str(error).rstrip('.')}. "
            f"Try again, or get the file another way and save it as {path}."
        ) from error
    return path


def retry_download(download: Callable[[], None]) -> None:
    """Call `download` until it succeeds, with at most `RETRY_COUNT` retries and a backoff.

    `Retry` is advanced here and not mounted on an `HTTPAdapter`, because an adapter sees neither
    an interrupted response body nor a `CorruptDownloadError`. The error raised at the end is
    "not found" only if every attempt returned that status.
    """
    from requests import RequestException
    from urllib3.exceptions import MaxRetryError
    from urllib3.util import Retry

    retry = Retry(total=RETRY_COUNT, backoff_factor=BACKOFF_FACTOR)
    reported_error: OSError | None = None
    while True:
        try:
            download()
        except (RequestException, CorruptDownloadError) as error:
            if reported_error is None or not is_not_found_error(error):
                reported_error = error
            try:
                retry = retry.increment(error=error)
            except MaxRetryError:
                raise reported_error from None
            retry.sleep()
        else:
            return


def is_not_found_error(error: Exception) -> bool:
    """Return whether `error` is an HTTP 404 or 410 response."""
    from requests import HTTPError

    if not isinstance(error, HTTPError) or error.response is None:
        return False
    return error.response.status_code in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE)


def _stream_to_file(url: str, path: Path, checksum: str | None) -> None:
    """Make one download attempt. `path` is written only if the checksum matches."""
    import requests

    # The temporary name is unique, because two studies may download into one cache at once.
    with (
        requests.get(url, stream=True, timeout=TIMEOUT_SECONDS) as response,
        tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as temporary,
    ):
        response.raise_for_status()
        partial_path = Path(temporary, path.name)
        total_bytes = int(response.headers.get("Content-Length", 0)) or None
        with (
            partial_path.open("wb") as file,
            create_progress_bar(path.name, total_bytes, unit="B") as progress_bar,
        ):
            for chunk in response.iter_content(CHUNK_BYTES):
                file.write(chunk)
                progress_bar.update(len(chunk))
        if checksum_error := _find_checksum_error(partial_path, checksum):
            raise CorruptDownloadError(checksum_error)
        partial_path.replace(path)


def _find_checksum_error(path: Path, checksum: str | None) -> str | None:
    """Return an error message if `path` does not match `checksum`, or else None."""
    if checksum is None:
        return None
    algorithm, _, expected_digest = checksum.partition(":")
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, algorithm).hexdigest()
    if digest == expected_digest:
        return None
    return f"{algorithm.upper()} checksum {digest} does not match the expected {expected_digest}"


def _unpack_archive(archive_path: Path, output_directory: Path) -> None:
    """Unpack a zip or tar archive. No member is written outside `output_directory`."""
    logger.info("Unpacking %s", archive_path.name)
    try:
        if archive_path.suffix == ".zip":
            # The zip unpacker takes no filter. It skips absolute paths and paths that contain
            # "..", and creates no links.
            shutil.unpack_archive(archive_path, output_directory)
        else:
            shutil.unpack_archive(archive_path, output_directory, filter="data")
    except (OSError, EOFError, tarfile.TarError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"Could not unpack {archive_path}: {error}. Delete it and try again."
        ) from error
