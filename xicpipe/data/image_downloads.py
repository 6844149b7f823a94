"""Download individual images in parallel. Existing files are skipped, so a run can resume."""

import logging
import os
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import requests

from xicpipe.data.validation import find_decoding_error
from xicpipe.errors import InputError
from xicpipe.progress import track_progress
from xicpipe.storage.download import (
    TIMEOUT_SECONDS,
    CorruptDownloadError,
    is_not_found_error,
    retry_download,
)

CONNECTION_COUNT = 16
MAX_FAILURES = 50  # This many failures indicate a network outage, so the download stops.

logger = logging.getLogger(__name__)
_thread_state = threading.local()


def download_images(urls_by_path: Mapping[Path, str], max_missing_count: int) -> list[Path]:
    """Download each image that has no file, and return the paths that the server does not have.

    Raises `InputError` on any other failure, or if over `max_missing_count` images are missing.
    """
    pending_paths = [path for path in urls_by_path if not path.exists()]
    logger.info("Downloading %s of %s images", f"{len(pending_paths):,}", f"{len(urls_by_path):,}")
    missing_paths = []
    failures = []
    executor = ThreadPoolExecutor(CONNECTION_COUNT)
    try:
        errors = executor.map(lambda path: _try_download(urls_by_path[path], path), pending_paths)
        tracked_paths = track_progress(pending_paths, "Downloading images")
        for path, error in zip(tracked_paths, errors, strict=True):
            if error is None:
                continue
            if is_not_found_error(error):
                missing_paths.append(path)
            else:
                failures.append(f"{urls_by_path[path]}: {error}")
            if len(missing_paths) > max_missing_count or len(failures) >= MAX_FAILURES:
                break
    finally:
        executor.shutdown(cancel_futures=True)

    if failures:
        heading = (
            "These images could not be downloaded. Run again to retry only those. "
            "If an image always fails, add it to `data.leave_out`."
        )
        raise InputError("\n  ".join([heading, *failures]))
    if len(missing_paths) > max_missing_count:
        raise InputError(
            f"More than {max_missing_count:,} of {len(urls_by_path):,} images are not on the "
            f"server, such as {urls_by_path[missing_paths[0]]}. "
            "Check `data.mirror`, or raise `data.max_gone`."
        )
    return missing_paths


def _try_download(url: str, path: Path) -> OSError | None:
    """Download `url` with retries. Return the error if every attempt fails, or else None."""
    try:
        retry_download(lambda: _download_image(url, path))
    except (requests.RequestException, CorruptDownloadError) as error:
        return error
    return None


def _download_image(url: str, path: Path) -> None:
    """Make one download attempt. The images have no checksums, so decoding verifies them."""
    if not hasattr(_thread_state, "session"):
        _thread_state.session = requests.Session()
    response = _thread_state.session.get(url, timeout=TIMEOUT_SECONDS)
    response.raise_for_status()
    path.parent.mkdir(parents=True, exist_ok=True)
    # The name includes the process id, because two studies may download the same image at once.
    partial_path = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        partial_path.write_bytes(response.content)
        if find_decoding_error(partial_path):
            raise CorruptDownloadError("the response is not a complete image")
        partial_path.replace(path)
    finally:
        partial_path.unlink(missing_ok=True)
