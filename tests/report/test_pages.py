"""The index page and the provenance page, in a browser."""

import re
import shlex
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest

from tests.report.synthetic_tables import FLICKR_SUMMARY, build_random_table, build_study_tables
from xicpipe.provenance.record import Record
from xicpipe.report.pages import render_index_page, render_provenance_page

MARKUP = """</td></select><img src=x onerror="document.title=1">'$(ls) {{ 7*7 }}"""
VIEWPORT_WIDTH = 380


@pytest.fixture
def open_page(browser, tmp_path):
    """Yield a function that opens HTML, and fail on any script error or external request."""
    page = browser.new_page(viewport={"width": VIEWPORT_WIDTH, "height": 700})
    path = tmp_path / "page.html"
    script_errors = []
    requested_urls = []
    page.on("pageerror", lambda error: script_errors.append(error))
    page.on("request", lambda request: requested_urls.append(request.url))

    def open_html(html):
        path.write_text(html, encoding="utf-8")
        page.goto(path.as_uri())
        return page

    yield open_html
    page.close()
    assert script_errors == []
    assert [url for url in requested_urls if not url.startswith(("data:", path.as_uri()))] == []


def render_index(tables, summary=FLICKR_SUMMARY, figure_names=(), explorer_page_name=None):
    figure_pngs = dict.fromkeys(figure_names, b"")
    return render_index_page(summary, tables, figure_pngs, {}, explorer_page_name, "record 123")


def test_index_starts_with_findings_and_fits_a_phone(open_page):
    html = render_index(
        build_study_tables(),
        figure_names=["faithfulness_curves"],
        explorer_page_name="explorer.html",
    )
    page = open_page(html)
    assert page.locator("h2").first.inner_text() == "Findings"
    assert page.locator(".finding").count() == 7
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 2
    assert page.evaluate("document.documentElement.scrollWidth") == VIEWPORT_WIDTH
    assert page.get_by_role("link", name="Explore image").get_attribute("href") == "explorer.html"
    fragments = page.locator("a[href^='#']").evaluate_all("links => links.map(link => link.hash)")
    for fragment in set(fragments) - {"#top"}:
        assert page.locator(fragment).count(), fragment


def test_table_opens_on_panel_with_paper_values_and_follows_selection(open_page):
    tables = build_study_tables()
    page = open_page(render_index(tables))
    section = page.locator("#table-feature_ablation")
    values = tables["feature_ablation"].set_index(["method", "k", "magnitude", "metric"]).value
    cell = section.locator("tr:visible", has_text="LRP").locator("td").nth(1)
    assert cell.inner_text().startswith(f"{values['lrp', 3, 'normal', 'missing']:.3f}")
    assert cell.locator(".paper").inner_text() == "paper 0.1445"
    section.locator("select").select_option(label="Drop frequency, min magnitude")
    assert cell.inner_text().startswith(f"{values['lrp', 3, 'min', 'drop_frequency']:.3f}")
    assert cell.locator(".paper").count() == 0
    assert not page.locator("#table-versus_random select").is_visible()
    page.locator("#scorecard a").click()
    page.locator("#table-versus_random select").wait_for()


def test_scorecard_respects_metric_direction(open_page):
    tables = build_study_tables(methods=["lrp"])  # Every difference is significantly positive.
    cells = open_page(render_index(tables)).locator("#scorecard tbody td")
    verdicts = cells.evaluate_all("cells => cells.map(cell => cell.className)")
    assert verdicts == ["worse", "better", "better", "better"]


def test_interval_plot_positions_are_proportional_to_values(open_page):
    quality = build_random_table(["CIDEr"], model=["3m", "2mt"]).assign(
        value=[0.25, 0.5], ci_low=[np.nan, 0.25], ci_high=[np.nan, 1], dense_captions="composed"
    )
    differences = build_study_tables()["style_differences"]
    page = open_page(render_index({"style_quality": quality, "style_differences": differences}))
    positions = page.locator(".track i").evaluate_all(
        "marks => marks.map(mark => mark.style.left + ' ' + mark.style.right)"
    )
    assert positions == ["26% 2%", "50% ", "26% "]


def test_user_text_is_escaped(open_page):
    summary = replace(FLICKR_SUMMARY, model=MARKUP, regions=MARKUP, omitted={MARKUP: MARKUP})
    tables = build_study_tables(components=[MARKUP, "b"], methods=[MARKUP], styles=[MARKUP])
    page = open_page(render_index(tables, summary))
    assert page.locator("img").count() == 0
    selectors = ["header", ".finding", "#omitted", "#scorecard", "#table-style_quality_by_style"]
    for selector in selectors:
        assert MARKUP in page.locator(selector).first.text_content()
    assert page.evaluate("document.documentElement.scrollWidth") == VIEWPORT_WIDTH


@pytest.mark.parametrize("table_name", build_study_tables())
def test_single_table_renders_when_full_empty_or_all_nan(table_name):
    table = build_study_tables(metrics=["BLEU-4", "CIDEr", "SPICE"])[table_name]
    html = render_index({table_name: table})
    assert html.count('id="table-') == 1
    assert "Explore" not in html

    assert "This table has no rows" in render_index({table_name: table[:0]})

    nan_table = table.assign(value=np.nan, ci_low=np.nan, ci_high=np.nan, n=0)
    nan_html = render_index({table_name: nan_table})
    assert "<td>–" in nan_html
    assert "nan" not in nan_html.lower().replace("provenance", "")


def test_withheld_intervals_leave_values_without_brackets_or_verdicts():
    tables = {
        name: table.assign(ci_low=np.nan, ci_high=np.nan, p_value=np.nan)
        for name, table in build_study_tables().items()
    }
    html = render_index(tables, figure_names=["feature_ablation", "error_trees"])
    assert html.count("<h3>No verdict") == 5
    assert not re.search(r'\bnan\b|<small>\[|class="(better|worse|range)"', html)


def test_table_without_specification_is_displayed():
    assert "<td>0.610" in render_index({"new": build_random_table(["size"], group=["a"])})


def make_record(step, inputs, output, seconds, **settings):
    """Return a record in which every field outside the hash that can vary depends on `seconds`."""
    return Record(
        step=step,
        wildcards={},
        settings=settings,
        code={},
        inputs=dict.fromkeys(inputs, "0"),
        outputs={output: "f00"},
        sources={},
        commit=str(seconds),
        versions={},
        device="cpu",
        threads=1,
        started=datetime.fromtimestamp(seconds, UTC),
        seconds=seconds,
        peak_memory_mb=seconds,
    )


def make_records(seconds=1):
    return [
        make_record("train", [MARKUP], "weights", seconds, style=MARKUP),
        make_record("other", ["weights"], "unused", seconds),
        make_record("sum", ["weights"], f"tables/{MARKUP}", seconds, resamples=123),
    ]


def render_provenance(records):
    return render_provenance_page("trial", {"table-a": f"tables/{MARKUP}"}, records, "record 123")


def test_provenance_shows_upstream_jobs_and_a_quoted_command(open_page):
    records = make_records()
    train_record, _, sum_record = records
    page = open_page(render_provenance(records))
    card = page.locator("#table-a")
    assert f"sum, record {sum_record.hash}" in card.inner_text()
    assert "resamples: 123" in card.inner_text()
    assert card.locator("a[href^='#step']").all_inner_texts() == ["train"]
    command = card.locator("pre").last.inner_text()
    assert shlex.split(command) == ["xicpipe", "audit", f"tables/{MARKUP}"]
    assert train_record.hash in page.locator("#step-train").inner_text()
    assert page.locator("img").count() == 0


def test_provenance_is_unchanged_by_a_rerun():
    assert render_provenance(make_records(seconds=1)) == render_provenance(make_records(seconds=99))
