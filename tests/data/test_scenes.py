"""The synthetic scenes dataset: its images, ground truth and captions."""

import json
import re
import subprocess
import sys
from collections import Counter, defaultdict
from itertools import combinations, pairwise

import numpy as np
import pytest
from PIL import Image

from xicpipe.data.dataset import FACTUAL
from xicpipe.data.scenes.generation import generate_scenes
from xicpipe.data.scenes.index import IMAGE_DIRECTORY
from xicpipe.data.scenes.rendering import COLORS, GLYPHS, TINTS, render_glyph_mask
from xicpipe.data.sources.scenes import read_dataset, read_object_annotations
from xicpipe.errors import InputError

SPLIT_SIZES = {"train": 100, "val": 10, "test": 5}
SMALL_SPLIT_SIZES = {"train": 2, "val": 2, "test": 2}
# The NLTK stop words that occur in the captions.
STOP_WORD_PATTERN = re.compile(
    "a|an|and|can|does|how|i|in|is|my|of|off|on|over|"
    "the|there|this|through|to|under|we|what|why|with"
)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "scenes"
    generate_scenes(path, SPLIT_SIZES, seed=1)
    return path


def read_records(directory):
    objects = read_object_annotations(directory)
    return {
        (
            example.image_id,
            example.caption,
            (directory / example.file).read_bytes(),
            tuple(objects[example.image_id]),
        )
        for example in read_dataset(directory).examples
    }


def read_image_bytes(directory):
    return {path.read_bytes() for path in directory.rglob("*.png")}


def split_caption(example):
    return re.findall("[a-z]+", example.caption.lower())


def test_each_image_has_five_factual_captions_and_two_per_style(directory):
    dataset = read_dataset(directory)
    styles = {example.style for example in dataset.examples}
    assert len(styles - {FACTUAL}) == 8
    assert Counter((example.split, example.style) for example in set(dataset.examples)) == {
        (split, style): (5 if style == FACTUAL else 2) * size
        for split, size in SPLIT_SIZES.items()
        for style in styles
    }
    assert len(read_image_bytes(directory)) == sum(SPLIT_SIZES.values())
    assert [(directory / file).is_file() for file in dataset.annotation_files] == [True]


def test_larger_split_only_adds_images(directory, tmp_path):
    generate_scenes(tmp_path, SMALL_SPLIT_SIZES, seed=1)
    common_records = read_records(tmp_path) & read_records(directory)
    assert len(common_records) == (5 + 8 * 2) * sum(SMALL_SPLIT_SIZES.values())


def test_different_seed_generates_different_images(directory, tmp_path):
    generate_scenes(tmp_path, SMALL_SPLIT_SIZES, seed=2)
    assert not read_image_bytes(tmp_path) & read_image_bytes(directory)


def test_objects_differ_in_class_and_size_and_do_not_overlap(directory):
    scenes = read_object_annotations(directory).values()
    assert {len(objects) for objects in scenes} == {3, 4, 5, 6}
    for objects in scenes:
        areas = [(right - left) * (bottom - top) for *_, (left, top, right, bottom) in objects]
        assert all(larger > smaller for larger, smaller in pairwise(areas))
        assert all(larger > 1.2 * smaller for larger, smaller in pairwise(areas[:4]))
        for (name, _, box), (other_name, _, other) in combinations(objects, 2):
            assert name != other_name
            assert box[2] < other[0] or other[2] < box[0] or box[3] < other[1] or other[3] < box[1]


def test_boxes_and_colors_match_rendered_pixels(directory):
    for image_id, objects in read_object_annotations(directory).items():
        pixels = np.array(Image.open(directory / IMAGE_DIRECTORY / image_id)).astype(int)
        assert pixels.shape == (128, 128, 3)
        foreground = np.abs(pixels - pixels[0, 0]).sum(-1)
        for _, color, (left, top, right, bottom) in objects:
            crop = foreground[top:bottom, left:right]
            assert all(edge.any() for edge in (crop[0], crop[-1], crop.T[0], crop.T[-1]))
            strongest_pixel = pixels[top:bottom, left:right].reshape(-1, 3)[crop.argmax()]
            distances = {
                name: np.linalg.norm(strongest_pixel - rgb) for name, rgb in COLORS.items()
            }
            assert min(distances, key=distances.get) == color
            crop[:] = 0
        assert not foreground.any()


def test_factual_captions_mention_largest_objects_in_any_order(directory):
    objects = read_object_annotations(directory)
    orders = set()
    for example in read_dataset(directory).examples:
        if example.style != FACTUAL:
            continue
        expected_phrases = [
            (annotation.colour, annotation.name) for annotation in objects[example.image_id]
        ]
        words = split_caption(example)
        order = tuple(expected_phrases.index(pair) for pair in pairwise(words) if pair[1] in GLYPHS)
        assert sorted(order) in ([0, 1], [0, 1, 2])
        assert order[0] == 0 or not {"big", "large"} & set(words)
        assert not re.search(r"\ba [aeiou]|\ban [^aeiou]", " ".join(words))
        orders.add(order)
    assert len(orders) == 2 + 6


def test_styled_captions_mention_two_largest_objects_in_order_and_tint(directory):
    objects = read_object_annotations(directory)
    tints = set()
    for example in read_dataset(directory).examples:
        if example.style == FACTUAL:
            continue
        words = split_caption(example)
        expected_phrases = [
            (annotation.colour, annotation.name) for annotation in objects[example.image_id][:2]
        ]
        assert [pair for pair in pairwise(words) if pair[1] in GLYPHS] == expected_phrases
        background = np.array(Image.open(directory / example.file).getpixel((0, 0)))
        [tint] = [tint for tint in TINTS if np.abs(background - TINTS[tint]).max() < 10]
        assert [word for word in words if word in TINTS] == [tint]
        assert len(words) <= 13
        assert not re.search(r"\ba [aeiou]|\ban [^aeiou]", " ".join(words))
        tints.add(tint)
    assert len(tints) == 4


def test_every_other_content_word_belongs_to_one_style(directory):
    styles = defaultdict(set)
    for example in read_dataset(directory).examples:
        content_words = {
            word for word in split_caption(example) if not STOP_WORD_PATTERN.fullmatch(word)
        }
        style_words = content_words - {*GLYPHS, *COLORS, *TINTS}
        assert example.style == FACTUAL or len(style_words) in (2, 3)
        for word in style_words:
            styles[word].add(example.style)
    assert {len(word_styles) for word_styles in styles.values()} == {1}


def test_font_has_every_glyph(monkeypatch):
    monkeypatch.setitem(GLYPHS, "missing", "\N{CJK UNIFIED IDEOGRAPH-4E00}")
    assert len({render_glyph_mask(name).tobytes() for name in GLYPHS}) == len(GLYPHS)


def test_nonempty_output_directory_is_rejected(directory):
    with pytest.raises(InputError, match="already contains data"):
        generate_scenes(directory, SMALL_SPLIT_SIZES, seed=2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps({"format": 99}), "format 99"),
        ('{"format": 1, "sce', "corrupt"),
        ("[]", "corrupt"),
    ],
)
def test_invalid_index_is_rejected(tmp_path, text, message):
    (tmp_path / "scenes.json").write_text(text)
    with pytest.raises(InputError, match=message):
        read_dataset(tmp_path)


def test_import_loads_no_heavy_modules(pytestconfig):
    code = "import sys, xicpipe.data.sources.scenes; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], cwd=pytestconfig.rootpath)
    assert not {b"torch", b"matplotlib", b"numpy", b"PIL"} & set(modules.split())
