"""Tiny synthetic versions of the published datasets, in their official layouts."""

import hashlib
import io
import json

import numpy as np
from PIL import Image

from tests.data.server import build_tar, build_zip

# The captions of the even-numbered images, and of the odd-numbered ones.
CAPTIONS = [["A dog chases a cat.", "A dog and a cat."], ["The cat sleeps in the sun."]]
STYLE_PREFIXES = {
    "Calm": "What a quiet",
    "Earnest (Enthusiastic)": "I do love the",
    "Odd, Wild": "Whoa a",
}
SPLIT_SIZES = {"train": 24, "val": 6, "test": 6}
UNUSED_IMAGE_NUMBER = 99  # In no split.


def create_jpeg(number):
    """Return a JPEG that is unique to `number`: dark if it is even, and bright if it is odd."""
    pixels = np.random.default_rng(number).integers(100, size=(40, 50, 3), dtype=np.uint8)
    buffer = io.BytesIO()
    Image.fromarray(pixels + 150 * (number % 2)).save(buffer, "JPEG")
    return buffer.getvalue()


def enumerate_splits():
    """Return the number and the split of each image."""
    return list(enumerate(split for split, size in SPLIT_SIZES.items() for _ in range(size)))


def build_coco2017_archives():
    annotation_files = {}
    image_archives = {}
    for part, image_ids in {"train2017": range(30), "val2017": range(30, 36)}.items():
        images = [{"id": image_id, "file_name": f"{image_id:012}.jpg"} for image_id in image_ids]
        annotations = [
            {"image_id": image_id, "caption": f" {caption}\n"}
            for image_id in image_ids
            for caption in CAPTIONS[image_id % 2]
        ]
        document = {"info": {}, "licenses": [], "images": images, "annotations": annotations}
        annotation_files[f"annotations/captions_{part}.json"] = json.dumps(document)
        image_archives[f"{part}.zip"] = build_zip(
            {f"{part}/{image_id:012}.jpg": create_jpeg(image_id) for image_id in image_ids}
        )
    return {"annotations_trainval2017.zip": build_zip(annotation_files), **image_archives}


def build_karpathy_json():
    images = [
        {
            "imgid": number,
            "split": split,
            "filename": f"{1000 + number}.jpg",
            "sentences": [{"raw": text, "tokens": text.split()} for text in CAPTIONS[number % 2]],
        }
        for number, split in enumerate_splits()
    ]
    return json.dumps({"images": images, "dataset": "flickr30k"})


def build_flickr30k_archives():
    files = {"dataset_flickr30k.json": build_karpathy_json(), "dataset_coco.json": "{}"}
    return {"caption_datasets.zip": build_zip(files)}


def write_flickr30k_images(directory):
    directory.mkdir(parents=True)
    for number in [*range(sum(SPLIT_SIZES.values())), UNUSED_IMAGE_NUMBER]:
        (directory / f"{1000 + number}.jpg").write_bytes(create_jpeg(number))


def get_image_hash(number):
    """Return a hash of 30 to 32 digits, because YFCC100M's hashes omit leading zeros."""
    return hashlib.md5(bytes([number])).hexdigest()[: 30 + number % 3]


def get_image_url_path(number):
    image_hash = get_image_hash(number)
    return f"/{image_hash[0:3]}/{image_hash[3:6]}/{image_hash}.jpg"


def build_personality_files():
    records_by_file = {f"{split}.json": [] for split in SPLIT_SIZES}
    for number, split in enumerate_splits():
        style, prefix = list(STYLE_PREFIXES.items())[number % 3]
        comment = f"{prefix} {['dog', 'cat'][number % 2]}."
        record = {"personality": style, "comment": comment, "image_hash": get_image_hash(number)}
        if split == "test":
            record["additional_comments"] = [f"{prefix} day.", "[TIMEOUT]", "", "Oh [RETURNED]"]
            record["candidates"] = ["A distractor.", comment]
            record["500_candidates"] = record["candidates"]
        records_by_file[f"{split}.json"].append(record)
    records_by_file["train.json"].append(
        {
            "personality": "Calm",
            "comment": "[DISCONNECT]",
            "image_hash": get_image_hash(UNUSED_IMAGE_NUMBER),
        }
    )
    return {name: json.dumps(records).encode() for name, records in records_by_file.items()}


def build_personality_archives():
    files = {**build_personality_files(), "personalities.txt": "\n".join(STYLE_PREFIXES).encode()}
    return {"personality_captions.tgz": build_tar(files)}


def serve_dataset(server, name):
    """Add the dataset `name` to `server`, and return the `data` settings that download it."""
    build_archives = {
        "coco2017": build_coco2017_archives,
        "flickr30k": build_flickr30k_archives,
        "personality": build_personality_archives,
    }[name]
    checksums = {
        file: server.add_file(f"/{file}", body).checksum for file, body in build_archives().items()
    }
    if name == "personality":
        for number, _ in enumerate_splits():
            server.files[get_image_url_path(number)] = create_jpeg(number)
    return {"mirror": server.url, "checksums": checksums}
