"""Writing and reading shards, and the images that go into them."""

import errno

import numpy as np
import pytest
import torch
from PIL import Image

from xicpipe.data.images import open_image
from xicpipe.errors import InputError
from xicpipe.features.moments import compute_feature_moments
from xicpipe.features.regions import NO_LABEL
from xicpipe.features.store import FeatureStore

EXIF_ORIENTATION_TAG = 0x0112


def test_store_returns_padded_rows_in_the_requested_order(store, images):
    expected_features, expected_labels = images["image3"]
    features, mask = store.read_features(["image3", "image0"])
    assert mask.sum(1).tolist() == [3, 8]
    assert np.array_equal(features[0, :3], expected_features.numpy())
    labels = store.read_field("labels", ["image3"])[0]
    assert labels.tolist() == expected_labels.tolist() + [NO_LABEL] * 5
    with pytest.raises(InputError, match="No shard contains image other"):
        store.read_features(["other"])


def test_store_implements_region_index(store, images):
    regions = store.get_regions(["image3", "image0"])
    assert regions.counts.tolist() == [3, 8]
    assert regions.boxes.shape == (2, 8, 4)
    assert regions.image_sizes.tolist() == [[8, 8], [8, 8]]
    assert regions.labels[1].tolist() == images["image0"][1].tolist()


def test_feature_moments_exclude_padding(store, images):
    features = torch.cat([image_features for image_features, _ in images.values()])
    moments = compute_feature_moments(store, store.image_ids)
    torch.testing.assert_close(moments.mean, features.mean(0))
    assert moments.scale == pytest.approx(features.var(0, correction=0).mean().sqrt().item())


def test_shards_with_different_provenance_are_rejected(write_shard, images):
    shard_paths = [write_shard(images, "a"), write_shard({}, "b", made_with="other")]
    with pytest.raises(InputError, match="different settings"):
        FeatureStore(shard_paths)


def test_truncated_shard_is_rejected(write_shard, images):
    shard_path = write_shard(images, "a")
    shard_path.write_bytes(shard_path.read_bytes()[:-100])
    with pytest.raises(InputError, match=r"a\.h5 cannot be read"):
        FeatureStore([shard_path])


def test_non_finite_features_are_rejected(write_shard, images):
    features, _ = images["image2"]
    features[1, 1] = torch.nan
    with pytest.raises(InputError, match="no region or non-finite features"):
        write_shard(images)


def test_file_descriptor_exhaustion_is_not_reported_as_corruption(write_shard, images, monkeypatch):
    def raise_too_many_open_files(*_args, **_kwargs):
        raise OSError(errno.EMFILE, "Too many open files")

    shard_path = write_shard(images)
    monkeypatch.setattr("h5py.File", raise_too_many_open_files)
    with pytest.raises(OSError, match="Too many open files"):
        FeatureStore([shard_path])


def test_open_image_normalizes_orientation_alpha_and_bit_depth(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(60, 90, 3), dtype=np.uint8)
    upright_image = Image.fromarray(pixels)
    exif = Image.Exif()
    exif[EXIF_ORIENTATION_TAG] = 6
    upright_image.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "rotated.png", exif=exif)
    assert np.array_equal(open_image(tmp_path / "rotated.png"), upright_image)

    Image.new("RGBA", (2, 2), (0, 0, 0, 0)).save(tmp_path / "transparent.png")
    assert open_image(tmp_path / "transparent.png").getpixel((0, 0)) == (255, 255, 255)

    Image.fromarray(np.full((2, 2), 0x4000, np.uint16)).save(tmp_path / "16_bit.png")
    assert open_image(tmp_path / "16_bit.png").getpixel((0, 0)) == (64, 64, 64)

    truncated_path = tmp_path / "truncated.jpg"
    upright_image.save(truncated_path)
    truncated_path.write_bytes(truncated_path.read_bytes()[:2000])
    with pytest.raises(InputError, match=r"truncated\.jpg"):
        open_image(truncated_path)
