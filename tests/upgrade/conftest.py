"""Writable copies of the studies that xicpipe 0.1.0 stored."""

import pytest

from tests.programs import require_program
from tests.upgrade.released_studies import unpack_released_project


@pytest.fixture
def study_name():
    """Return the study that `project` selects. A test overrides it by parametrization."""
    return "complete"


@pytest.fixture
def project(tmp_path, study_name):
    """Return the 0.1.0 project just after the upgrade, before its first run."""
    require_program("java")  # Without it, a plan includes the download of Java.
    return unpack_released_project(tmp_path / "project", study_name)
