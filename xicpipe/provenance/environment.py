"""Describe the running job's environment: commit, package versions and peak memory."""

import platform
import resource
import shutil
import subprocess
import sys
from importlib.metadata import distributions

from xicpipe import __version__
from xicpipe.provenance.fingerprint import PACKAGE_ROOT

RECORDED_PACKAGES = (
    "detectron2",
    "h5py",
    "matplotlib",
    "numpy",
    "pandas",
    "pillow",
    "pyarrow",
    "pycocoevalcap",
    "safetensors",
    "scikit-learn",
    "scipy",
    "snakemake",
    "snowballstemmer",
    "timm",
    "torch",
    "torchvision",
    "transformers",
)


def get_commit() -> str | None:
    """Return the checkout's commit, with "-dirty" if tracked files differ; None outside git."""
    if not (PACKAGE_ROOT / ".git").exists() or not shutil.which("git"):
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    process = subprocess.run(command, cwd=PACKAGE_ROOT, capture_output=True, text=True, check=False)
    return process.stdout.strip() or None


def get_package_versions() -> dict[str, str]:
    """Return the version of Python, of xicpipe, and of each recorded package that is installed."""
    versions = {"python": platform.python_version()}
    for name in RECORDED_PACKAGES:
        if distribution := next(iter(distributions(name=name)), None):
            versions[name] = distribution.version
    # Not from the metadata, which an editable install does not update after `git pull`.
    return versions | {"xicpipe": __version__}


def get_peak_memory_mb() -> int:
    """Return this process's peak resident memory."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # bytes on macOS, KiB on Linux
    return peak >> (20 if sys.platform == "darwin" else 10)
