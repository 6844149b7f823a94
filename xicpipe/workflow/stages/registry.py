"""Collect the steps of all stages."""

from dataclasses import replace
from types import ModuleType

from xicpipe.workflow.layout import StudyLayout
from xicpipe.workflow.stages import (
    attribution,
    captioner,
    data,
    features,
    influence,
    report,
    scores,
    style,
)
from xicpipe.workflow.step import Step

REQUIRED_STAGES = (data, features, scores, captioner)
OPTIONAL_STAGES = {"influence": influence, "attribution": attribution, "style": style}
STAGE_NAMES = ("data", "features", "captioner", "scores", *OPTIONAL_STAGES, "report")


def create_steps(layout: StudyLayout) -> dict[str, Step]:
    """Return the steps of every stage by name. A target may need one that `stages` omits."""
    return _collect_steps(layout, [*REQUIRED_STAGES, *OPTIONAL_STAGES.values()])


def list_selected_steps(layout: StudyLayout) -> list[str]:
    """Return the names of the steps in the study's `stages`."""
    return list(_collect_steps(layout, _list_selected_stages(layout)))


def find_omitted_results(layout: StudyLayout) -> dict[str, str]:
    """Return the tables, methods and metrics that this study cannot have, each with the reason."""
    reasons: dict[str, str] = {}
    for stage in _list_selected_stages(layout):
        if hasattr(stage, "find_omitted_results"):
            reasons |= stage.find_omitted_results(layout)
    return reasons


def _collect_steps(layout: StudyLayout, stages: list[ModuleType]) -> dict[str, Step]:
    steps_by_stage = {stage: stage.iter_steps(layout) for stage in stages}
    steps_by_stage[report] = report.iter_steps(layout, find_omitted_results(layout))
    return {
        step.name: replace(step, stage=stage.__name__.rpartition(".")[2])
        for stage, steps in steps_by_stage.items()
        for step in steps
    }


def _list_selected_stages(layout: StudyLayout) -> list[ModuleType]:
    return [*REQUIRED_STAGES, *(OPTIONAL_STAGES[name] for name in layout.stages)]
