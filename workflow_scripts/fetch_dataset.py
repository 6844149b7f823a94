"""Download a dataset's archives and unpack them."""

from importlib import import_module
from pathlib import Path

from xicpipe.storage.download import fetch_archives


def main(
    name: str,
    checksums: dict[str, str],
    mirror: str | None,
    downloads_directory: Path,
    output_directory: Path,
) -> None:
    """Fetch the dataset `name`. `checksums` overrides the published ones, by archive name."""
    archives = [
        archive._replace(checksum=checksums.get(archive.name, archive.checksum))
        for archive in import_module(f"xicpipe.data.sources.{name}").ARCHIVES
    ]
    fetch_archives(archives, downloads_directory / "archives", output_directory, mirror)
