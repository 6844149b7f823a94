"""Duplicate images: their detection, the splits that keep them together, and reported leaks."""

import io
from collections import Counter

import pytest
from PIL import Image

from tests.data.releases import create_jpeg
from tests.data.test_coco import write_annotations
from tests.data.test_custom_dataset import create_rows, get_splits, load_examples
from tests.data.test_flickrstyle import IMAGE_NAMES, write_flickr8k, write_release
from workflow_scripts import check_splits, prepare_dataset
from xicpipe.data import images
from xicpipe.data.captions.reader import scan_captions
from xicpipe.data.dataset import load_dataset
from xicpipe.data.duplicates import find_duplicate_images
from xicpipe.data.leaks import Leak, read_leaks, summarize_leaks
from xicpipe.data.sources.own import build_dataset
from xicpipe.data.validation import validate_dataset
from xicpipe.errors import InputError


def create_commented_jpeg(number):
    """Return `create_jpeg(number)` with a comment segment: other bytes, and equal pixels."""
    jpeg = create_jpeg(number)
    return jpeg[:2] + b"\xff\xfe\x00\x06copy" + jpeg[2:]


def run_split_check(name, directory, **options):
    dataset_path = directory / "dataset.parquet"
    prepare_dataset.main(name, {}, [], directory, dataset_path, **options)
    check_splits.main(dataset_path, directory, directory / "leaks.parquet")
    return read_leaks(directory / "leaks.parquet")


def test_pixels_are_compared_across_metadata_formats_and_orientations(tmp_path):
    (tmp_path / "a.jpg").write_bytes(create_jpeg(0))
    (tmp_path / "b.jpg").write_bytes(create_commented_jpeg(0))
    image = Image.open(io.BytesIO(create_jpeg(0)))
    image.save(tmp_path / "c.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "d.png", exif=exif)
    image.putpixel((49, 39), (255, 255, 255))
    image.save(tmp_path / "edited.png")
    image.resize((9, 9)).save(tmp_path / "unique size.png")
    (tmp_path / "truncated.jpg").write_bytes(create_jpeg(0)[:-200])
    search = find_duplicate_images({path.stem: path for path in sorted(tmp_path.iterdir())})
    assert search.groups == [["a", "b", "c", "d"]]
    assert search.decoded_keys == {"a", "b", "c", "d", "edited"}


def test_sampled_custom_split_separates_no_equal_pixels(tmp_path, monkeypatch):
    rows = create_rows(30)
    before = get_splits(load_examples(tmp_path, rows))
    for number in range(30):
        (tmp_path / f"copy of {number}.jpg").write_bytes(create_commented_jpeg(number))
        rows.append((f"copy of {number}.jpg", "again"))
    decode_counts = Counter()
    open_image = images.open_image

    def count_and_open(path, **options):
        decode_counts.update([path])
        return open_image(path, **options)

    monkeypatch.setattr(images, "open_image", count_and_open)
    after = get_splits(load_examples(tmp_path, rows, write_images=False))
    assert after == before | {f"copy of {image}": split for image, split in before.items()}
    assert list(decode_counts.values()) == [1] * 60


def test_declared_split_is_kept_and_its_leak_is_reported(tmp_path):
    rows = [*create_rows(5, "train"), *((f"t{number}.jpg", "x", "test") for number in range(2))]
    load_examples(tmp_path, rows)
    for number in range(2):
        (tmp_path / f"t{number}.jpg").write_bytes(create_commented_jpeg(number))
    leaks = run_split_check("own", tmp_path, captions_path=tmp_path / "a.csv", split={})
    assert leaks == [Leak(f"t{number}.jpg", "test", f"{number}.jpg", "train") for number in (0, 1)]
    (message,) = summarize_leaks(leaks)
    assert message.startswith("2 test images are also in another split (t0.jpg is 0.jpg in train;")

    dataset, _ = build_dataset(tmp_path, tmp_path / "a.csv", *scan_captions(tmp_path / "a.csv"))
    with pytest.raises(InputError, match=r"t0\.jpg in test and 0\.jpg in train are the same image"):
        validate_dataset(dataset, tmp_path)


@pytest.mark.parametrize("create_copy", [create_jpeg, create_commented_jpeg])
def test_flickrstyle_moves_only_the_duplicate(tmp_path, create_copy):
    write_flickr8k(tmp_path)
    write_release(tmp_path)
    for number, name in enumerate(IMAGE_NAMES):
        (tmp_path / "Flicker8k_Dataset" / name).write_bytes(create_jpeg(number))
    before = get_splits(load_dataset("flickrstyle", tmp_path, {}).examples)
    train_id, *_, test_id = before
    assert (before[train_id], before[test_id]) == ("train", "test")
    (tmp_path / "Flicker8k_Dataset" / test_id).write_bytes(create_copy(IMAGE_NAMES.index(train_id)))
    after = get_splits(load_dataset("flickrstyle", tmp_path, {}).examples)
    assert after == before | {test_id: "train"}
    limited = get_splits(load_dataset("flickrstyle", tmp_path, {"train": 3}).examples)
    assert Counter(limited.values()) == {"train": 3, "val": 1, "test": 1}


def test_coco_regroups_its_val_split_and_keeps_the_official_test_split(tmp_path):
    for part, image_ids in {"train2017": range(30), "val2017": range(30, 33)}.items():
        write_annotations(tmp_path, part, image_ids)
        (tmp_path / part).mkdir()
        for image_id in image_ids:
            (tmp_path / part / f"{image_id:012}.jpg").write_bytes(create_jpeg(image_id))
    assert run_split_check("coco2017", tmp_path) == []
    (tmp_path / f"train2017/{29:012}.jpg").write_bytes(create_commented_jpeg(0))
    (tmp_path / f"val2017/{30:012}.jpg").write_bytes(create_commented_jpeg(1))
    expected_leak = Leak(f"{30:012}.jpg", "test", f"{1:012}.jpg", "train")
    assert run_split_check("coco2017", tmp_path) == [expected_leak]


def test_captions_are_loaded_from_selected_columns_without_images(tmp_path):
    captions_path = tmp_path / "a.csv"
    lines = [f"{number}.jpg,id{number},long {number},short {number}\n" for number in range(9)]
    captions_path.write_text("".join(["image,key,caption,summary\n", *lines]))
    options = {"image_column": "key", "caption_column": "summary", "has_images": False}
    dataset = load_dataset("own", tmp_path, {}, captions_path=captions_path, split={}, **options)
    validate_dataset(dataset, tmp_path)
    assert [(example.image_id, example.file, example.caption) for example in dataset.examples] == [
        (f"id{number}", "", f"short {number}") for number in range(9)
    ]
