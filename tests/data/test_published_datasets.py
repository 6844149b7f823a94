"""COCO, Flickr30k and PERSONALITY-CAPTIONS, from a loopback server to the table of examples."""

import json
from pathlib import Path

import pandas as pd
import pytest
import yaml

from tests.data import releases
from tests.data.releases import create_jpeg, get_image_hash, get_image_url_path
from workflow_scripts import fetch_dataset, fetch_images, prepare_dataset
from xicpipe.data.dataset import load_dataset
from xicpipe.errors import InputError
from xicpipe.settings import load_settings
from xicpipe.storage.download import RETRY_COUNT

REPOSITORY_ROOT = Path(__file__).parents[2]
FORMAT_SAMPLES = REPOSITORY_ROOT.parent / "shared" / "data" / "formats"
DATASET_NAMES = ["coco2017", "flickr30k", "personality"]


def run_fetch_dataset(server, name, tmp_path, **overrides):
    settings = releases.serve_dataset(server, name) | overrides
    fetch_dataset.main(name, settings["checksums"], settings["mirror"], tmp_path, tmp_path / name)
    return tmp_path / name


def run_prepare_dataset(name, data_directory, tmp_path, limit=None, leave_out=(), **options):
    dataset_path = tmp_path / "dataset.parquet"
    prepare_dataset.main(name, limit or {}, leave_out, data_directory, dataset_path, **options)
    return pd.read_parquet(dataset_path)


def count_images_by_split(table):
    return table.groupby("split").image_id.nunique().to_dict()


@pytest.mark.parametrize("name", DATASET_NAMES)
def test_config_is_valid(name):
    settings = load_settings(yaml.safe_load((REPOSITORY_ROOT / f"configs/{name}.yaml").read_text()))
    assert settings.data.name == name
    assert settings.scores.spice
    assert not settings.data.accept_yfcc_terms


@pytest.mark.parametrize("name", DATASET_NAMES)
@pytest.mark.parametrize(
    ("failure", "cause"),
    [("disconnected", "broken"), (404, "404"), ("corrupted", "does not match")],
)
def test_persistent_failure_leaves_no_data_and_transient_failure_is_retried(
    server, tmp_path, name, failure, cause
):
    last_archive = list(releases.serve_dataset(server, name)["checksums"])[-1]
    # Every attempt of the first run fails, and all but the last attempt of the second run.
    server.failures[f"/{last_archive}"] = [failure] * (2 * RETRY_COUNT + 1)
    with pytest.raises(InputError, match=f"{last_archive}.*{cause}"):
        run_fetch_dataset(server, name, tmp_path)
    assert not (tmp_path / name).exists()
    assert any(run_fetch_dataset(server, name, tmp_path).rglob("*.json"))
    assert not server.failures[f"/{last_archive}"]


@pytest.mark.parametrize("name", DATASET_NAMES)
def test_mirror_must_match_published_checksums(server, tmp_path, name):
    with pytest.raises(InputError, match="does not match"):
        run_fetch_dataset(server, name, tmp_path, checksums={})


def test_coco_errors_are_reported_together(server, tmp_path):
    directory = run_fetch_dataset(server, "coco2017", tmp_path)
    (directory / "val2017/000000000031.jpg").write_bytes(create_jpeg(1))
    table = run_prepare_dataset("coco2017", directory, tmp_path)
    assert count_images_by_split(table) == {"train": 27, "val": 3, "test": 6}

    (directory / "val2017/000000000030.jpg").unlink()
    (directory / "train2017/000000000002.jpg").write_bytes(create_jpeg(2)[:-50])
    captions_path = directory / "annotations/captions_train2017.json"
    captions_path.write_text(captions_path.read_text().replace(" A dog and a cat.", "", 1))
    expected = r"(?s)3 errors.*item 2: the caption is empty.*30.jpg does not exist.*2.jpg cannot"
    with pytest.raises(InputError, match=expected):
        run_prepare_dataset("coco2017", directory, tmp_path)


@pytest.mark.parametrize(
    ("header", "line_format"),
    [(None, None), ("", "{}#{}\t{}"), ("image_name| comment_number| comment\n", "{}| {}| {}")],
    ids=["karpathy", "tokens", "kaggle"],
)
def test_flickr30k_uses_karpathy_splits_with_any_caption_file(
    server, tmp_path, header, line_format
):
    options = {"download_directory": run_fetch_dataset(server, "flickr30k", tmp_path)}
    releases.write_flickr30k_images(tmp_path / "local/flickr30k_images")
    expected_caption = releases.CAPTIONS[0][0]
    if line_format:
        expected_caption = "Custom ."
        lines = [
            line_format.format(f"{1000 + image_number}.jpg", caption_number, expected_caption)
            for image_number in range(100)
            for caption_number in (0, 1)
        ]
        options["captions_path"] = tmp_path / "results"
        options["captions_path"].write_text(header + "\n".join(lines))
    table = run_prepare_dataset("flickr30k", tmp_path / "local", tmp_path, **options)
    assert count_images_by_split(table) == releases.SPLIT_SIZES
    expected_row = ["1000.jpg", "flickr30k_images/1000.jpg", "train", expected_caption, "factual"]
    assert table.iloc[0].tolist() == expected_row


def test_flickr30k_requires_caption_for_each_image_in_splits(tmp_path):
    directory = tmp_path / "local"
    releases.write_flickr30k_images(directory)
    (directory / "dataset_flickr30k.json").write_text(releases.build_karpathy_json())
    captions_path = tmp_path / "incomplete"
    captions_path.write_text("1000.jpg#0\tA dog")
    with pytest.raises(InputError, match=r"(?s)35 errors.*image 1001.jpg: no caption in"):
        run_prepare_dataset("flickr30k", directory, tmp_path, captions_path=captions_path)


@pytest.mark.skipif(
    not FORMAT_SAMPLES.is_dir(), reason="needs the samples in ../shared/data/formats"
)
@pytest.mark.parametrize("sample", ["results_20130124.token", "kaggle_flickr30k_results.csv"])
def test_flickr30k_reads_published_caption_files(tmp_path, sample):
    images = [{"filename": "1000092795.jpg", "split": "train", "sentences": [{"raw": "Other"}]}]
    (tmp_path / "dataset_flickr30k.json").write_text(json.dumps({"images": images}))
    dataset = load_dataset("flickr30k", tmp_path, {}, captions_path=FORMAT_SAMPLES / sample)
    assert len(dataset.examples) == 5
    assert dataset.examples[2].caption == "Two men in green shirts are standing in a yard ."


@pytest.fixture
def run_fetch_images(server, tmp_path):
    """Return a function that fetches PERSONALITY-CAPTIONS images and returns the missing ids."""
    data_directory = run_fetch_dataset(server, "personality", tmp_path)
    missing_list_path = tmp_path / "missing.txt"

    def run_script(limit=None, leave_out=(), mirror=server.url):
        server.requests.clear()
        fetch_images.main(limit or {}, leave_out, 0.01, mirror, data_directory, missing_list_path)
        return missing_list_path.read_text().split()

    return run_script


def test_missing_image_is_listed_and_excluded(run_fetch_images, server, tmp_path, caplog):
    del server.files[get_image_url_path(3)]
    assert run_fetch_images() == [get_image_hash(3)]
    directory = tmp_path / "personality"
    table = run_prepare_dataset(
        "personality", directory, tmp_path, missing_list_path=tmp_path / "missing.txt"
    )
    assert count_images_by_split(table) == {"train": 23, "val": 6, "test": 6}
    assert f"missing images (1): {get_image_hash(3)}" in caplog.text
    last_image_rows = table[table.image_id == get_image_hash(35)]
    assert last_image_rows.caption.tolist() == ["Whoa a cat.", "Whoa a day."]
    assert set(last_image_rows["style"]) == {"Odd, Wild"}
    assert (directory / last_image_rows.file.iloc[0]).read_bytes() == create_jpeg(35)


@pytest.mark.parametrize("failure", ["disconnected", "corrupted", "truncated", 404, 403, 429, 503])
def test_image_download_is_retried(run_fetch_images, server, tmp_path, failure):
    server.failures[get_image_url_path(3)] = [failure] * RETRY_COUNT
    assert run_fetch_images() == []
    assert (tmp_path / f"yfcc_images/{get_image_hash(3)}.jpg").read_bytes() == create_jpeg(3)


@pytest.mark.parametrize("failure", ["disconnected", "corrupted", "truncated", 403, 503])
@pytest.mark.parametrize("retry_status", [None, 404])
def test_failed_image_is_not_listed_as_missing_and_next_run_resumes(
    run_fetch_images, server, tmp_path, failure, retry_status
):
    server.failures[get_image_url_path(3)] = [failure] + [retry_status or failure] * RETRY_COUNT
    with pytest.raises(InputError, match=f"(?s)could not be downloaded.*{get_image_hash(3)}"):
        run_fetch_images()
    assert not (tmp_path / "missing.txt").exists()
    assert len(list((tmp_path / "yfcc_images").iterdir())) == 35
    assert run_fetch_images() == []
    assert server.requests == [get_image_url_path(3)]


def test_wrong_mirror_is_rejected(run_fetch_images, server):
    with pytest.raises(InputError, match=r"More than 1 of 36 images.*data\.mirror"):
        run_fetch_images(mirror=f"{server.url}/elsewhere")


def test_limit_fetches_only_images_in_trained_styles(run_fetch_images, server, tmp_path):
    limit = {"train": 2, "val": 3, "test": 3}
    leave_out = [get_image_hash(0)]
    run_fetch_images(limit, leave_out)
    expected_numbers = [1, 2, 25, 26, 28, 31, 32, 34]
    assert sorted(server.requests) == sorted(map(get_image_url_path, expected_numbers))
    table = run_prepare_dataset(
        "personality",
        tmp_path / "personality",
        tmp_path,
        limit,
        leave_out,
        missing_list_path=tmp_path / "missing.txt",
    )
    assert count_images_by_split(table) == limit


def test_local_copy_may_lack_images_up_to_max_fraction(run_fetch_images, tmp_path):
    run_fetch_images()
    directory = tmp_path / "personality"
    (directory / "val.json").rename(directory / "valid.json")
    (tmp_path / "yfcc_images").rename(directory / "yfcc_images")
    (directory / f"yfcc_images/{get_image_hash(0)}.jpg").unlink()
    table = run_prepare_dataset("personality", directory, tmp_path, max_gone=0.01)
    assert count_images_by_split(table)["train"] == 23
    (directory / f"yfcc_images/{get_image_hash(1)}.jpg").unlink()
    with pytest.raises(InputError, match=r"(?s)2 errors.*does not exist"):
        run_prepare_dataset("personality", directory, tmp_path, max_gone=0.01)


def test_invalid_records_are_rejected_before_any_download(run_fetch_images, server, tmp_path):
    val_path = tmp_path / "personality/val.json"
    records = json.loads(val_path.read_text())
    records[0]["image_hash"] = "../outside"
    records[1]["image_hash"] = get_image_hash(0)
    val_path.write_text(json.dumps(records))
    with pytest.raises(InputError, match=r"(?s)item 1: expected a hex.*item 2: .* in both train"):
        run_fetch_images()
    assert server.requests == []
