"""Download a Faster R-CNN's weights, or a list of its class or attribute names."""

from pathlib import Path

from xicpipe.features.download import download_detector_file


def main(name: str, mirror: str | None, downloads_directory: Path, output_path: Path) -> None:
    """Download the model zoo's file called `name`, and move it to `output_path`."""
    download_detector_file(name, downloads_directory / "archives", mirror).replace(output_path)
