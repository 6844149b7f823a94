"""Dense captions: composed from regions, or imported from DenseCap."""

import json

import numpy as np
import pytest
import torch
from PIL import Image

from xicpipe.data.images import open_image
from xicpipe.data.scenes.generation import generate_scenes
from xicpipe.data.scenes.rendering import GLYPHS
from xicpipe.data.sources.scenes import read_object_annotations
from xicpipe.errors import InputError
from xicpipe.features.extraction import ImageRegions, extract_features
from xicpipe.features.geometry import Detections, append_grid_cells, create_grid_cells, to_box_scale
from xicpipe.features.regions import NO_LABEL
from xicpipe.features.store import FeatureStore
from xicpipe.style.dense_captions.colors import classify_area_color, classify_object_color
from xicpipe.style.dense_captions.compose import compose_dense_captions
from xicpipe.style.dense_captions.densecap import read_densecap

CLASS_NAMES = ["dog", "person", "Traffic Light,stoplight", "very old fire hydrant", *GLYPHS]
DOG, PERSON, TRAFFIC_LIGHT, HYDRANT = range(4)
GRASS_RGB = (70, 130, 50)
FUR_RGB = (130, 85, 45)


class StubDetector:
    """Returns the next list of (box, label, score) rows for each image."""

    class_names = CLASS_NAMES
    attribute_names = ()
    feature_dim = 1
    max_regions = 60

    def __init__(self, rows_per_image):
        self.rows_per_image = iter(rows_per_image)

    def detect_regions(self, images):
        batch_regions = []
        for _ in images:
            boxes, labels, scores = map(torch.tensor, zip(*next(self.rows_per_image), strict=True))
            batch_regions.append(ImageRegions(torch.zeros(len(boxes), 1), boxes, labels, scores))
        return batch_regions


@pytest.fixture
def compose_from_rows(tmp_path):
    """Return a function from one image's (box, label, score) rows to its dense captions."""

    def compose_captions(rows, image=None):
        image = image or Image.new("RGB", (120, 60), GRASS_RGB)
        image.save(tmp_path / "a.png")
        extract_features(StubDetector([rows]), {"a": tmp_path / "a.png"}, "", tmp_path / "a.h5")
        return compose_dense_captions(FeatureStore([tmp_path / "a.h5"]), "a", image)

    return compose_captions


def test_captions_of_scenes_match_the_annotations(tmp_path):
    scenes_directory = tmp_path / "scenes"
    generate_scenes(scenes_directory, {"train": 60, "val": 0, "test": 0}, seed=3)
    annotations = read_object_annotations(scenes_directory)
    background_rows = [((0, 0, 1, 1), NO_LABEL, 0.0)] * 2
    detector = StubDetector(
        [(annotation.box, CLASS_NAMES.index(annotation.name), 1.0) for annotation in objects[::-1]]
        + background_rows
        for objects in annotations.values()
    )
    image_paths = {image_id: scenes_directory / "pictures" / image_id for image_id in annotations}
    extract_features(detector, image_paths, "", tmp_path / "a.h5")
    store = FeatureStore([tmp_path / "a.h5"])
    size_words = ["large", "medium", "small", "small", "tiny"]
    for image_id, objects in annotations.items():
        captions = compose_dense_captions(store, image_id, open_image(image_paths[image_id]))
        expected_prefixes = [
            f"{size_word} {annotation.colour} {annotation.name} "
            for size_word, annotation in zip(size_words, objects, strict=False)
        ]
        expected_prefixes += ["white area", "another white area"][: 5 - len(expected_prefixes)]
        for caption, expected_prefix in zip(captions, expected_prefixes, strict=True):
            assert caption.startswith(expected_prefix)


def test_order_is_detections_then_background_then_redundant_cells(compose_from_rows):
    image = Image.new("RGB", (120, 60), GRASS_RGB)
    image.paste(FUR_RGB, (0, 0, 120, 30))
    detections = Detections(
        boxes=torch.tensor([[0.4, 0.8, 0.5, 1], [0, 0, 1, 0.5]]),
        labels=torch.tensor([TRAFFIC_LIGHT, DOG]),
        scores=torch.tensor([1.0, 1.0]),
    )
    boxes, labels, scores = append_grid_cells(detections, create_grid_cells([2]))
    boxes *= to_box_scale(image.size)
    rows = list(zip(boxes.tolist(), labels.tolist(), scores.tolist(), strict=True))
    assert compose_from_rows(rows, image) == [
        "huge brown dog top",
        "tiny green traffic light bottom",
        "green area bottom left",
        "green area bottom right",
        "large brown dog top left",
    ]


def test_high_scoring_detection_inside_another_is_not_redundant(compose_from_rows):
    adult = ((0, 0, 60, 60), PERSON, 0.99)
    child = ((0, 40, 15, 60), PERSON, 0.7)
    background = ((90, 0, 120, 20), NO_LABEL, 0.0)
    assert compose_from_rows([adult, child, background]) == [
        "huge person in green left",
        "small person in green bottom left",
        "green area top right",
    ]


def test_identical_regions_give_five_distinct_captions(compose_from_rows):
    captions = compose_from_rows([((0, 0, 9, 9), NO_LABEL, 0.0)] * 7)
    assert len(captions) == len(set(captions)) == 5


def test_long_class_name_truncates_the_location(compose_from_rows):
    captions = compose_from_rows([((0, 0, 9, 9), HYDRANT, 1.0)])
    assert captions == ["tiny green very old fire hydrant"]


def test_empty_box_at_the_image_edge_is_described(compose_from_rows):
    assert compose_from_rows([((120, 60, 120, 60), DOG, 1.0)]) == ["tiny green dog bottom right"]


def test_image_size_mismatch_is_rejected(store):
    with pytest.raises(InputError, match=r"image0 is 9×8 pixels, .* 8×8"):
        compose_dense_captions(store, "image0", Image.new("RGB", (9, 8)))


@pytest.mark.parametrize(
    ("rgb", "expected_name"),
    [
        (FUR_RGB, "brown"),
        ((205, 175, 130), "brown"),
        (GRASS_RGB, "green"),
        ((120, 125, 50), "green"),
        ((130, 180, 235), "blue"),
        ((125, 128, 135), "grey"),
        ((235, 240, 250), "white"),
        ((25, 20, 35), "black"),
    ],
)
def test_natural_colors_are_classified(rgb, expected_name):
    pixels = np.full((4, 4, 3), rgb, np.uint8)
    assert classify_area_color(pixels, np.array([0, 0, 4, 4])) == expected_name


def test_thin_object_color_ignores_the_background():
    pixels = np.full((60, 60, 3), GRASS_RGB, np.uint8)
    pixels[10:50, 26:34] = FUR_RGB
    box = np.array([10, 10, 50, 50])
    assert classify_object_color(pixels, box) == "brown"
    assert classify_area_color(pixels, box) == "green"


def create_result(image_name, captions=("a dog",), scores=(1,)):
    return {"img_name": image_name, "captions": captions, "scores": scores}


@pytest.fixture
def import_results(tmp_path):
    """Return a function that writes DenseCap results to a file, and reads them back."""

    def write_and_read(results, image_ids):
        (tmp_path / "results.json").write_text(json.dumps({"results": results}))
        return read_densecap(tmp_path / "results.json", image_ids)

    return write_and_read


def test_densecap_top_five_are_imported_without_unknown_tokens(import_results):
    captions = ["six", "a <UNK> two", "<UNK>", "five", "one", "three", "four <UNK>"]
    scores = [-9, 2.5, 9, -2, 3, 0, -0.5]
    results = [create_result("a.jpg", captions, scores), create_result("b.jpg", [], [])]
    expected = {"a.jpg": ["one", "a two", "three", "four", "five"]}
    assert import_results(results, ["a.jpg"]) == expected


def test_densecap_names_match_without_directories_and_suffixes(import_results):
    names = {"a.jpg": "in/a.jpg", "b": "b.png", "84002": "COCO_val2014_000000084002.jpg"}
    results = [create_result(name, [name]) for name in names.values()]
    expected = {image_id: [name] for image_id, name in names.items()}
    assert import_results(results, list(names)) == expected


@pytest.mark.parametrize(
    ("results", "image_ids", "message"),
    [
        ([create_result("b.jpg")], ["a.jpg"], "image a.jpg: no result"),
        (
            [create_result("x/a.jpg"), create_result("y/a.jpg")],
            ["a.jpg"],
            "could be x/a.jpg or y/a.jpg",
        ),
        ([create_result("a.jpg")], ["x/a.jpg", "y/a.jpg"], "could be x/a.jpg or y/a.jpg"),
        ([create_result("a.jpg")] * 2, ["a"], "2 results"),
        ([create_result("a.jpg", ["<UNK>"])], ["a"], "no caption has a word other than <UNK>"),
        ([create_result("a.jpg", scores=[1, 2])], ["a"], "1 captions but 2 scores"),
        ([create_result("a.jpg", scores=[float("nan")])], ["a"], "not a list of numbers"),
        ([create_result("a.jpg", scores=["1"])], ["a"], "not a list of numbers"),
        ([create_result("a.jpg", "x")], ["a"], "not a list of strings"),
        ([{}], ["a"], "result 1: `img_name`"),
        ({}, ["a"], "no list of `results`"),
    ],
)
def test_invalid_densecap_file_is_rejected(import_results, results, image_ids, message):
    with pytest.raises(InputError, match=rf"results\.json.*{message}"):
        import_results(results, image_ids)


def test_truncated_densecap_file_is_rejected(tmp_path):
    (tmp_path / "results.json").write_text('{"results":\n[{')
    with pytest.raises(InputError, match="line 2, column 3: not valid JSON"):
        read_densecap(tmp_path / "results.json", ["a"])
