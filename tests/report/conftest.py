"""Fixtures for the tests that open the report's files with external programs."""

import subprocess

import pytest

from tests.programs import require_program


@pytest.fixture
def run_program(tmp_path):
    """Return a function that runs a program in `tmp_path`, and returns its standard output."""

    def run_command(program, *arguments):
        process = subprocess.run(
            [require_program(program), *arguments],
            cwd=tmp_path,
            capture_output=True,
            text=True,
            errors="replace",
        )
        assert process.returncode == 0, process.stdout[-2000:]
        return process.stdout

    return run_command
