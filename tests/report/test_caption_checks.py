"""Degenerate captioners: their detection, and the findings that the report then withholds."""

import re
from random import Random

import pandas as pd
import pytest

from tests.report.synthetic_tables import FLICKR_SUMMARY, build_study_tables
from xicpipe.data.annotations import ObjectAnnotation
from xicpipe.data.scenes.grammar import generate_factual_captions, generate_styled_captions
from xicpipe.report.caption_checks import check_captioner
from xicpipe.report.pages import render_index_page

COLUMNS = ["image_id", "style", "caption"]


def create_scenes(image_count):
    """Return the objects of each image, and its factual and styled references."""
    rng = Random(0)
    objects_by_image = {}
    rows = []
    for image_id in map(str, range(image_count)):
        names = rng.sample(["star", "moon", "cup", "flag", "ring", "heart"], 3)
        objects = [ObjectAnnotation(name, rng.choice(["red", "blue"]), (0,) * 4) for name in names]
        objects_by_image[image_id] = objects
        texts_by_style = generate_styled_captions(objects, "pink")
        texts_by_style["factual"] = generate_factual_captions(objects, rng)
        rows += [
            (image_id, style, text) for style, texts in texts_by_style.items() for text in texts
        ]
    return objects_by_image, pd.DataFrame(rows, columns=COLUMNS)


def check_captions(texts, references):
    captions = pd.DataFrame({"image_id": references.image_id.unique(), "caption": texts})
    return check_captioner("ada_lstm", captions, references, "ptb")


@pytest.mark.parametrize("image_count", [1, 2, 3, 10, 200])
def test_correct_captions_in_one_template_are_not_degenerate(image_count):
    objects_by_image, references = create_scenes(image_count)
    texts = [
        " and ".join(f"a {target.colour} {target.name}" for target in objects)
        for objects in objects_by_image.values()
    ]
    assert check_captions(texts, references).defects == []
    stylish_captions = references.drop_duplicates(COLUMNS[:2], keep="last")
    assert check_captioner("3m", stylish_captions, references, "ptb").defects == []


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["a a a on on", "a a on on a", "a red red a a", "a star"], "30 of 40 test captions are"),
        (["a cup a cup a cup", "with a moon with a moon with a"], "repeat themselves"),
        (["", "", "", "a red star"], "30 of 40 test captions are empty"),
        (["a red star and a blue moon on a pale background"], "the same for different images"),
        (["a on the", "the a", "on a", "a"], "use 3 distinct words"),
    ],
)
def test_degenerate_captions_are_detected(texts, expected):
    _, references = create_scenes(40)
    assert expected in " ".join(check_captions(texts * (40 // len(texts)), references).defects)


def test_random_words_are_degenerate_and_repetitive_data_is_not():
    rng = Random(0)
    vocabulary = [f"word{index}" for index in range(400)]
    texts = [" ".join(rng.sample(vocabulary, 10)) for _ in range(200)]
    references = pd.DataFrame({"image_id": range(100), "style": "factual", "caption": texts[:100]})
    assert "word pairs" in check_captions(texts[100:], references).defects[0]
    assert check_captions(texts[:100], references).defects == []
    repetitive_references = references.assign(caption=["no defect"] * 80 + ["a crack"] * 20)
    assert check_captions(list(repetitive_references.caption), repetitive_references).defects == []


def create_collapsed_check(model):
    """Return the check of a stylish captioner that ignores the image."""
    _, references = create_scenes(10)
    captions = references.drop_duplicates(COLUMNS[:2])
    captions = captions.assign(caption=captions.groupby("style").caption.transform("first"))
    return check_captioner(model, captions, references, "ptb")


def render_page(*checks):
    """Return the page and its questions."""
    html = render_index_page(FLICKR_SUMMARY, build_study_tables(), {}, {}, None, "record", checks)
    return html, re.findall(r'class="question">(.*?)</p>', html)


def test_degenerate_captioner_comes_first_and_its_findings_are_withheld():
    _, references = create_scenes(40)
    html, questions = render_page(check_captions(["a a a on on"] * 40, references))
    assert questions[:2] == ["Does the captioner work?", "How good are the captions?"]
    assert "Does 3M beat its ablations?" in questions
    assert html.count("<td>a a a on on") == 4
    assert "most harm" not in html
    explanations_section = html[html.index('id="explanations"') : html.index('id="styles"')]
    assert 'class="better"' not in explanations_section
    assert 'id="table-versus_random"' in explanations_section


def test_degenerate_stylish_captioner_is_omitted_only_from_its_findings():
    check = create_collapsed_check("3m")
    assert check.defects == ["90 of 90 test captions are the same for different images"]
    assert len({sample.style for sample in check.samples}) == 4
    html, questions = render_page(check)
    assert questions[0] == "Does the captioner work?"
    assert questions[-1] == "How good are the stylish captions?"
    assert "Which explanation is most faithful?" in questions
    assert 'class="better"' not in html[html.index('id="error-trees"') :]


def test_samples_are_escaped_and_do_not_change_the_findings():
    _, references = create_scenes(2)
    html, questions = render_page(check_captions(["a <b>red</b> star", "a blue cup"], references))
    assert "<td>a &lt;b&gt;red&lt;/b&gt; star" in html
    assert questions == render_page()[1]
