"""Import the dense captions of all images from DenseCap's results.json."""

from pathlib import Path

import pandas as pd

from xicpipe.storage.parquet import read_parquet, write_parquet
from xicpipe.style.dense_captions.densecap import read_densecap


def main(densecap_path: Path, dataset_path: Path, dense_captions_path: Path) -> None:
    """Write one row of captions per image in the dataset."""
    image_ids = list(read_parquet(dataset_path).image_id.unique())
    captions_by_image_id = read_densecap(densecap_path, image_ids)
    frame = pd.DataFrame(captions_by_image_id.items(), columns=["image_id", "captions"])
    write_parquet(frame, dense_captions_path)
