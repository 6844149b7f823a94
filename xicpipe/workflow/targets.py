"""The tables, figures and other results that each stage of a study produces."""

from pathlib import Path

from xicpipe.storage import paths
from xicpipe.table_specs import list_figures, list_tables
from xicpipe.workflow.layout import StudyLayout
from xicpipe.workflow.stages import attribution


def list_study_stages(layout: StudyLayout) -> list[str]:
    """Return the stages of the target `all`. Only `style` does without the study's captioner."""
    stages: list[str] = list(layout.stages)
    return stages if stages == ["style"] else ["train", *stages]


def list_table_names(
    layout: StudyLayout, *, stage: str | None = None, rule: str | None = None
) -> list[str]:
    """Return the tables of a stage or rule that this study's settings allow."""
    omitted_names = attribution.find_omitted_results(layout)
    return [
        spec.name
        for spec in list_tables(stage=stage, rule=rule)
        if spec.name not in omitted_names
        and (spec.rule != "error_tree_tables" or layout.diagnosed_models)
    ]


def list_figure_names(layout: StudyLayout, stage: str) -> list[str]:
    """Return the figures of a stage that this study's settings allow."""
    table_names = list_table_names(layout, stage=stage)
    scales = layout.settings.influence.scales
    conditions = {
        "influence_absolute": "absolute" in scales,
        "influence_relative": "relative" in scales,
        "lrp_dimensions": "lrp" in layout.methods and layout.has_object_words,
    }
    return [
        spec.name
        for spec in list_figures(stage=stage)
        if conditions.get(spec.name, spec.table in table_names)
    ]


def list_error_tree_pages(layout: StudyLayout) -> list[str]:
    """Return the error-tree page of each diagnosed model, relative to the study."""
    return [paths.ERROR_TREE_PAGE.format(name=name) for name in layout.diagnosed_models]


def list_stage_results(layout: StudyLayout, stage: str) -> list[Path]:
    """Return the files that the target `stage` requests."""
    names = [
        paths.get_table_path(name, suffix)
        for name in list_table_names(layout, stage=stage)
        for suffix in ("parquet", "csv", "tex")
    ]
    names += [
        paths.get_figure_path(name, suffix)
        for name in list_figure_names(layout, stage)
        for suffix in ("png", "pdf")
    ]
    if stage == "attribution":
        names += [
            paths.RELEVANCE.format(method=method, shard=shard)
            for method in layout.methods
            for shard in layout.list_shards("test")
        ]
    elif stage == "style":
        names += list_error_tree_pages(layout)
    return [layout.study_directory / name for name in names]
