"""The HTML page of one model's error trees."""

import re

import pytest
from PIL import Image

from xicpipe.diagnosis.predictors import diagnose
from xicpipe.diagnosis.tree import DEFAULT_TREE_PATH
from xicpipe.errors import InputError
from xicpipe.report.error_trees import render
from xicpipe.storage.parquet import read_parquet, write_parquet

SCENE = {"dense_captions": ["a dog", "a cat"], "references": ["a dog on a beach"], "image_id": "1"}


@pytest.fixture
def render_page(build_cases, tmp_path):
    """Return a function that diagnoses and renders cases. `text` fills the free-text fields."""
    image_path = tmp_path / "image.png"
    Image.new("RGB", (900, 600), "teal").save(image_path)

    def render_cases(*cases, text="text", tree=None, examples=None):
        diagnosed, rules = diagnose(build_cases(*cases), tree=None, seed=0)
        write_parquet(diagnosed, tmp_path / "cases.parquet")
        diagnosed = read_parquet(tmp_path / "cases.parquet")
        image_paths = dict.fromkeys(["1", "2", text], image_path)
        return render(diagnosed, rules + text, tree, image_paths, text, text, text, examples)

    return render_cases


def strip_tags(html):
    return " ".join(re.sub(r"<[^>]+>", " ", html).split())


def test_page_counts_test_cases_and_shows_each_path(render_page):
    copied = SCENE | {"caption": "a cat", "other_captions": ["a dog"], "source": "dense"}
    html = render_page(copied, copied, SCENE | {"caption": "a beach"}, copied | {"split": "val"})
    text = strip_tags(html)
    assert "Causal ground truth: 3 test cases" in text
    assert "Current style all 3 → |S| &gt; 0? yes 2" in text
    assert "yes 0 → C no 2 → D no 1 → |G ∩ T| &gt; 0? yes 1 → E no 0 → F" in text
    assert "yes 2 → 1 no 0 → 2" in text
    assert "D 2 style, dense 0 dense, other" in text
    assert "tree 0.0% 100.0% constant 66.7% 66.7%" in text
    assert "style 0 0 0 0 dense 2 0 0 0 image 0 0 0 0 other 0 0 1 0" in text
    assert "reaches D-1 and predicts the style , or else the dense captions." in text
    assert "Replacing the dense captions improves the caption most." in text
    assert "path to D |S| &gt; 0? yes cat |S ∩ T| &gt; 0? no none" in text


def test_all_text_is_escaped(render_page):
    markup = '</style><script>"{{ 7*7 }}'
    text_columns = ["image_id", "style", "caption", "dense_replaced_caption"]
    list_columns = ["dense_captions", "references", "other_styles", "other_captions"]
    case = dict.fromkeys(text_columns, markup) | {column: [markup] for column in list_columns}
    html = render_page(case, text=markup)
    assert "<script" not in html
    assert html.count("&lt;/style&gt;&lt;script&gt;&#34;{{ 7*7 }}") >= 13


def test_each_image_is_embedded_once_and_nothing_is_fetched(render_page):
    cases = [SCENE, SCENE | {"style": "calm"}, SCENE | {"image_id": "2"}]
    html = render_page(*cases)
    assert re.findall(r'class="thumbnail thumbnail-(\d+)', html) == ["0", "0", "1"]
    assert re.findall(r'url\("(\w+):', html) == ["data", "data"]
    assert not re.search(r'src=|href="(?!#|data:|index.html)|@import', html)
    truncated_html = render_page(*cases, examples=2)
    assert truncated_html.count("data:image") == 1
    assert "the first 2 of 3" in strip_tags(truncated_html)


def test_source_without_injected_cases_is_reported(render_page):
    cases = [SCENE | {"truth": "planted", "source": source} for source in ("style", "image")]
    text = strip_tags(render_page(*cases))
    sources = re.findall(r"No test case has an injected fault in ([^,]+)", text)
    assert sources == ["the dense captions"]


def test_page_renders_without_cases(render_page):
    assert "Low-scoring test examples: 0" in render_page()


def test_missing_image_is_rejected(render_page):
    with pytest.raises(InputError, match="'3' has a low-scoring caption but no path"):
        render_page(SCENE | {"image_id": "3"})


def test_mismatched_tree_is_rejected(render_page, tmp_path):
    text = DEFAULT_TREE_PATH.read_text(encoding="utf-8").replace("shared > 0", "shared < 1")
    (tmp_path / "custom.yaml").write_text(text, encoding="utf-8")
    with pytest.raises(ValueError, match="another tree"):
        render_page(SCENE, tree=tmp_path / "custom.yaml")
