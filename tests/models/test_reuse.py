"""`model.from` on a study that 0.1.0 stored: test images are compared by their content."""

import shutil

import h5py
import pandas as pd
import pytest
from PIL import Image, ImageOps

from tests.upgrade.released_studies import unpack_released_project
from xicpipe.features.shard_images import list_split_images
from xicpipe.models.reuse import find_reuse_leaks
from xicpipe.storage.parquet import write_parquet


@pytest.fixture(scope="module")
def released_study(tmp_path_factory):
    project = unpack_released_project(tmp_path_factory.mktemp("released") / "project", "complete")
    return project.study_directory


@pytest.fixture
def source_study(released_study, tmp_path):
    directory = tmp_path / "source"
    directory.mkdir()
    for name in ("features", "provenance", "scenes"):
        shutil.copytree(released_study / name, directory / name)
    for name in ("dataset.parquet", "study.json"):
        shutil.copy(released_study / name, directory)
    return directory


def get_first_image(study, split):
    image_id, file = next(iter(list_split_images(study / "dataset.parquet", split).items()))
    return image_id, study / "scenes" / file


def find_leaked_pairs(source_study, test_files, shard_paths=()):
    """Return (test id, source id) for a dataset of `test_files`, which lie beside the study."""
    directory = source_study.parent
    rows = pd.DataFrame({"image_id": list(test_files), "file": list(test_files.values())})
    write_parquet(rows.assign(split="test"), directory / "dataset.parquet")
    leaks = find_reuse_leaks(source_study, directory / "dataset.parquet", directory, shard_paths)
    return [(leak.image_id, leak.duplicate_id) for leak in leaks]


def test_renamed_and_reencoded_images_are_leaks(source_study, tmp_path):
    train_id, train_path = get_first_image(source_study, "train")
    val_id, val_path = get_first_image(source_study, "val")
    shutil.copy(train_path, tmp_path / "a.png")
    Image.open(val_path).save(tmp_path / "b.bmp")
    shutil.copy(get_first_image(source_study, "test")[1], tmp_path / "c.png")
    test_files = {"a": "a.png", "b": "b.bmp", "c": "c.png"}
    assert find_leaked_pairs(source_study, test_files) == [("a", train_id), ("b", val_id)]


def test_equal_id_is_a_leak_only_with_similar_content(source_study, tmp_path):
    train_id, train_path = get_first_image(source_study, "train")
    image = Image.open(train_path).convert("RGB")
    image.resize((100, 90)).save(tmp_path / "resized.jpg", quality=60)
    ImageOps.flip(image).save(tmp_path / "other.png")
    assert find_leaked_pairs(source_study, {train_id: "resized.jpg"}) == [(train_id, train_id)]
    assert find_leaked_pairs(source_study, {train_id: "other.png"}) == []


def test_deleted_source_images_are_matched_by_recorded_hash_or_features(source_study, tmp_path):
    train_id, train_path = get_first_image(source_study, "train")
    val_id, val_path = get_first_image(source_study, "val")
    shutil.copy(train_path, tmp_path / "a.png")
    Image.open(val_path).save(tmp_path / "b.bmp")
    shutil.rmtree(source_study / "scenes")
    shard_path = shutil.copy(source_study / "features/test-000.h5", tmp_path / "test.h5")
    with (
        h5py.File(shard_path, "r+") as shard,
        h5py.File(source_study / "features/val-000.h5") as val_shard,
    ):
        shard["image_id"][0] = "b"
        shard["features"][0] = val_shard["features"][0] * (1 + 1e-6)
    pairs = find_leaked_pairs(source_study, {"a": "a.png", "b": "b.bmp"}, [shard_path])
    assert pairs == [("a", train_id), ("b", val_id)]
