"""External programs that tests need."""

import os
import shutil

import pytest


def require_program(name):
    """Return the program's path. Without it the test skips, or fails if `CI` is set."""
    if path := shutil.which(name):
        return path
    if os.environ.get("CI"):
        pytest.fail(f"{name} is not on the PATH. Install it in .ci/run.")
    pytest.skip(f"{name} is not on the PATH")
