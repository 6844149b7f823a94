"""Fixtures that provide Java, a scorer, and a stub of the CoreNLP parser."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.programs import require_program
from xicpipe.errors import InputError
from xicpipe.metrics.corenlp import JAR_NAMES
from xicpipe.metrics.java import find_java, install_java
from xicpipe.metrics.jvm import get_jar_path
from xicpipe.metrics.scorer import Scorer
from xicpipe.metrics.tokenization import PTB_JAR
from xicpipe.provenance.fingerprint import WORKFLOW_ROOT


@pytest.fixture(scope="session")
def java():
    """Return the `java` on the PATH."""
    path = require_program("java")
    return find_java() or pytest.fail(f"{path} does not run, or is older than Java 8")


@pytest.fixture(scope="package")
def scorer(java):
    """Yield one scorer for all tests, because METEOR's JVM takes seconds to start."""
    with Scorer(java) as scorer:
        yield scorer


@pytest.fixture(scope="session")
def spice_java(tmp_path_factory):
    """Return a JDK that SPICE supports. It may be downloaded, so only slow tests use it."""
    java = find_java(for_spice=True)
    if java and java.with_name("javac").exists():
        return java
    try:
        return install_java(WORKFLOW_ROOT / "envs/java.yaml", tmp_path_factory.mktemp("java"))
    except InputError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"Java 8 to 13 is unavailable: {error}")


@pytest.fixture(scope="session")
def corenlp_paths(spice_java, tmp_path_factory):
    """Return jars with CoreNLP 3.6.0's names: the stub parser, and the classes of version 3.4.1."""
    class_directory = tmp_path_factory.mktemp("classes")
    source_paths = Path(__file__).with_name("stub_parser").glob("*.java")
    compiler = spice_java.with_name("javac")
    subprocess.run(
        [compiler, "-cp", get_jar_path(PTB_JAR), "-d", class_directory, *source_paths], check=True
    )
    jar_directory = tmp_path_factory.mktemp("corenlp")
    code_path, models_path = (jar_directory / name for name in JAR_NAMES)
    Path(shutil.make_archive(jar_directory / "classes", "zip", class_directory)).rename(code_path)
    shutil.copy(get_jar_path(PTB_JAR), models_path)
    return [code_path, models_path]


@pytest.fixture
def read_parse_log(tmp_path, monkeypatch):
    """Return a function that lists the sentences that the stub parser has received, sorted."""
    log_path = tmp_path / "parse_log.txt"
    log_path.touch()
    monkeypatch.setenv("PARSE_LOG_PATH", str(log_path))
    return lambda: sorted(log_path.read_text(encoding="utf-8").splitlines())
