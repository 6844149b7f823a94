"""The Flickr8k reader."""

import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from xicpipe.data.dataset import Example
from xicpipe.data.sources import flickr8k
from xicpipe.errors import InputError
from xicpipe.storage.text_files import raise_file_errors

REPOSITORY_ROOT = Path(__file__).parents[2]
PUBLISHED_DIRECTORY = REPOSITORY_ROOT.parent / "shared" / "data" / "flickr8k"
TOKEN_TEXT = (
    "b.jpg#0\tA bird .\n"
    "a.jpg#0\tA  dog .\n"
    'a.jpg#1\t" Fido " runs\n'
    "c.jpg#0\tA cat .\n"
    "d.jpg#0\tA duck .\n"
    "unused.jpg.1#0\tIn no split .\n"
)


@pytest.fixture
def directory(tmp_path):
    """Write the layout that the two official archives unpack to."""
    (tmp_path / "__MACOSX").mkdir()
    (tmp_path / "Flicker8k_Dataset").mkdir()
    for name in "abcde":
        (tmp_path / "Flicker8k_Dataset" / f"{name}.jpg").touch()
    (tmp_path / "Flickr8k.token.txt").write_text(TOKEN_TEXT)
    (tmp_path / "Flickr_8k.trainImages.txt").write_text("a.jpg\nb.jpg\n")
    (tmp_path / "Flickr_8k.devImages.txt").write_bytes(b"\xef\xbb\xbfc.jpg\r\n\r\n")
    (tmp_path / "Flickr_8k.testImages.txt").write_text("d.jpg")
    return tmp_path


def test_official_layout_is_read(directory):
    dataset = flickr8k.read_dataset(directory)
    assert dataset.examples == [
        Example("a.jpg", "Flicker8k_Dataset/a.jpg", "train", "A dog ."),
        Example("a.jpg", "Flicker8k_Dataset/a.jpg", "train", '" Fido " runs'),
        Example("b.jpg", "Flicker8k_Dataset/b.jpg", "train", "A bird ."),
        Example("c.jpg", "Flicker8k_Dataset/c.jpg", "val", "A cat ."),
        Example("d.jpg", "Flicker8k_Dataset/d.jpg", "test", "A duck ."),
    ]
    assert sorted(dataset.annotation_files) == sorted(path.name for path in directory.glob("*.txt"))


@pytest.mark.parametrize(
    ("split_text", "message"),
    [
        ("d.jpg\na.jpg", "line 2: a.jpg is already in Flickr_8k.trainImages.txt"),
        ("e.jpg", "line 1: e.jpg has no caption"),
        ("\n", "lists no images"),
    ],
)
def test_invalid_split_file_is_rejected(directory, split_text, message):
    (directory / "Flickr_8k.testImages.txt").write_text(split_text)
    with pytest.raises(InputError, match=f"testImages.txt.*{message}"):
        raise_file_errors(directory, flickr8k.read_dataset(directory).errors)


def test_invalid_token_lines_are_reported_together(directory):
    (directory / "Flickr8k.token.txt").write_text(
        TOKEN_TEXT + "a.jpg#0\tAgain\nno tab\nd.jpg#1\t\n"
    )
    expected = r"(?s)3 errors.*line 7.*also on line 2.*line 8.*line 9: the caption is empty"
    with pytest.raises(InputError, match=expected):
        raise_file_errors(directory, flickr8k.read_dataset(directory).errors)


def test_two_image_directories_are_rejected(directory):
    (directory / "images").mkdir()
    with pytest.raises(InputError, match="It has Flicker8k_Dataset and images"):
        flickr8k.read_dataset(directory)


def test_missing_file_is_named_in_error(directory):
    (directory / "Flickr8k.token.txt").unlink()
    with pytest.raises(InputError, match=r"Flickr8k\.token\.txt: No such file"):
        flickr8k.read_dataset(directory)


def test_import_loads_no_heavy_modules():
    code = "import sys, xicpipe.data.sources.flickr8k; print(*sys.modules)"
    modules = subprocess.check_output(
        [sys.executable, "-c", code], cwd=REPOSITORY_ROOT, text=True
    ).split()
    assert not {"numpy", "pandas", "urllib3", "requests", "torch"} & set(modules)


@pytest.mark.slow
@pytest.mark.skipif(not PUBLISHED_DIRECTORY.is_dir(), reason="needs Flickr8k in ../shared/data")
def test_published_dataset_is_read():
    examples = flickr8k.read_dataset(PUBLISHED_DIRECTORY).examples
    split_sizes = Counter(example.split for example in examples)
    assert split_sizes == {"train": 30000, "val": 5000, "test": 5000}
    assert set(Counter(example.image_id for example in examples).values()) == {5}
    lines = (PUBLISHED_DIRECTORY / "Flickr8k.token.txt").read_text().splitlines()
    expected_rows = {(line.split("#")[0], *line.split("\t")[1].split()) for line in lines}
    assert {(example.image_id, *example.caption.split()) for example in examples} <= expected_rows
