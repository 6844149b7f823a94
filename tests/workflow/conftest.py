"""The finished tiny study, and a copy of it for each test that modifies files."""

import pytest

from tests.workflow.tiny_study import finished_project as finished_project


@pytest.fixture
def project(finished_project, tmp_path):
    """Return a copy of the finished project, under a path that contains a space."""
    return finished_project.copy_to(tmp_path / "a project")
