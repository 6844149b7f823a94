"""Shell scripts that replace `java`, and an archive that replaces the CoreNLP release."""

import io
import os
import zipfile

import pytest

from xicpipe.metrics.corenlp import RELEASE


def write_java_stub(directory, script):
    """Write an executable named `java` that runs the shell `script`, and return its path."""
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / "java"
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


def format_pid_logging(directory):
    """Return a shell command that logs the stub's process ID for `read_logged_pids`."""
    return f"echo $$ >> '{directory}/pids'"


def read_logged_pids(directory):
    """Return the process ID of each stub that has started."""
    path = directory / "pids"
    return [int(pid) for pid in path.read_text().split()] if path.exists() else []


def assert_stubs_exited(directory):
    """Assert that at least one stub started, and that none is still running."""
    pids = read_logged_pids(directory)
    assert pids
    for pid in pids:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


def build_corenlp_archive(jar_contents):
    """Return a ZIP file in the layout of Stanford's release, with one unrelated jar added."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in {**jar_contents, "xom.jar": b"other"}.items():
            archive.writestr(f"{RELEASE}/{name}", content)
    return buffer.getvalue()
