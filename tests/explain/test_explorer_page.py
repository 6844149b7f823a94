"""The explorer in headless Chromium, on synthetic explanations."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tests.explain.explorer_page import (
    get_outline_box,
    get_panel,
    open_page,
    sample_quadrant_colors,
    select_radio,
)
from tests.explain.samples import MARKUP_STRINGS, compute_expected_colors, create_result
from xicpipe.study.result import save


@pytest.fixture
def open_explorer(browser, tmp_path):
    def save_and_open(*results, **options):
        save(results, tmp_path / "page.html")
        return open_page(browser, tmp_path / "page.html", **options)

    return save_and_open


def assert_heatmap(page, method, normalized_relevance):
    expected = compute_expected_colors(normalized_relevance)
    np.testing.assert_allclose(sample_quadrant_colors(page, method), expected, atol=8)


def list_top_regions(page, method):
    return get_panel(page, method).locator(".top-regions li").all_text_contents()


@pytest.mark.parametrize("width", [1200, 340])
def test_selecting_a_word_shows_its_heatmaps(open_explorer, width):
    with open_explorer(create_result(), width=width) as page:
        select_radio(page, "cat")
        assert_heatmap(page, "lrp", [0, 1 / 8, 1, 0])
        assert_heatmap(page, "occlusion", [1, 0, 0, 0])
        assert get_outline_box(page, "lrp") == pytest.approx([0, 0.5, 0.5, 1], abs=0.01)
        negative_box = get_outline_box(page, "lrp", "negative")
        assert negative_box == pytest.approx([0.5, 0.5, 1, 1], abs=0.01)
        assert list_top_regions(page, "lrp") == ["1cat+8", "2hot dog+1", "−region 3−6"]
        page.get_by_text("Every region’s relevance").click()
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_two_word_term_is_summed_and_preselected(open_explorer):
    with open_explorer(create_result()) as page:
        assert page.locator("#words span").all_text_contents() == ["a", "hot dog", "near", "cat"]
        assert_heatmap(page, "lrp", [1 / 4, 1, 0, 2.5 / 4])
        source_values = page.locator(".sources data")
        assert source_values.all_text_contents() == ["+7.5", "+48", "+50", "+31"]
        select_radio(page, "cat")
        assert source_values.all_text_contents() == ["+3", "+49", "+50", "+103", "+53"]


def test_nonpositive_relevance_is_not_highlighted(open_explorer):
    with open_explorer(create_result()) as page:
        select_radio(page, "a")
        assert_heatmap(page, "lrp", [0, 0, 0, 0])
        assert "All regions have equal relevance" in get_panel(page, "lrp").inner_text()
        select_radio(page, "near")
        assert_heatmap(page, "lrp", [0, 0, 0, 0])
        assert get_panel(page, "lrp").locator(".box").all_text_contents() == ["−"]


def test_keyboard_reaches_images_words_and_methods(open_explorer):
    with open_explorer(replace(create_result(words=[]), name="blank"), create_result()) as page:
        assert "caption is empty" in page.inner_text("#prompt")
        for key in ["Tab", "ArrowRight", "Tab", "ArrowRight", "ArrowRight"]:
            page.keyboard.press(key)
        assert page.inner_text("#name") == "id"
        assert page.text_content("#status") == "By lrp, cat supports cat most."
        assert_heatmap(page, "lrp", [0, 1 / 8, 1, 0])
        for key in ["Tab", "Enter", "Tab", "Space"]:
            page.keyboard.press(key)
        assert page.locator("figcaption").all_text_contents() == ["occlusion"]


def test_regions_are_shown_without_image_or_labels(open_explorer):
    result = replace(create_result(class_names=[], labels=[-1] * 4), image=None)
    with open_explorer(result) as page:
        select_radio(page, "cat")
        assert sample_quadrant_colors(page, "occlusion")[:, 0].tolist() == [255, 102, 102, 102]
        assert list_top_regions(page, "occlusion") == ["1region 0+5"]


def test_markup_in_text_is_escaped(open_explorer):
    text = " ".join(MARKUP_STRINGS)
    sweep_row = {"scale": "absolute", "seed": 1, "component": text, "sigma": 1}
    result = replace(
        create_result(words=MARKUP_STRINGS, class_names=MARKUP_STRINGS[:3]),
        name=text,
        note=text,
        references=[text],
        provenance_label=text,
        sweep_captions=pd.DataFrame([sweep_row | {"caption": f"x {text}"}]),
    )
    with open_explorer(result, result) as page:
        assert page.locator("#words span").all_text_contents() == MARKUP_STRINGS
        for selector in ["#name", "#note", "#references li", "footer"]:
            assert page.text_content(selector) == text
        assert page.text_content("#components dd") == f"x {text}"
        assert page.locator("#components mark").all_text_contents() == ["x"]
        select_radio(page, MARKUP_STRINGS[4])
        assert get_panel(page, "lrp").locator("bdi").first.text_content() == MARKUP_STRINGS[2]


def test_show_opens_a_browser_outside_a_notebook(browser, monkeypatch, tmp_path):
    opened_urls = []
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr("webbrowser.open", opened_urls.append)
    create_result().show()
    (page_path,) = tmp_path.glob("*.html")
    assert opened_urls == [page_path.as_uri()]
    with open_page(browser, page_path) as page:
        assert_heatmap(page, "occlusion", [0, 0, 0, 1])


def test_results_in_one_notebook_are_isolated(browser, tmp_path):
    markup_name = MARKUP_STRINGS[4] + MARKUP_STRINGS[0]
    results = [create_result(), replace(create_result(), name=markup_name)]
    cells = "".join(result._repr_html_() for result in results)
    (tmp_path / "notebook.html").write_text(f'<meta charset="utf-8">{cells}', encoding="utf-8")
    with open_page(browser, tmp_path / "notebook.html") as page:
        first_frame, second_frame = page.frames[1:]
        select_radio(second_frame, "cat")
        assert get_outline_box(first_frame, "lrp") == pytest.approx([0.5, 0, 1, 0.5], abs=0.01)
        assert get_outline_box(second_frame, "lrp") == pytest.approx([0, 0.5, 0.5, 1], abs=0.01)
        assert second_frame.text_content("#name") == markup_name
        second_frame.wait_for_function("Math.abs(innerHeight - document.body.offsetHeight) < 5")
