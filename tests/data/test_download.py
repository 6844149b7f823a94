"""Downloading, verifying and unpacking archives."""

import hashlib
import logging

import pytest

from tests.data.server import build_tar, build_zip
from xicpipe import progress
from xicpipe.errors import InputError
from xicpipe.storage import download
from xicpipe.storage.download import RETRY_COUNT, RemoteFile, download_file, fetch_archives


def read_files(directory):
    files = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in files}


@pytest.fixture
def archive(server):
    return server.add_file("/a.zip", build_zip({"a": b"1"}))


def test_archives_unpack_into_one_directory(server, tmp_path):
    archives = [
        server.add_file("/images.zip", build_zip({"images/a.jpg": b"image"})),
        server.add_file("/text.tgz", build_tar({"captions.txt": b"text"})),
    ]
    fetch_archives(archives, tmp_path / "cache", tmp_path / "out" / "data")
    assert read_files(tmp_path / "out") == {
        "data/images/a.jpg": b"image",
        "data/captions.txt": b"text",
    }


def test_mirror_replaces_base_url(server, tmp_path):
    body = build_zip({"a": b"1"})
    server.add_file("/mirror/a.zip", body)
    archive = RemoteFile(f"{server.url}/official/a.zip", f"md5:{hashlib.md5(body).hexdigest()}")
    fetch_archives([archive], tmp_path / "cache", tmp_path / "data", f"{server.url}/mirror/")
    assert server.requests == ["/mirror/a.zip"]


def test_cached_archive_is_reused_unless_corrupt(server, archive, tmp_path):
    fetch_archives([archive], tmp_path / "cache", tmp_path / "first")
    fetch_archives([archive], tmp_path / "cache", tmp_path / "second")
    assert len(server.requests) == 1
    (tmp_path / "cache" / "a.zip").write_bytes(build_zip({"a": b"2"}))
    fetch_archives([archive], tmp_path / "cache", tmp_path / "third")
    assert read_files(tmp_path / "third") == {"a": b"1"}


@pytest.mark.parametrize("failure", ["disconnected", "corrupted", 503])
def test_failed_transfer_is_retried(server, archive, tmp_path, failure):
    server.failures["/a.zip"] = [failure] * RETRY_COUNT
    fetch_archives([archive], tmp_path / "cache", tmp_path / "data")
    assert read_files(tmp_path / "data") == {"a": b"1"}


def test_retries_back_off_exponentially(server, archive, tmp_path, monkeypatch):
    delays = []
    monkeypatch.setattr(download, "BACKOFF_FACTOR", 2)
    monkeypatch.setattr("urllib3.util.retry.time.sleep", delays.append)
    server.failures["/a.zip"] = [503] * RETRY_COUNT
    download_file(archive, tmp_path)
    assert delays == [4, 8]  # The first retry is immediate.


@pytest.mark.parametrize(
    ("failure", "cause"), [("disconnected", "broken"), ("corrupted", "SHA256"), (404, "404")]
)
def test_persistent_failure_reports_cause_and_leaves_no_files(
    server, archive, tmp_path, failure, cause
):
    server.failures["/a.zip"] = [failure] * (RETRY_COUNT + 1)
    with pytest.raises(InputError, match=rf"{cause}.*save it as .*a\.zip"):
        fetch_archives([archive], tmp_path / "cache", tmp_path / "data")
    assert read_files(tmp_path) == {}
    assert not (tmp_path / "data").exists()


def test_zip_path_traversal_is_skipped(server, tmp_path):
    members = {"valid": b"1", "../../escaped": b"2", str(tmp_path / "absolute"): b"3"}
    archive = server.add_file("/a.zip", build_zip(members))
    fetch_archives([archive], tmp_path / "cache", tmp_path / "out" / "data")
    assert read_files(tmp_path / "out") == {"data/valid": b"1"}
    assert set(read_files(tmp_path)) == {"cache/a.zip", "out/data/valid"}


def test_tar_path_traversal_rejects_entire_archive(server, tmp_path):
    archive = server.add_file("/a.tgz", build_tar({"valid": b"1", "../../escaped": b"2"}))
    with pytest.raises(InputError, match="Could not unpack"):
        fetch_archives([archive], tmp_path / "cache", tmp_path / "out" / "data")
    assert list((tmp_path / "out").iterdir()) == []


@pytest.mark.parametrize("name", ["a.zip", "a.tgz"])
def test_file_that_is_not_an_archive_is_rejected(server, tmp_path, name):
    archive = server.add_file(f"/{name}", b"<html>")
    with pytest.raises(InputError, match="Could not unpack"):
        fetch_archives([archive], tmp_path / "cache", tmp_path / "data")


def test_nonempty_output_directory_is_not_overwritten(archive, tmp_path):
    (tmp_path / "data").mkdir()
    fetch_archives([archive], tmp_path / "cache", tmp_path / "data")
    (tmp_path / "data" / "a").write_bytes(b"edited")
    with pytest.raises(InputError, match="already contains data"):
        fetch_archives([archive], tmp_path / "cache", tmp_path / "data")
    assert read_files(tmp_path / "data") == {"a": b"edited"}


def test_download_progress_is_logged(server, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(progress, "LOG_INTERVAL_SECONDS", 0)
    archive = server.add_file("/a.zip", build_zip({"a": bytes(3_000_000)}))
    with caplog.at_level(logging.INFO):
        fetch_archives([archive], tmp_path / "cache", tmp_path / "data")
    assert "a.zip: 1.05M/3.00M" in caplog.text
