"""Explanations saved as PNG and PDF."""

from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from PIL import Image

from tests.explain.samples import MARKUP_STRINGS, compute_expected_colors, create_result
from xicpipe.errors import InputError
from xicpipe.study.result import save


@pytest.fixture
def saved_figures(monkeypatch):
    figures = []
    original_savefig = Figure.savefig

    def record_figure(figure, *args, **kwargs):
        figures.append(figure)
        original_savefig(figure, *args, **kwargs)

    monkeypatch.setattr(Figure, "savefig", record_figure)
    return figures


def test_heatmap_and_outlines_follow_relevance(tmp_path, saved_figures):
    create_result().save(tmp_path / "cat.png", words=["cat"])
    _, lrp_axes, _ = saved_figures[0].axes
    pixels = lrp_axes.images[0].get_array()
    colors = [pixels[y, x] for y in (100, 300) for x in (200, 600)]
    np.testing.assert_allclose(colors, compute_expected_colors([0, 1 / 8, 1, 0]), atol=1)
    outlines = {(box.get_xy(), box.get_linestyle()) for box in lrp_axes.patches}
    assert outlines == {((0, 0.5), "-"), ((0.5, 0), "-"), ((0.5, 0.5), "--")}
    assert lrp_axes.get_ylim() == (1, 0)
    with Image.open(tmp_path / "cat.png") as image:
        assert image.width > 2 * image.height


def test_default_words_are_object_words_or_all_words(tmp_path, saved_figures):
    results = [create_result(), create_result(words=list("vwxyz")), create_result(words=[])]
    save(results, tmp_path / "all.pdf")
    assert len(saved_figures[0].axes) == (1 + 2 * 2) + (1 + 5 * 2) + 1
    assert (tmp_path / "all.pdf").read_bytes().startswith(b"%PDF")


def test_repeated_word_is_labeled_with_its_position(tmp_path, saved_figures):
    result = create_result(words=["a", "dog", "and", "a", "cat"])
    result.save(tmp_path / "repeated.png", words=["a", "and"])
    texts = {text.get_text() for text in saved_figures[0].findobj(Text)}
    assert {"(word 1) lrp", "lrp", "(word 4) lrp"} <= texts


def test_text_is_not_parsed_as_mathtext(tmp_path, saved_figures):
    math_words = [r"$\nosuch$", "$x^2$"]
    words = [*MARKUP_STRINGS[:3], *math_words]
    result = create_result(words, class_names=words[2:])
    result = replace(result, name=math_words[0], provenance_label=math_words[0])
    result.save(tmp_path / "text.png", words=math_words)
    texts = [text for text in saved_figures[0].findobj(Text) if "$" in text.get_text()]
    assert set(math_words) <= {text.get_text() for text in texts}
    assert not any(text.get_parse_math() for text in texts)


@pytest.mark.parametrize(
    ("file_name", "words", "result_count", "message"),
    [
        ("out.jpg", [], 1, "ends in .html, .png or .pdf"),
        ("figure/out.png", [], 1, "Did you mean `.*figures`"),
        ("out.png", ["cats"], 1, "No caption contains the word `cats`. Did you mean `cat`?"),
        ("out.html", ["cat"], 1, "will show every word"),
        ("out.png", [], 31, "would have 155"),
    ],
)
def test_failed_save_leaves_existing_file_intact(tmp_path, file_name, words, result_count, message):
    (tmp_path / "figures").mkdir()
    (tmp_path / "out.png").write_text("existing")
    with pytest.raises(InputError, match=message):
        save([create_result()] * result_count, tmp_path / file_name, words)
    assert (tmp_path / "out.png").read_text() == "existing"
    assert not list(tmp_path.glob(".*"))
