"""Summarize a planned run: for each stage, the jobs that will run, their causes and their cost."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from xicpipe.report.labels import format_count
from xicpipe.workflow.staleness import Difference

MAX_CAUSES_SHOWN = 5  # for each stage
MAX_VALUE_LENGTH = 60


class PlannedJob(NamedTuple):
    """One job of the requested targets."""

    stage: str
    causes: Sequence[str]  # empty if the job is up to date
    seconds: float  # the estimated time on one core


def format_status(study_name: str, jobs: Sequence[PlannedJob], stages: Sequence[str]) -> list[str]:
    """Return the lines of the summary, with the stages in the order of `stages`."""
    pending_jobs = [job for job in jobs if job.causes]
    if not pending_jobs:
        return [f"Study {study_name} is up to date: {format_count(len(jobs), 'job')}."]
    lines = [f"Study {study_name}: {_format_workload(pending_jobs, len(jobs))}."]
    for stage in stages:
        stage_jobs = [job for job in jobs if job.stage == stage]
        if stage_jobs:
            lines += _format_stage(stage, stage_jobs)
    return lines


def describe_difference(
    difference: Difference, stage: str, settings: Mapping[str, Any], previous: Mapping[str, Any]
) -> str:
    """Describe a cause. A setting is named by its key in the config file, where that is certain.

    A record names a setting by the script's parameter, such as `options.lime.alpha`. `settings`
    and `previous` are the configs of this run and of the last one.
    """
    if difference.category != "setting":
        return difference.message
    recorded_parts = difference.name.split(".")
    previous_values = dict(_flatten_settings(previous))

    def rank_key(key: str) -> tuple[bool, int, bool]:
        has_same_change = key in previous_values and previous_values[key] == difference.recorded
        part_pairs = zip(reversed(key.split(".")), reversed(recorded_parts), strict=False)
        shared_suffix = list(takewhile(lambda pair: pair[0] == pair[1], part_pairs))
        return has_same_change, len(shared_suffix), key.startswith(stage)

    ranks = {
        key: rank_key(key)
        for key, value in _flatten_settings(settings)
        if value == difference.current
    }
    name = difference.name
    if ranks:
        best_rank = max(ranks.values())
        best_keys = [key for key, rank in ranks.items() if rank == best_rank]
        if len(best_keys) == 1 and any(best_rank[:2]):
            name = best_keys[0]
    return f"{name}: {_format_value(difference.recorded)} → {_format_value(difference.current)}"


def _format_stage(stage: str, jobs: Sequence[PlannedJob]) -> Iterator[str]:
    pending_jobs = [job for job in jobs if job.causes]
    if not pending_jobs:
        yield f"  {stage}: up to date"
        return
    yield f"  {stage}: {_format_workload(pending_jobs, len(jobs))}"
    job_counts = Counter(cause for job in pending_jobs for cause in job.causes)
    for cause, job_count in list(job_counts.items())[:MAX_CAUSES_SHOWN]:
        yield f"    {cause} ({format_count(job_count, 'job')})"
    if len(job_counts) > MAX_CAUSES_SHOWN:
        yield f"    and {format_count(len(job_counts) - MAX_CAUSES_SHOWN, 'other cause')}"


def _format_workload(pending_jobs: Sequence[PlannedJob], total_count: int) -> str:
    minutes = sum(job.seconds for job in pending_jobs) / 60
    cost = f"{minutes / 60:,.1f} core-hours" if minutes >= 120 else f"{minutes:.1f} core-minutes"
    return f"{len(pending_jobs):,} of {format_count(total_count, 'job')} to run, about {cost}"


def _format_value(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= MAX_VALUE_LENGTH else f"{text[: MAX_VALUE_LENGTH - 1]}…"


def _flatten_settings(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flatten_settings(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
