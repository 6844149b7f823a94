"""Stop a run in which an upgrade of xicpipe would replace shards or trained weights."""

from collections.abc import Collection, Mapping
from pathlib import Path

from xicpipe.errors import InputError
from xicpipe.provenance.record import Record, find_upstream_records, format_job_name
from xicpipe.storage import paths
from xicpipe.workflow.staleness import Difference, StalenessChecker
from xicpipe.workflow.step import Step

PROTECTED_SUFFIXES = (".h5", ".safetensors")


def check_upgrade(
    study_directory: Path,
    steps: Mapping[str, Step],
    checker: StalenessChecker,
    approved_rules: Collection[str],
) -> None:
    """Raise if a new `result_version` outside `approved_rules` would replace a protected file."""
    causes: dict[str, Difference] = {}
    replaced_files = []
    for record in checker.records.values():
        protected_files = [name for name in record.outputs if name.endswith(PROTECTED_SUFFIXES)]
        if not protected_files:
            continue
        differences = _find_upstream_differences(record, steps, checker)
        version_changes = {
            difference.name: difference
            for difference in differences
            if difference.category == "result_version" and difference.name not in approved_rules
        }
        existing_files = [name for name in protected_files if (study_directory / name).exists()]
        if version_changes and existing_files:
            causes |= version_changes
            replaced_files += existing_files
    if causes:
        reasons = "; ".join(difference.message for difference in causes.values())
        raise InputError(
            f"This run would replace {len(replaced_files)} of the shards and trained weights in "
            f"{study_directory}, such as {min(replaced_files)}: {reasons}. No file was deleted.\n"
            f"To recompute them, add `--forcerun {' '.join(causes)}` to the command.\n"
            "To keep them, give the study a new name, and set `features.from` and `model.from` to "
            f"{study_directory}."
        )


def _find_upstream_differences(
    record: Record, steps: Mapping[str, Step], checker: StalenessChecker
) -> list[Difference]:
    """Return the differences of this job and of every job whose re-run would re-run it."""
    upstream_records = find_upstream_records(record.outputs, checker.producers)
    if any(
        steps[upstream.step].reads_data for upstream in upstream_records if upstream.step in steps
    ):
        # Those jobs depend on the generated scenes, although their records list no such input.
        upstream_records += find_upstream_records([paths.SCENES], checker.producers)
    job_names = [
        format_job_name(upstream.step, upstream.wildcards) for upstream in upstream_records
    ]
    return [difference for name in job_names for difference in checker.differences.get(name, [])]
