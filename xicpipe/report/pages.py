"""Render the report's index page and its provenance page."""

import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import isnan, nan
from typing import Any, NamedTuple

import pandas as pd
import yaml

from xicpipe.metrics.bootstrap import MIN_IMAGE_COUNT
from xicpipe.provenance.record import (
    Record,
    find_upstream_records,
    format_job_name,
    index_records_by_output,
)
from xicpipe.provenance.redaction import redact_absolute_paths
from xicpipe.report import labels
from xicpipe.report.caption_checks import CaptionerCheck
from xicpipe.report.charts import CHART_BUILDERS, MARKER_GLYPHS
from xicpipe.report.figures import render_subplot_svg
from xicpipe.report.findings.captions import (
    describe_caption_quality,
    describe_component_influence,
    describe_degenerate_captioner,
)
from xicpipe.report.findings.finding import Finding
from xicpipe.report.findings.methods import describe_faithfulness, select_primary_tests
from xicpipe.report.findings.styles import describe_error_trees, describe_style_quality
from xicpipe.report.papers import join_published_values
from xicpipe.report.settings import StudySummary
from xicpipe.report.tables import Panel, build_panels, build_scorecard
from xicpipe.report.templating import encode_image_url, render_template
from xicpipe.table_specs import FigureSpec, Section, TableSpec, get_table_spec, list_figures

AXIS_MARGIN_PERCENT = 2
CAPTIONER_SECTIONS = (
    Section.INFLUENCE,
    Section.ATTRIBUTION,
)  # These analyze the study's captioner.

type Tables = Mapping[str, pd.DataFrame]


class TableView(NamedTuple):
    """What the index page displays of one table."""

    spec: TableSpec
    panels: list[Panel]
    paper_note: str
    dense_caption_sources: list[str]


class FigureView(NamedTuple):
    """What the index page displays of one figure."""

    spec: FigureSpec
    images: list[tuple[str, str]]
    """The data URL and the alternative text of each image."""
    column_count: int
    legend: list[dict[str, Any]]


class JobView(NamedTuple):
    """What the provenance page displays of one record."""

    name: str
    hash: str
    settings_yaml: str


def render_index_page(
    summary: StudySummary,
    tables: Tables,
    figure_pngs: Mapping[str, bytes],
    tree_page_names: Mapping[str, str],
    explorer_page_name: str | None,
    provenance_label: str,
    captioner_checks: Sequence[CaptionerCheck] = (),
    warnings: Sequence[str] = (),
) -> str:
    """Return the HTML page that states the findings, followed by their figures and tables.

    `tables` and `figure_pngs` are keyed by name. `tree_page_names`, keyed by model, and
    `explorer_page_name` are the file names of pages in the same directory. No verdict rests on a
    captioner that is degenerate according to `captioner_checks`. `warnings` precede the findings.
    """
    degenerate_checks = [check for check in captioner_checks if check.defects]
    trusted_tables = _remove_degenerate_results(tables, degenerate_checks)
    table_views = [
        _build_table_view(name, _withhold_verdicts(table, trusted_tables.get(name)), summary)
        for name, table in tables.items()
    ]
    table_views.sort(key=lambda view: view.spec.page_position)
    figure_views = [
        _build_figure_view(spec, tables, figure_pngs[spec.name])
        for spec in list_figures()
        if spec.name in figure_pngs
    ]
    used_sections = {view.spec.section for view in table_views}
    used_sections |= {view.spec.section for view in figure_views}
    component_labels = labels.ADA_LSTM_COMPONENT_LABELS if summary.model == "ada_lstm" else {}
    findings = [
        *map(describe_degenerate_captioner, degenerate_checks),
        *_collect_findings(trusted_tables, component_labels),
    ]
    return render_template(
        "index.html.jinja",
        includes=("index.css", "index.js"),
        provenance_label=provenance_label,
        summary=summary,
        labels=labels,
        Section=Section,
        min_image_count=MIN_IMAGE_COUNT,
        sections=[section for section in Section if section in used_sections],
        findings=[(finding, _compute_axis_positions(finding)) for finding in findings],
        tables=table_views,
        figures=figure_views,
        scorecard=_build_optional_scorecard(trusted_tables),
        captioner_checks=captioner_checks,
        warnings=warnings,
        component_labels=component_labels,
        tree_page_names=tree_page_names,
        explorer_page_name=explorer_page_name,
    )


def _remove_degenerate_results(tables: Tables, checks: Sequence[CaptionerCheck]) -> Tables:
    """Return the rows of `tables` that rest on none of the degenerate captioners in `checks`."""
    is_captioner_degenerate = any(not check.is_stylish for check in checks)
    stylish_models = [check.model for check in checks if check.is_stylish]
    trusted_tables = {}
    for name, table in tables.items():
        section = get_table_spec(name).section
        if is_captioner_degenerate and section in CAPTIONER_SECTIONS:
            continue
        if "model" in table and table.model.isin(stylish_models).any():
            table = table[~table.model.isin(stylish_models)]
            if table.empty and section == Section.ERROR_TREES:
                continue
        trusted_tables[name] = table
    return trusted_tables


def _withhold_verdicts(table: pd.DataFrame, trusted_rows: pd.DataFrame | None) -> pd.DataFrame:
    """Return `table` without the p-values of the rows outside `trusted_rows`."""
    if "p_value" not in table or trusted_rows is table:
        return table
    return table.assign(p_value=nan if trusted_rows is None else trusted_rows.p_value)


def _collect_findings(tables: Tables, component_labels: Mapping[str, str]) -> Iterator[Finding]:
    """Yield, in page order, every finding whose source tables the study has."""
    if "influence" in tables and "influence_differences" in tables:
        yield from describe_component_influence(
            tables["influence"], tables["influence_differences"], component_labels
        )
    if "versus_random" in tables and "method_differences" in tables:
        yield from describe_faithfulness(tables["versus_random"], tables["method_differences"])
    if "caption_quality" in tables:
        yield from describe_caption_quality(tables["caption_quality"])
    if "style_quality" in tables and "style_differences" in tables:
        yield from describe_style_quality(tables["style_quality"], tables["style_differences"])
    if "versus_constant" in tables:
        yield from describe_error_trees(tables["versus_constant"])


def _compute_axis_positions(finding: Finding) -> dict[float, float]:
    """Map each plotted number to its position, in percent of an axis that includes zero."""
    estimates = list(finding.plotted_estimates)
    if finding.baseline:
        estimates.append(finding.baseline)
    values = [0.0]
    for estimate in estimates:
        numbers = (estimate.value, estimate.ci_low, estimate.ci_high)
        values += [number for number in numbers if not isnan(number)]
    minimum = min(values)
    value_range = (max(values) - minimum) or 1
    axis_length = 100 - 2 * AXIS_MARGIN_PERCENT
    return {
        value: round(AXIS_MARGIN_PERCENT + axis_length * (value - minimum) / value_range, 1)
        for value in values
    }


def _build_table_view(name: str, table: pd.DataFrame, summary: StudySummary) -> TableView:
    spec = get_table_spec(name)
    table, paper_note = join_published_values(name, table, summary)
    dense_caption_sources = sorted(set(table.get("dense_captions", ())))
    return TableView(spec, build_panels(table, spec), paper_note, dense_caption_sources)


def _build_optional_scorecard(tables: Tables) -> Panel | None:
    if "versus_random" not in tables:
        return None
    primary_tests = select_primary_tests(tables["versus_random"])
    return None if primary_tests.empty else build_scorecard(primary_tests)


def _build_figure_view(spec: FigureSpec, tables: Tables, png: bytes) -> FigureView:
    """Redraw a chart as one SVG image per subplot, to fit any screen. Other figures use `png`."""
    if spec.table is None:
        images = [(encode_image_url("png", png), spec.title)]
        return FigureView(spec, images, column_count=1, legend=[])
    chart = CHART_BUILDERS[spec.name](tables[spec.table])
    images = [
        (encode_image_url("svg+xml", render_subplot_svg(chart, subplot)), subplot.alt_text)
        for subplot in chart.subplots
    ]
    legend = [
        {"label": label, "style": style, "glyph": MARKER_GLYPHS.get(style.marker, "")}
        for label, style in zip(chart.legend_labels, chart.series_styles.values(), strict=True)
    ]
    return FigureView(spec, images, chart.column_count, legend)


def render_provenance_page(
    study_name: str,
    paths_by_anchor: Mapping[str, str],
    records: Iterable[Record],
    provenance_label: str,
) -> str:
    """Return the HTML page that lists the jobs upstream of each file in `paths_by_anchor`.

    The paths are relative to the study directory. The page contains only fields that a record's
    hash covers, and no times or machines, so it stays valid if a job reruns with the same result.
    """
    records_by_output = index_records_by_output(records)
    upstream_records = find_upstream_records(paths_by_anchor.values(), records_by_output)
    return render_template(
        "provenance.html.jinja",
        includes=("provenance.css",),
        provenance_label=provenance_label,
        study_name=study_name,
        files={
            anchor: _describe_file(path, records_by_output)
            for anchor, path in paths_by_anchor.items()
        },
        steps={
            step: _group_jobs_by_settings(step_records)
            for step, step_records in _group_records_by_step(upstream_records).items()
        },
    )


def _describe_file(path: str, records_by_output: Mapping[str, Record]) -> dict[str, Any]:
    records = find_upstream_records([path], records_by_output)  # The file's producer comes first.
    earlier_steps = _group_records_by_step(records[1:])
    input_names = {name for record in records for name in record.inputs}
    return {
        "path": path,
        "job": _build_job_view(records[0]) if records else None,
        "sha256": records[0].outputs[path] if records else None,
        "upstream_job_counts": {step: len(jobs) for step, jobs in earlier_steps.items()},
        "external_inputs": redact_absolute_paths(sorted(input_names - records_by_output.keys())),
        "audit_command": shlex.join(["xicpipe", "audit", path]),
    }


def _build_job_view(record: Record) -> JobView:
    return JobView(
        name=format_job_name(record.step, record.wildcards),
        hash=record.hash,
        settings_yaml=yaml.safe_dump(
            redact_absolute_paths(record.settings), allow_unicode=True, default_flow_style=None
        ),
    )


def _group_records_by_step(records: Iterable[Record]) -> dict[str, list[Record]]:
    records_by_step: dict[str, list[Record]] = {}
    for record in records:
        records_by_step.setdefault(record.step, []).append(record)
    return records_by_step


def _group_jobs_by_settings(records: Iterable[Record]) -> dict[str, list[JobView]]:
    jobs_by_settings: dict[str, list[JobView]] = {}
    for job in sorted(map(_build_job_view, records), key=lambda job: job.name):
        jobs_by_settings.setdefault(job.settings_yaml, []).append(job)
    return jobs_by_settings
