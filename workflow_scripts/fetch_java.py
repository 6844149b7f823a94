"""Install a Java runtime for the caption metrics."""

from pathlib import Path

from xicpipe.metrics.java import get_java_prefix, install_java


def main(environment_path: Path, downloads_directory: Path, marker_path: Path) -> None:
    """Install the conda environment file `environment_path`, then write `marker_path`."""
    java = install_java(environment_path, get_java_prefix(downloads_directory))
    # A conda environment cannot be renamed into its location atomically, so a marker file is the
    # rule's output, and shows that the installation is complete.
    marker_path.write_text(f"{java}\n", encoding="utf-8")
