"""Run a job with a conda environment's Python: `python -I conda_entry_point.py SPEC.json`.

The directory that contains xicpipe may be the outer environment's site-packages, whose libraries
must not shadow the conda environment's. So it stays off `sys.path`, and only xicpipe is loaded.
"""

import runpy
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path


def load_package(name: str, parent_directory: Path) -> None:
    """Import the package `name` from `parent_directory`, without changing `sys.path`."""
    spec = PathFinder.find_spec(name, [str(parent_directory)])
    if spec is None or spec.loader is None:
        raise ImportError(f"{parent_directory} contains no package {name}.")
    sys.modules[name] = module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])


if __name__ == "__main__":
    load_package("xicpipe", Path(__file__).parents[2])

    from xicpipe.provenance.fingerprint import SCRIPT_PACKAGE, WORKFLOW_ROOT

    load_package(SCRIPT_PACKAGE, WORKFLOW_ROOT)
    runpy.run_module("xicpipe.workflow.job", run_name="__main__")
