"""Finding and installing Java."""

import os
import subprocess
import sys

import pytest

from tests.metrics.stubs import format_pid_logging, read_logged_pids, write_java_stub
from xicpipe.errors import InputError
from xicpipe.metrics import java as java_module
from xicpipe.metrics.java import find_java, install_java, require_java

PRINT_VERSION = "echo 'openjdk version \"25.0.3\" 2026-04-21 LTS' >&2"


@pytest.fixture
def bin_directory(tmp_path, monkeypatch):
    """Return the only directory on the PATH."""
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    return tmp_path / "bin"


def test_working_java_is_found_on_the_path(bin_directory):
    assert find_java() is None
    java = write_java_stub(bin_directory, PRINT_VERSION)
    assert find_java() == java


@pytest.mark.parametrize(
    "script",
    [
        pytest.param("echo 'Unable to locate a Java Runtime.' >&2; exit 1", id="launcher only"),
        pytest.param(f"{PRINT_VERSION}; exit 1", id="nonzero exit status"),
        pytest.param("kill -9 $$", id="killed"),
        pytest.param("exit 0", id="no version"),
    ],
)
def test_java_that_does_not_run_is_ignored(bin_directory, tmp_path, script):
    write_java_stub(bin_directory, script)
    assert find_java() is None
    with pytest.raises(InputError, match=r"^Scoring needs Java 8 or later"):
        require_java(tmp_path / "downloads")
    installed_java = write_java_stub(tmp_path / "downloads/java/bin", "")
    assert require_java(tmp_path / "downloads") == installed_java


def test_java_with_an_invalid_executable_format_is_ignored(bin_directory):
    write_java_stub(bin_directory, "").write_bytes(b"\x7fELF")
    assert find_java() is None


def test_java_that_hangs_is_ignored(bin_directory, monkeypatch):
    monkeypatch.setattr(java_module, "VERSION_TIMEOUT_SECONDS", 0.2)
    write_java_stub(bin_directory, "exec /bin/sleep 60")
    assert find_java() is None


def test_version_is_queried_once_until_the_executable_changes(bin_directory):
    java = write_java_stub(bin_directory, f"{format_pid_logging(bin_directory)}; {PRINT_VERSION}")
    assert [find_java(), find_java(for_spice=True), find_java()] == [java, None, java]
    assert len(read_logged_pids(bin_directory)) == 1

    write_java_stub(bin_directory, "exit 1")
    os.utime(java, (0, 0))  # Two writes in quick succession can have the same timestamp.
    assert find_java() is None


@pytest.mark.parametrize(
    ("version", "supports_scoring", "supports_spice"),
    [
        ("1.7.0_80", False, False),
        ("1.8.0_402", True, True),
        ("11.0.1", True, True),
        ("13", True, True),
        ("14-ea", True, False),
        ("21.0.2", True, False),
        ("25.0.3", True, False),
    ],
)
def test_scoring_needs_java_8_or_later_and_spice_8_to_13(
    bin_directory, tmp_path, version, supports_scoring, supports_spice
):
    script = f'echo \'Picked up -Dx="9"\nopenjdk version "{version}"\' >&2'
    java = write_java_stub(bin_directory, script)
    downloads_directory = tmp_path / "downloads"
    assert find_java() == (java if supports_scoring else None)
    assert find_java(for_spice=True) == (java if supports_spice else None)
    if not supports_spice:
        with pytest.raises(InputError, match="SPICE needs Java 8 to 13"):
            require_java(downloads_directory, for_spice=True)

    installed_java = write_java_stub(downloads_directory / "java/bin", "")
    expected = java if supports_spice else installed_java
    assert require_java(downloads_directory, for_spice=True) == expected


def test_failed_installation_raises_a_one_line_error(tmp_path, monkeypatch):
    monkeypatch.setenv("RATTLER_CACHE_DIR", str(tmp_path / "cache"))
    environment_path = tmp_path / "java.yaml"
    channel = (tmp_path / "empty").as_uri()
    environment_path.write_text(f"channels: ['{channel}']\ndependencies: [openjdk=11]")
    with pytest.raises(InputError, match=r"^Could not install Java.*on the PATH\.$"):
        install_java(environment_path, tmp_path / "prefix")


def test_modules_that_the_planner_imports_load_no_large_library():
    program = """
import sys
import xicpipe.influence.settings, xicpipe.text.language
import xicpipe.metrics.corenlp, xicpipe.metrics.java, xicpipe.metrics.settings
print(sorted({"numpy", "pandas", "rattler", "torch"} & sys.modules.keys()))
"""
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert output == "[]\n"
