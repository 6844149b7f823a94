"""Importing precomputed features from TSV and `.npz` files."""

import codecs
import re

import numpy as np
import pytest
from PIL import Image

from tests.features import samples
from tests.features.samples import create_random_row, format_tsv_line
from xicpipe.data.images import open_image
from xicpipe.errors import InputError
from xicpipe.features.external_names import read_name_list
from xicpipe.features.importers import tsv
from xicpipe.features.importers.importer import FeatureImporter, scan_feature_files
from xicpipe.features.regions import NO_LABEL, get_merged_labels
from xicpipe.features.settings import ImportedConfig
from xicpipe.features.store import FeatureStore
from xicpipe.style.dense_captions.compose import compose_dense_captions

NAME_LISTS = (["dog", "man"], ["gray,grey", "smiling", "large"])  # classes, attributes
ROW_A = create_random_row(0)
ROW_B = create_random_row(1, region_count=3)
RED_IMAGE = Image.new("RGB", (50, 40), "red")


@pytest.fixture
def import_store(tmp_path):
    """Return a function that imports `source` (TSV text, or a path) and returns the store."""

    def run_import(
        layout, source, image_sizes=None, name_lists=NAME_LISTS, has_images=True, **options
    ):
        image_sizes = image_sizes or {"a": (50, 40), "b": (50, 40)}
        image_files = {image_id: f"{image_id}.jpg" for image_id in image_sizes}
        for image_id, image_size in image_sizes.items():
            Image.new("RGB", image_size, "red").save(tmp_path / image_files[image_id])
        if not has_images:
            image_files = dict.fromkeys(image_sizes, "")
        if isinstance(source, str):
            (tmp_path / "rows.tsv").write_bytes(source.encode())
            source = tmp_path / "rows.tsv"
        config = ImportedConfig(name="imported", layout=layout, files=source, **options)
        class_names, attribute_names = name_lists if config.has_labels else ([], [])
        entries = scan_feature_files(layout, config.files, config.boxes)
        importer = FeatureImporter(
            config, entries, tmp_path, image_files, class_names, attribute_names
        )
        first_id, *other_ids = image_sizes
        image_ids_by_shard = {
            tmp_path / "0.h5": [first_id],
            tmp_path / "1.h5": other_ids,
            tmp_path / "2.h5": [],
        }
        importer.write_shards(image_ids_by_shard, "test")
        return FeatureStore(image_ids_by_shard)

    return run_import


def format_both_rows(layout):
    return format_tsv_line(layout, "a", ROW_A) + format_tsv_line(layout, "b", ROW_B)


def assert_row_equal(store, image_id, row, has_labels=False):
    """Assert that `store` has exactly the values of `row`, sorted by score if it has labels."""
    if has_labels:
        order = np.argsort(-row["scores"], kind="stable")
        field_names = list(row)
    else:
        order = np.arange(len(row["boxes"]))
        field_names = ["boxes", "features"]
    assert store.read_field("count", [image_id]) == len(order)
    for field_name in field_names:
        values = store.read_field(field_name, [image_id])[0, : len(order)]
        np.testing.assert_array_equal(values, row[field_name][order])


@samples.requires_published_samples
@pytest.mark.parametrize("layout", ["lxmert", "anderson"])
def test_published_tsv_rows_are_imported_exactly(import_store, layout):
    rows = {}
    image_sizes = {}
    for image_name, image_size, row in samples.iter_reference_rows():
        image_id = str(int(image_name[-12:]))
        rows[image_id] = row
        image_sizes[image_id] = image_size
    source = samples.TSV_PATH
    if layout == "anderson":
        source = "".join(
            format_tsv_line(layout, image_id, row, image_sizes[image_id])
            for image_id, row in rows.items()
        )
    name_lists = (read_name_list(samples.CLASSES_PATH), read_name_list(samples.ATTRIBUTES_PATH))
    store = import_store(layout, source, image_sizes, name_lists)
    assert len(store.image_ids) == 10
    assert store.feature_dim == 2048
    for image_id, row in rows.items():
        assert_row_equal(store, image_id, row, has_labels=layout == "lxmert")
        assert tuple(store.read_field("size", [image_id])[0]) == image_sizes[image_id]
        image = open_image(samples.TSV_IMAGE_DIRECTORY / f"COCO_train2014_{image_id:0>12}.jpg")
        assert len(set(compose_dense_captions(store, image_id, image))) == 5


@samples.requires_published_samples
def test_published_npz_files_are_imported_exactly(import_store):
    archives = {
        str(int(path.name[13:25])): dict(np.load(path)) for path in samples.NPZ_DIRECTORY.iterdir()
    }
    image_sizes = {
        image_id: (int(archive["image_w"]), int(archive["image_h"]))
        for image_id, archive in archives.items()
    }
    store = import_store("npz", samples.NPZ_DIRECTORY, image_sizes)
    assert len(store.image_ids) == 3
    for image_id, archive in archives.items():
        assert_row_equal(store, image_id, {"features": archive["x"], "boxes": archive["boxes"]})


TSV_VARIANTS = {
    "unchanged": lambda text: text,
    "bom_and_crlf": lambda text: codecs.BOM_UTF8.decode() + text.replace("\n", "\r\n\r\n"),
    "header_and_no_final_newline": lambda text: "image_id\tand\tso\ton\n" + text.rstrip(),
    "bytes_repr": lambda text: re.sub(r"\t([\w+/=]{9,})", r"\tb'\1'", text),
    "duplicate_rows": lambda text: text + text,
    "float_height": lambda text: text.replace("\t40\t", "\t40.0\t"),
    "extra_invalid_rows": lambda text: text[:70] + "\n" + text + "other\tinvalid\n",
}


@pytest.mark.parametrize("layout", ["lxmert", "anderson"])
@pytest.mark.parametrize("variant", TSV_VARIANTS)
def test_common_tsv_variants_are_accepted(import_store, layout, variant):
    text = format_tsv_line(layout, "b.jpg", ROW_B) + format_tsv_line(layout, "a", ROW_A)
    store = import_store(layout, TSV_VARIANTS[variant](text))
    assert_row_equal(store, "a", ROW_A, has_labels=layout == "lxmert")
    assert_row_equal(store, "b", ROW_B, has_labels=layout == "lxmert")


def test_unlabeled_layout_gives_no_label_and_area_captions(import_store):
    store = import_store("anderson", format_both_rows("anderson"))
    assert store.class_names == []
    assert store.attribute_names == []
    assert get_merged_labels(store, ["b"])[0].tolist() == [NO_LABEL] * 3
    assert all("red area" in caption for caption in compose_dense_captions(store, "a", RED_IMAGE))


def test_dense_captions_use_confident_attributes_and_distinct_labels_first(import_store):
    row = create_random_row(0, region_count=5) | {
        "labels": np.array([0, 1, 1, 0, 0]),
        "attributes": np.array([0, 0, 1, 1, 2]),
        "scores": np.float32([0.9, 0.6, 0.5, 0.8, 0.4]),
        "attribute_scores": np.float32([0.5, 0.5, 0.5, 0.05, 0.5]),
        "boxes": np.float32([[10 * index, 0, 10 * index + 9, 10 - index] for index in range(5)]),
    }
    store = import_store("lxmert", format_tsv_line("lxmert", "a", row), {"a": (50, 40)})
    assert compose_dense_captions(store, "a", RED_IMAGE) == [
        "small grey dog top left",
        "small man in grey top left",
        "small red dog top right",
        "small smiling man top",
        "another red dog top right",
    ]


def test_conflicting_rows_are_rejected_unless_repeats_is_first(import_store):
    text = format_both_rows("anderson") + format_tsv_line("anderson", "a", ROW_B)
    with pytest.raises(InputError, match=r"image a: .*line 1 and .*line 3 differ"):
        import_store("anderson", text)
    assert_row_equal(import_store("anderson", text, repeats="first"), "a", ROW_A)


def test_excess_regions_are_dropped_only_if_they_have_scores(import_store):
    store = import_store("lxmert", format_both_rows("lxmert"), regions=2)
    expected_scores = sorted(ROW_A["scores"], reverse=True)[:2]
    assert store.read_field("scores", ["a"])[0].tolist() == expected_scores
    with pytest.raises(InputError, match="image a: 4 regions, and no scores"):
        import_store("anderson", format_both_rows("anderson"), regions=3)


def test_boxes_are_scaled_to_a_resized_image_but_not_a_rotated_one(import_store, caplog):
    line = format_tsv_line("anderson", "a", ROW_A)
    store = import_store("anderson", line, {"a": (100, 20)})
    expected_boxes = ROW_A["boxes"] * [2, 0.5, 2, 0.5]
    np.testing.assert_array_equal(store.read_field("boxes", ["a"])[0, :4], expected_boxes)
    assert "boxes were scaled: 1, such as a" in caplog.text
    with pytest.raises(InputError, match="image rotated by 90 degrees"):
        import_store("anderson", line, {"a": (40, 50)})


def format_row_b(image_name="b", image_size=(50, 40), **overrides):
    return format_tsv_line("lxmert", image_name, ROW_B | overrides, image_size)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "image b: no features.*like a"),
        (format_row_b()[:60], "line 2: . fields, not 10"),
        (format_row_b()[:-6], "its features are not base64"),
        (format_row_b()[:-17], "have dimension 5, but other rows have 6"),
        (format_row_b(image_size=(0, 40)), "width is not a positive"),
        (format_row_b(image_size=(10, 40)), "do not fit an image of 10×40"),
        (format_row_b(boxes=ROW_B["boxes"] / 50), "fractions"),
        (format_row_b(boxes=ROW_B["boxes"][:, ::-1]), "not left, top"),
        (format_row_b(features=ROW_B["features"] * np.nan), "not all finite"),
        (format_row_b(labels=np.array([0, 1, 2])), "list has 2 names"),
        (format_row_b("x/b") + format_row_b("y/b"), "could be x/b or y/b"),
    ],
    ids=lambda value: value[:20],
)
def test_image_without_a_valid_row_is_rejected(import_store, line, message):
    with pytest.raises(InputError, match=message):
        import_store("lxmert", format_tsv_line("lxmert", "a", ROW_A) + line)


def test_all_invalid_rows_are_reported_together(import_store):
    with pytest.raises(InputError, match=r"2 errors:\n.*line 1.*\n.*line 2"):
        import_store("anderson", "a\t50\t40\nb\t50\n")


def test_file_in_another_format_is_rejected(import_store, monkeypatch):
    with pytest.raises(InputError, match="fields of `layout: lxmert`"):
        import_store("anderson", format_tsv_line("lxmert", "a", ROW_A))
    with pytest.raises(InputError, match="If it is an archive"):
        import_store("anderson", "PK\3\4\0\0")
    line = format_tsv_line("anderson", "a", ROW_A)
    with pytest.raises(InputError, match="contains no row of tab-separated fields"):
        import_store("anderson", line.replace("\t", ","))
    monkeypatch.setattr(tsv, "MAX_ROW_BYTES", 50)
    with pytest.raises(InputError, match="too long for one image"):
        import_store("anderson", line)


@pytest.fixture
def box_directory(tmp_path):
    directory = tmp_path / "box"
    directory.mkdir()
    np.save(directory / "a.npy", ROW_A["boxes"])
    return directory


@pytest.fixture
def npz_directory(tmp_path):
    """Return a directory in which `b` has inline boxes, and `a` requires `box_directory`."""
    directory = tmp_path / "att"
    directory.mkdir()
    np.savez_compressed(directory / "a.npz", feat=ROW_A["features"])
    np.savez(
        directory / "b.jpg.npz", x=ROW_B["features"], boxes=ROW_B["boxes"], text=np.array([{}])
    )
    (directory / "._a.npz").write_text("macOS resource fork")
    return directory


def test_npz_boxes_may_be_inline_or_in_a_separate_file(import_store, npz_directory, box_directory):
    store = import_store("npz", npz_directory, boxes=box_directory)
    assert_row_equal(store, "a", ROW_A)
    assert_row_equal(store, "b", ROW_B)
    with pytest.raises(InputError, match=r"a\.npz: it contains no boxes, unlike"):
        import_store("npz", npz_directory)


@pytest.mark.parametrize(
    ("corrupt_file", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:99]), "cannot be read"),
        (lambda path: np.savez(path, feat=np.array([{}])), "allow_pickle=False"),
        (lambda path: np.savez(path, other=ROW_A["features"]), "neither `feat` nor `x`"),
        (lambda path: np.savez(path, feat=ROW_A["features"].T), r"shape \(6, 4\) do not match"),
    ],
)
def test_invalid_npz_file_is_rejected(
    import_store, npz_directory, box_directory, corrupt_file, message
):
    corrupt_file(npz_directory / "a.npz")
    with pytest.raises(InputError, match=rf"image a: .*a\.npz: .*{message}"):
        import_store("npz", npz_directory, boxes=box_directory)


@pytest.mark.parametrize("layout", ["anderson", "lxmert"])
def test_tsv_rows_are_imported_without_images(import_store, layout):
    store = import_store(layout, format_both_rows(layout), has_images=False)
    assert_row_equal(store, "b", ROW_B, has_labels=layout == "lxmert")
    assert store.read_field("size", ["b"]).tolist() == [[50, 40]]


def test_box_extent_replaces_unknown_image_size(import_store, tmp_path):
    for name in "ab":
        np.savez(tmp_path / f"{name}.npz", x=np.ones((2, 3)), bbox=[[0, 0, 70.5, 9], [5, 5, 8, 30]])
    store = import_store("npz", tmp_path, has_images=False)
    assert store.read_field("size", ["a"]).tolist() == [[71, 30]]


@pytest.mark.parametrize("has_images", [True, False])
def test_npz_files_are_imported_without_boxes(import_store, tmp_path, has_images):
    np.savez(tmp_path / "a.npz", feat=ROW_A["features"])
    np.savez(tmp_path / "b.npz", feat=ROW_B["features"])
    store = import_store("npz", tmp_path, has_images=has_images)
    assert_row_equal(store, "b", {"features": ROW_B["features"], "boxes": np.zeros((3, 4))})
