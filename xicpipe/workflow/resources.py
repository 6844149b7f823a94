"""The resources that a job requests from a cluster: its step's estimate, with a wide margin."""

from math import ceil
from typing import Any

from xicpipe.workflow.layout import StudyLayout
from xicpipe.workflow.step import ResourceEstimate, Step

TIME_MARGIN = 3
MIN_MINUTES = 10
MAX_MINUTES = 24 * 60  # A longer training resumes from its checkpoint in the next attempt.
GPU_SPEEDUP = 5


def build_resource_requests(layout: StudyLayout, step: Step) -> dict[str, Any]:
    """Return the rule's `resources`. Time and memory grow with each attempt."""

    def estimate_job(wildcards: Any) -> ResourceEstimate:
        return step.estimate_resources({"split": "test", **dict(wildcards.items())})

    uses_gpu = estimate_job({}).can_use_gpu and layout.settings.device == "cuda"

    def get_minutes(wildcards: Any, attempt: int) -> int:
        seconds = estimate_job(wildcards).seconds / (GPU_SPEEDUP if uses_gpu else 1)
        return min(MAX_MINUTES, attempt * (MIN_MINUTES + ceil(TIME_MARGIN * seconds / 60)))

    def get_memory_mb(wildcards: Any, attempt: int) -> int:
        return ceil((1 + attempt) / 2 * estimate_job(wildcards).memory_mb)

    requests: dict[str, Any] = {"runtime": get_minutes, "mem_mb": get_memory_mb}
    temporary_directory = layout.settings.folders.temporary
    if temporary_directory and not step.is_download:  # The login node may lack that disk.
        requests["tmpdir"] = str(temporary_directory.absolute())
    if uses_gpu:
        requests["gpu"] = 1
    return requests
