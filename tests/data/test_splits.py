"""The seeded assignment of images to the splits that a caption file does not define."""

from collections import Counter

import pytest

from xicpipe.data.settings import SplitConfig
from xicpipe.data.splits import complete_splits


def create_unassigned_images(image_count):
    return {f"{number}.jpg": "" for number in range(image_count)}


def assign_splits(declared_splits, **config):
    splits, errors = complete_splits(declared_splits, [], SplitConfig(**config))
    assert not errors
    return splits


def test_splits_match_fractions_and_depend_on_seed():
    images = create_unassigned_images(5000)
    splits = assign_splits(images, val=0.05, test=0.2)
    fractions = {split: count / 5000 for split, count in Counter(splits.values()).items()}
    assert fractions == pytest.approx({"train": 0.75, "val": 0.05, "test": 0.2}, abs=0.015)
    assert splits != assign_splits(images, val=0.05, test=0.2, seed=1)


def test_split_is_stable_when_images_are_added_or_reordered():
    before = assign_splits(create_unassigned_images(100))
    after = assign_splits(dict(reversed(create_unassigned_images(1000).items())))
    assert before.items() <= after.items()


@pytest.mark.parametrize("image_count", range(5, 12))
@pytest.mark.parametrize("fraction", [0.01, 0.49])
def test_small_dataset_fills_every_split(image_count, fraction):
    images = create_unassigned_images(image_count)
    for seed in range(20):
        sizes = Counter(assign_splits(images, seed=seed, val=fraction, test=fraction).values())
        assert sizes["train"] >= 1
        assert sizes["val"] >= 2
        assert sizes["test"] >= 2


@pytest.mark.parametrize(("declared_split", "sampled_split"), [("test", "val"), ("val", "test")])
@pytest.mark.parametrize("default_split", ["train", ""])
def test_only_undeclared_split_is_sampled(declared_split, sampled_split, default_split):
    images = dict.fromkeys(create_unassigned_images(200), default_split)
    splits = assign_splits(images | {"x": declared_split})
    assert [image for image, split in splits.items() if split == declared_split] == ["x"]
    assert set(splits.values()) == {"train", declared_split, sampled_split}
