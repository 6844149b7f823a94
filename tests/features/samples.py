"""Published feature samples, if they are beside the repository, and synthetic substitutes."""

import base64
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from xicpipe.data.images import open_image

SAMPLE_DIRECTORY = Path(__file__).resolve().parents[3] / "shared" / "data"
TSV_PATH = SAMPLE_DIRECTORY / "features" / "train2014_obj36.tsv"
TSV_IMAGE_DIRECTORY = SAMPLE_DIRECTORY / "features" / "images"
NPZ_DIRECTORY = SAMPLE_DIRECTORY / "features" / "npz"
CLASSES_PATH = SAMPLE_DIRECTORY / "labels" / "objects_vocab.txt"
ATTRIBUTES_PATH = SAMPLE_DIRECTORY / "labels" / "attributes_vocab.txt"
LXMERT_DTYPES = {"labels": "i8", "scores": "f4", "attributes": "i8", "attribute_scores": "f4"}

requires_published_samples = pytest.mark.skipif(
    not TSV_PATH.exists(), reason="the published samples are not in ../shared/data"
)


def load_sample_images(image_count):
    """Return COCO images if they are available, and upscaled noise of varying width otherwise."""
    if paths := sorted(SAMPLE_DIRECTORY.glob("coco/images/*.jpg"))[:image_count]:
        return [open_image(path) for path in paths]
    noise = np.random.default_rng(0).integers(256, size=(image_count, 9, 12, 3), dtype=np.uint8)
    return [
        Image.fromarray(pixels).resize((320 - 70 * index, 240))
        for index, pixels in enumerate(noise)
    ]


def iter_reference_rows():
    """Yield (image name, image size, arrays) from TSV_PATH, decoded as LXMERT's loader does."""
    for line in TSV_PATH.read_text().splitlines():
        image_name, height, width, *fields, region_count, boxes, features = line.split("\t")
        row = {
            field_name: decode_array(text, dtype)
            for (field_name, dtype), text in zip(LXMERT_DTYPES.items(), fields, strict=True)
        }
        row["boxes"] = decode_array(boxes, "f4").reshape(int(region_count), -1)
        row["features"] = decode_array(features, "f4").reshape(int(region_count), -1)
        yield image_name, (int(width), int(height)), row


def decode_array(text, dtype):
    """Return the one-dimensional array that the base64 `text` encodes."""
    return np.frombuffer(base64.b64decode(text), dtype)


def create_random_row(seed, region_count=4, feature_dim=6):
    """Return the arrays of one 50×40 image, in the order of the `lxmert` layout."""
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 20, (region_count, 2))
    return {
        "labels": rng.integers(2, size=region_count),
        "scores": rng.random(region_count, np.float32),
        "attributes": rng.integers(3, size=region_count),
        "attribute_scores": rng.random(region_count, np.float32),
        "boxes": np.hstack([corners, corners + 19]).astype(np.float32),
        "features": rng.random((region_count, feature_dim), np.float32),
    }


def format_tsv_line(layout, image_name, row, image_size=(50, 40)):
    """Return `row` as one line of the layout `anderson` or `lxmert`."""
    encoded = {name: base64.b64encode(values.tobytes()).decode() for name, values in row.items()}
    width, height = image_size
    if layout == "anderson":
        fields = [image_name, width, height]
    else:
        fields = [image_name, height, width, *(encoded[name] for name in LXMERT_DTYPES)]
    fields += [len(row["boxes"]), encoded["boxes"], encoded["features"]]
    return "\t".join(map(str, fields)) + "\n"
