"""Matching image names to files, and predictions to references."""

import sys
from pathlib import Path

import pytest

from xicpipe.data.captions.matching import ImageNameIndex, locate_images
from xicpipe.data.captions.pairing import pair_captions
from xicpipe.data.captions.rows import CaptionRow
from xicpipe.errors import InputError

# Each image's id is the other image's file stem.
SWAPPED_REFERENCES = [
    CaptionRow("2.jpg", "r", image_id="1"),
    CaptionRow("1.jpg", "r", image_id="2"),
]


def create_named_rows(*images):
    return [CaptionRow(image, f"of {image}") for image in images]


def create_coco_results(*image_ids):
    return [CaptionRow(image_id, f"of {image_id}", image_id=image_id) for image_id in image_ids]


def pair_rows(references, predictions):
    pairs = pair_captions(references, predictions, Path("captions.json"))
    return {pair.image: pair.caption for pair in pairs}


@pytest.mark.parametrize(
    ("first", "second", "is_match"),
    [
        ("a", "a.JPG", True),
        ("a.jpg", "images/a.jpg", True),
        ("C:\\data\\images\\a.jpg", "./images/a.jpg", True),
        ("caf\xe9.jpg", "cafe\u0301.jpg", True),
        ("285", "000000000285.jpg", True),
        ("000000000285.jpg", "val2014/COCO_val2014_000000000285.jpg", True),
        ("a.jpg", "a.png", False),
        ("cats/1.jpg", "dogs/1.jpg", False),
        ("007", "7", False),
        ("a.1", "a.2", False),
        ("285", "dog_285.jpg", False),
    ],
)
def test_names_match_if_one_only_omits_parts(first, second, is_match):
    assert ImageNameIndex([first]).find_matches(second) == ([first] if is_match else [])
    assert ImageNameIndex([second]).find_matches(first) == ([second] if is_match else [])


def count_matching_operations(image_count):
    """Return how many Python lines run to match images that all have one base name."""
    line_count = 0

    def count_line(frame, event, argument):
        nonlocal line_count
        line_count += 1
        return count_line

    names = [f"data/{index}/frame.jpg" for index in range(image_count)]
    queries = [f"{index}/frame" for index in range(image_count)]
    previous_tracer = sys.gettrace()
    sys.settrace(count_line)
    try:
        matches = list(map(ImageNameIndex(names).find_matches, queries))
    finally:
        sys.settrace(previous_tracer)
    assert matches == [[name] for name in names]
    return line_count


def test_matching_is_linear_in_images_with_one_base_name():
    assert count_matching_operations(400) < 4.5 * count_matching_operations(100)


def test_exact_name_takes_priority():
    assert ImageNameIndex(["old/a.jpg", "a.jpg"]).find_matches("a.jpg") == ["a.jpg"]


def test_declared_ids_take_priority_over_stems():
    captions = pair_rows(SWAPPED_REFERENCES, create_coco_results("1", "2"))
    assert captions == {"2.jpg": "of 1", "1.jpg": "of 2"}


def test_key_matching_both_id_and_other_stem_is_rejected():
    with pytest.raises(InputError, match=r"image 1: could be 1\.jpg or 2\.jpg"):
        pair_rows(SWAPPED_REFERENCES, create_named_rows("1"))


def test_unknown_id_does_not_fall_back_to_stem():
    references = [*SWAPPED_REFERENCES, CaptionRow("3.jpg", "r", image_id="9")]
    with pytest.raises(InputError, match="image 3: no references"):
        pair_rows(references, create_coco_results("1", "3"))


def test_ids_are_ignored_if_both_files_have_names():
    predictions = [CaptionRow("1.jpg", "c", image_id="1")]
    assert pair_rows(SWAPPED_REFERENCES, predictions) == {"1.jpg": "c"}


def test_keys_may_be_ids_or_names():
    references = [CaptionRow("dog.jpg", "r", image_id="1")]
    assert pair_rows(references, create_named_rows("1")) == {"dog.jpg": "of 1"}
    assert pair_rows(references, create_named_rows("dog")) == {"dog.jpg": "of dog"}
    assert pair_rows(references, create_coco_results("dog.jpg")) == {"dog.jpg": "of dog.jpg"}


def test_two_names_for_one_image_are_rejected():
    with pytest.raises(InputError, match="image a: more than one caption"):
        pair_rows(create_named_rows("a.jpg"), create_named_rows("a.jpg", "a"))


def test_images_are_located_in_subdirectories_and_through_symlinks(tmp_path):
    for file in ("target/a.jpg", "images/b.jpg", "images/b.png", "images/.cache/a.jpg"):
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).touch()
    directory = tmp_path / "images"
    (directory / "linked").symlink_to(tmp_path / "target")
    (directory / "cycle").symlink_to(directory)
    image_files, errors = locate_images(["a", "a", "b.png", "b", "c", "a.jpg"], directory)
    assert image_files == {"a": "linked/a.jpg", "b.png": "b.png"}
    assert [(image, message.split(". ")[0]) for image, message in errors.items()] == [
        ("b", "could be b.jpg or b.png"),
        ("c", f"not in {directory}"),
        ("a.jpg", "the same file as a"),
    ]
