"""Download the PERSONALITY-CAPTIONS images that the study uses."""

from pathlib import Path

from xicpipe.data.dataset import compute_max_missing_count, load_dataset
from xicpipe.data.image_downloads import download_images
from xicpipe.data.sources.personality import get_image_url
from xicpipe.storage.text_files import raise_file_errors


def main(
    limit: dict[str, int | None],
    leave_out: list[str],
    max_gone: float,
    mirror: str | None,
    data_directory: Path,
    missing_list_path: Path,
) -> None:
    """Download the images, and write the ids that the server lacks to `missing_list_path`."""
    dataset = load_dataset("personality", data_directory, limit, leave_out)
    raise_file_errors(data_directory, dataset.errors)
    urls_by_path = {
        data_directory / file: get_image_url(image_id, mirror)
        for image_id, file in dataset.image_files.items()
    }
    max_missing_count = compute_max_missing_count(len(urls_by_path), max_gone)
    missing_paths = download_images(urls_by_path, max_missing_count)
    missing_list_path.write_text("".join(f"{path.stem}\n" for path in missing_paths))
