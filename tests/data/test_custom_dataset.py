"""A user's caption file and images (`data.name: own`)."""

import csv
import unicodedata

import pytest

from tests.data.releases import create_jpeg
from xicpipe.data.dataset import load_dataset
from xicpipe.data.validation import validate_dataset
from xicpipe.errors import InputError

EVALUATION_ROWS = [("v.jpg", "x", "val"), ("t.jpg", "x", "test")]


def load_examples(directory, rows, limit=None, write_images=True, **options):
    """Write `rows` of (image, caption[, split[, style]]) as CSV, then load and validate them.

    With `write_images`, each image gets a distinct JPEG.
    """
    captions_path = directory / "a.csv"
    with captions_path.open("w", newline="", encoding="utf-8") as file:
        padded_rows = [[*row, "", ""][:4] for row in rows]
        csv.writer(file).writerows([["image", "caption", "split", "style"], *padded_rows])
    if write_images:
        for number, name in enumerate(dict.fromkeys(row[0] for row in rows)):
            (directory / name).write_bytes(create_jpeg(number))
    dataset = load_dataset(
        "own", directory, limit or {}, captions_path=captions_path, split={}, **options
    )
    validate_dataset(dataset, directory)
    return dataset.examples


def create_rows(image_count, split="", style=""):
    return [(f"{number}.jpg", f"image {number}", split, style) for number in range(image_count)]


def get_splits(examples):
    return {example.image_id: example.split for example in examples}


def test_duplicate_images_get_same_split(tmp_path):
    rows = create_rows(40)
    before = get_splits(load_examples(tmp_path, rows))
    for number in range(40):
        name = f"copy of {number}.jpg"
        (tmp_path / name).write_bytes(create_jpeg(number))
        rows.append((name, "again"))
    after = get_splits(load_examples(tmp_path, rows, write_images=False))
    assert after == before | {f"copy of {image}": split for image, split in before.items()}


def test_all_errors_are_reported_in_one_message(tmp_path):
    valid_rows = create_rows(4, "train") + EVALUATION_ROWS
    load_examples(tmp_path, valid_rows)
    (tmp_path / "t.jpg").write_bytes(create_jpeg(0))
    (tmp_path / "1.jpg").write_bytes(create_jpeg(1)[:-200])
    (tmp_path / "2.jpg").rename(tmp_path / "22.jpg")
    invalid_rows = [("3.jpg", "x", "test"), ("v.jpg", "long " * 12_000, "val")]
    invalid_rows += [(f"absent {number}.png", "x", "train") for number in range(60)]
    with pytest.raises(InputError) as raised:
        load_examples(tmp_path, valid_rows + invalid_rows, write_images=False)
    for expected in [
        "a.csv has 65 errors",
        "line 8: 3.jpg is in both train and test",
        "line 9: the caption has 60,000 characters",
        "t.jpg in test and 0.jpg in train are the same image",
        "Add it, or remove its captions. Did you mean `22.jpg`?",
        "and 11 more",
        "1.jpg cannot be read as an image",
    ]:
        assert expected in str(raised.value)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (create_rows(4), {}, "needs 5 or more images for train, val, test, and has 4"),
        (create_rows(9, "test"), {}, "needs 3 or more images for train, val, and has 0"),
        ([*create_rows(9, "train"), ("new.jpg", "x")], {}, "new.jpg: no split, while other"),
        ([*create_rows(9, style="Calm"), ("x.jpg", "x", "", "ｃalm.")], {}, "nearly the same"),
        (
            [*create_rows(9, style="funny"), ("x.jpg", "x", "test", "funy")],
            {},
            "Did you mean `funny`",
        ),
        (
            create_rows(9, style="neutral"),
            {"factual": "nuetral"},
            "no such style. Did you mean `neutral`",
        ),
        (
            create_rows(9, style="factual") + create_rows(9, style="funny"),
            {"factual": "funny"},
            "would be mixed",
        ),
        (create_rows(9), {"leave_out": ["3.jpeg"]}, "not in the dataset. Did you mean `3.jpg`"),
    ],
)
def test_ambiguous_dataset_is_rejected(tmp_path, rows, options, message):
    with pytest.raises(InputError, match=message):
        load_examples(tmp_path, rows, **options)


@pytest.mark.parametrize(
    ("styles", "factual", "expected"),
    [
        (["", "funny"], None, {"factual", "funny"}),
        (["Factual", "funny"], None, {"factual", "funny"}),
        (["neutral"], None, {"factual"}),
        (["neutral", "funny"], None, {"neutral", "funny"}),
        (["neutral", "funny"], "neutral", {"factual", "funny"}),
    ],
)
def test_factual_style_is_identified(tmp_path, styles, factual, expected):
    rows = [row for style in styles for row in create_rows(9, style=style)]
    examples = load_examples(tmp_path, rows, factual=factual)
    assert {example.style for example in examples} == expected


def test_name_variants_resolve_to_files(tmp_path):
    nfc_name = "café ガ.jpg"
    nfd_name = unicodedata.normalize("NFD", nfc_name)
    files = [nfd_name, "B b.JPEG", "in/{x} 'q'.PNG", "ي.jpg", "007.jpg"]
    (tmp_path / "in").mkdir()
    for number, file in enumerate(files):
        (tmp_path / file).write_bytes(create_jpeg(number))
    names = [nfc_name, nfd_name, "B b.jpeg", "{x} 'q'", "ي.jpg", "007"]
    examples = load_examples(tmp_path, [(name, "NA") for name in names], write_images=False)
    assert [example.file for example in examples] == [nfd_name, *files]
    assert examples[0] == examples[1]


def test_limit_requires_only_selected_images(tmp_path):
    rows = create_rows(9, "train") + EVALUATION_ROWS
    load_examples(tmp_path, rows)
    (tmp_path / "0.jpg").unlink()
    (tmp_path / "8.jpg").unlink()
    examples = load_examples(tmp_path, rows, {"train": 2}, write_images=False, leave_out=["0.jpg"])
    assert [example.image_id for example in examples] == ["1.jpg", "2.jpg", "v.jpg", "t.jpg"]
