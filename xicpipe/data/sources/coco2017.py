"""COCO 2017 (Lin et al. 2014; Chen et al. 2015), with the splits of Elguendouze et al. (2023)."""

from operator import attrgetter
from pathlib import Path

from xicpipe.data.captions.reader import scan_captions
from xicpipe.data.captions.rows import CaptionRow, prefix_errors
from xicpipe.data.dataset import Dataset, Example
from xicpipe.storage.download import RemoteFile

BASE_URL = "http://images.cocodataset.org"
ARCHIVES: tuple[RemoteFile, ...] = (
    RemoteFile(
        f"{BASE_URL}/annotations/annotations_trainval2017.zip",
        "sha256:113a836d90195ee1f884e704da6304dfaaecff1f023f49b6ca93c4aaae470268",
    ),
    RemoteFile(
        f"{BASE_URL}/zips/val2017.zip",
        "sha256:4f7e2ccb2866ec5041993c9cf2a952bbed69647b115d0f74da7ce8f4bef82f05",
    ),
    RemoteFile(f"{BASE_URL}/zips/train2017.zip", "md5:cced6f7f71b7629ddf16f17bbcfab6b2"),
)
TRAIN2017_FILE = "annotations/captions_train2017.json"
VAL2017_FILE = "annotations/captions_val2017.json"
TRAIN2017_IMAGE_COUNT = 118_287
TRAIN_SPLIT_IMAGE_COUNT = 110_000


def read_dataset(directory: Path) -> Dataset:
    """Return train2017's lowest ids as `train`, its remainder as `val`, and val2017 as `test`.

    A subset of train2017 is divided in the same proportion as the complete release.
    """
    train2017_rows, train2017_errors = _read_sorted_rows(directory, TRAIN2017_FILE)
    val2017_rows, val2017_errors = _read_sorted_rows(directory, VAL2017_FILE)
    train2017_images = sorted({row.image for row in train2017_rows})
    train_count = len(train2017_images) * TRAIN_SPLIT_IMAGE_COUNT // TRAIN2017_IMAGE_COUNT
    train_images = set(train2017_images[:train_count])

    examples = []
    for row in train2017_rows:
        split = "train" if row.image in train_images else "val"
        examples.append(Example(row.image, f"train2017/{row.image}", split, row.caption))
    for row in val2017_rows:
        examples.append(Example(row.image, f"val2017/{row.image}", "test", row.caption))

    errors = train2017_errors + val2017_errors
    for image in sorted({row.image for row in val2017_rows}.intersection(train2017_images)):
        errors.append(
            f"image {image}: in both {TRAIN2017_FILE} and {VAL2017_FILE}. Keep it in one."
        )
    return Dataset(
        examples, [TRAIN2017_FILE, VAL2017_FILE], errors, sampled_splits=("train", "val")
    )


def _read_sorted_rows(directory: Path, file: str) -> tuple[list[CaptionRow], list[str]]:
    """Return the rows by ascending id (file names are zero-padded ids), and the file's errors."""
    rows, errors = scan_captions(directory / file)
    return sorted(rows, key=attrgetter("image")), prefix_errors(file, errors)
