"""The FlickrStyle10K reader."""

import hashlib
import os
import pickle
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from xicpipe.data.sources import flickrstyle
from xicpipe.data.validation import validate_dataset
from xicpipe.errors import InputError
from xicpipe.storage.download import fetch_archives
from xicpipe.storage.text_files import raise_file_errors

REPOSITORY_ROOT = Path(__file__).parents[2]
SHARED_DATA = REPOSITORY_ROOT.parent / "shared" / "data"
IMAGE_NAMES = [f"{number}.jpg" for number in range(14)]
RELEASE = "FlickrStyle_v0.9"
HUMOROUS_FILE = f"{RELEASE}/humor/funny_train.txt"
ROMANTIC_FILE = f"{RELEASE}/romantic/romantic_train.txt"


def write_flickr8k(directory):
    (directory / "Flicker8k_Dataset").mkdir(parents=True)
    names = [*IMAGE_NAMES, "unstyled.jpg"]
    for name in names:
        (directory / "Flicker8k_Dataset" / name).touch()
    lines = (f"{name}#{number}\tfact {number} of {name}\n" for name in names for number in range(2))
    (directory / "Flickr8k.token.txt").write_text("".join(lines))


def write_style(path, prefix, names):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_name("train.p").write_bytes(pickle.dumps(names, protocol=0))
    path.write_bytes("\r\n".join(f"{prefix} {name} " for name in names).encode())


def write_release(directory):
    write_style(directory / HUMOROUS_FILE, "joke", IMAGE_NAMES)
    write_style(directory / ROMANTIC_FILE, "love", IMAGE_NAMES[::-1])


def replace_bytes(path, old, new):
    path.write_bytes(path.read_bytes().replace(old, new, 1))


@pytest.fixture
def directory(tmp_path):
    """Write the layout that the three archives unpack to."""
    write_flickr8k(tmp_path)
    write_release(tmp_path)
    return tmp_path


def test_each_style_is_paired_by_its_image_list(directory):
    examples = flickrstyle.read_dataset(directory).examples
    prefixes = [("factual", "fact 0 of"), ("factual", "fact 1 of")]
    prefixes += [("humorous", "joke"), ("romantic", "love")]
    assert sorted(
        (example.image_id, example.file, example.style, example.caption) for example in examples
    ) == sorted(
        (name, f"Flicker8k_Dataset/{name}", style, f"{prefix} {name}")
        for name in IMAGE_NAMES
        for style, prefix in prefixes
    )
    splits = Counter(
        split for _, split in {(example.image_id, example.split) for example in examples}
    )
    assert splits == {"train": 11, "val": 1, "test": 2}


def test_line_order_does_not_affect_dataset(directory):
    before = flickrstyle.read_dataset(directory)
    write_style(directory / HUMOROUS_FILE, "joke", IMAGE_NAMES[5:] + IMAGE_NAMES[:5])
    assert flickrstyle.read_dataset(directory) == before


def test_split_assignment_matches_stored_hash():
    splits = flickrstyle.assign_splits(f"{number}.jpg" for number in range(7000))
    assert Counter(splits.values()) == {"train": 5500, "val": 500, "test": 1000}
    assert hashlib.sha256(repr(splits).encode()).hexdigest()[:12] == "b7e7af47328d"


def test_releases_may_be_in_subdirectories(tmp_path):
    write_flickr8k(tmp_path / "images")
    write_release(tmp_path / "styles")
    dataset = flickrstyle.read_dataset(tmp_path)
    assert {example.file for example in dataset.examples} == {
        f"images/Flicker8k_Dataset/{name}" for name in IMAGE_NAMES
    }
    annotation_paths = (path for path in tmp_path.rglob("*") if path.suffix in (".txt", ".p"))
    assert sorted(dataset.annotation_files) == sorted(
        path.relative_to(tmp_path).as_posix() for path in annotation_paths
    )


def test_release_below_max_depth_is_not_found(tmp_path):
    write_flickr8k(tmp_path)
    write_release(tmp_path / "a" / "b")
    with pytest.raises(InputError, match=r"has no humor/funny_train\.txt"):
        flickrstyle.read_dataset(tmp_path)


@pytest.mark.parametrize("write_files", [write_flickr8k, write_release])
def test_second_copy_is_rejected(directory, write_files):
    write_files(directory / "copy")
    with pytest.raises(InputError, match=r"more than one .* and .*copy"):
        flickrstyle.read_dataset(directory)


def test_gbk_comma_is_decoded_and_utf8_is_preserved(directory):
    replace_bytes(directory / ROMANTIC_FILE, b"love 3", "café".encode() + b"\xa3\xaclove 3")
    assert "café , love 3.jpg" in {
        example.caption for example in flickrstyle.read_dataset(directory).examples
    }


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        (HUMOROUS_FILE, b"joke 2", b"caf\xe9", r"funny_train\.txt, line 3: not UTF-8"),
        (HUMOROUS_FILE, b"joke 2.jpg", b"", "13 captions for the 14 images"),
        (HUMOROUS_FILE, b"joke 2", b"joke\r\n2", "15 captions for the 14 images"),
        (f"{RELEASE}/humor/train.p", b"V2.jpg", b"V3.jpg", r"3\.jpg is repeated"),
        (f"{RELEASE}/humor/train.p", b"V2.jpg", b"I2", "not a list of images"),
        (f"{RELEASE}/humor/train.p", b"a.", b"", "cannot be read"),
        (f"{RELEASE}/humor/train.p", b"V2.jpg", b"Vnew.jpg", r"token\.txt, no entry for new\.jpg"),
    ],
)
def test_corrupt_file_is_rejected(directory, file, old, new, message):
    replace_bytes(directory / file, old, new)
    with pytest.raises(InputError, match=message):
        raise_file_errors(directory, flickrstyle.read_dataset(directory).errors)


def test_every_image_requires_both_styles(directory):
    write_style(directory / ROMANTIC_FILE, "love", IMAGE_NAMES[1:])
    with pytest.raises(InputError, match=r"romantic.train\.p, no entry for 0\.jpg"):
        raise_file_errors(directory, flickrstyle.read_dataset(directory).errors)


def test_missing_image_is_named_in_error(directory):
    (directory / "Flicker8k_Dataset" / "4.jpg").unlink()
    with pytest.raises(InputError, match=r"Flicker8k_Dataset/4\.jpg does not exist"):
        validate_dataset(flickrstyle.read_dataset(directory), directory)


def test_pickle_cannot_call_function(directory):
    class FunctionCall:
        def __reduce__(self):
            return os.mkdir, (str(directory / "called"),)

    (directory / HUMOROUS_FILE).with_name("train.p").write_bytes(pickle.dumps([FunctionCall()]))
    with pytest.raises(InputError, match=r"references .*mkdir"):
        flickrstyle.read_dataset(directory)
    assert not (directory / "called").exists()


def test_archive_downloads_without_checksum(server, tmp_path):
    write_release(tmp_path / "release")
    archive_path = Path(shutil.make_archive(tmp_path / RELEASE, "zip", tmp_path / "release"))
    server.add_file(f"/{archive_path.name}", archive_path.read_bytes())
    fetch_archives(flickrstyle.ARCHIVES[:1], tmp_path / "cache", tmp_path / "data", server.url)
    write_flickr8k(tmp_path / "data")
    assert len(flickrstyle.read_dataset(tmp_path / "data").examples) == 4 * len(IMAGE_NAMES)


def test_import_loads_no_heavy_modules():
    code = "import sys, xicpipe.data.sources.flickrstyle; print(*sys.modules)"
    modules = subprocess.check_output(
        [sys.executable, "-c", code], cwd=REPOSITORY_ROOT, text=True
    ).split()
    assert not {"numpy", "pandas", "urllib3", "requests", "torch"} & set(modules)


@pytest.mark.slow
@pytest.mark.skipif(
    not (SHARED_DATA / "flickrstyle10k").is_dir(), reason="needs FlickrStyle10K in ../shared/data"
)
def test_published_dataset_is_read():
    examples = flickrstyle.read_dataset(SHARED_DATA).examples
    assert Counter((example.split, example.style) for example in examples) == {
        (split, style): image_count * caption_count
        for split, image_count in {"train": 5500, "val": 500, "test": 1000}.items()
        for style, caption_count in {"factual": 5, "humorous": 1, "romantic": 1}.items()
    }
    for style in ("humorous", "romantic"):  # An off-by-one pairing of lines would fail this.
        styled_dog_ids = {
            example.image_id
            for example in examples
            if example.style == style and example.caption.startswith("a dog ")
        }
        factual_dog_ids = {
            example.image_id
            for example in examples
            if example.style == "factual" and "dog" in example.caption
        }
        assert len(styled_dog_ids & factual_dog_ids) > 0.95 * len(styled_dog_ids) > 100
