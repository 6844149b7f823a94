"""Decide which jobs are stale, from the study's records and without Snakemake's metadata."""

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from xicpipe import __version__
from xicpipe.errors import InputError
from xicpipe.provenance.fingerprint import compute_fingerprint, has_module
from xicpipe.provenance.hashing import compute_stat_signature, hash_path, is_file_unchanged
from xicpipe.provenance.record import (
    DOWNLOADS_PREFIX,
    EXTERNAL_PREFIXES,
    Record,
    format_job_name,
    index_records_by_output,
    resolve_recorded_name,
    to_recorded_name,
)
from xicpipe.provenance.upgrade import UpgradeState
from xicpipe.workflow.job_spec import flatten_paths
from xicpipe.workflow.layout import StudyLayout
from xicpipe.workflow.planned_dataset import PlannedDataset
from xicpipe.workflow.step import INPUT_SELECTION_KEY, KeyPath, Step, Wildcards


class Difference(NamedTuple):
    """One way in which a record differs from the job that the study would run today."""

    category: Literal["job", "setting", "code", "result_version", "input", "data"]
    name: str  # of the rule, setting, module or file
    message: str
    recorded: Any = None  # the old value of a setting
    current: Any = None  # its new value


def find_differences(
    record: Record, step: Step | None, upgrade_state: UpgradeState
) -> list[Difference]:
    """Compare a record's settings, code and result version with those of its step."""
    if step is None or not all(map(has_module, step.list_modules(record.wildcards))):
        return [Difference("job", record.step, "the study no longer has this job")]
    differences = list(
        _compare_settings(
            record.settings,
            step.get_settings(record.wildcards),
            step.find_default_keys(record.wildcards),
        )
    )
    if record.result_version != step.result_version:
        message = (
            f"xicpipe {__version__} changes the results of rule {step.name} "
            f"(result_version {record.result_version} to {step.result_version})"
        )
        differences.append(Difference("result_version", step.name, message))
    return [*differences, *_compare_code(record, step, upgrade_state)]


class StalenessChecker:
    """Compares each record with the current settings, code, data and inputs.

    The constructor does all that can raise, because Snakemake ignores errors in input functions.
    """

    def __init__(
        self,
        layout: StudyLayout,
        steps: Mapping[str, Step],
        records: Sequence[Record],
        upgrade_state: UpgradeState,
    ) -> None:
        self._layout = layout
        self._hash_path = cache(hash_path)
        self.producers = index_records_by_output(records)
        # A record is superseded once another job has rewritten any of its outputs.
        self.records = {
            format_job_name(record.step, record.wildcards): record
            for record in records
            if record.step in steps
            and all(self.producers[name] is record for name in record.outputs)
        }
        # By job name. Inputs are compared on request, because only Snakemake can list them.
        self.differences = {
            job_name: find_differences(record, steps[record.step], upgrade_state)
            for job_name, record in self.records.items()
        }
        self._compare_data(steps)

    def find_causes(
        self, step_name: str, wildcards: Wildcards, input_paths: Sequence[Path]
    ) -> list[Difference]:
        """Return why the job with these inputs must run, or nothing if it is up to date."""
        job_name = format_job_name(step_name, wildcards)
        if job_name not in self.records:
            return [Difference("job", step_name, "has not run yet")]
        return self.differences[job_name] or list(
            self._compare_inputs(self.records[job_name], input_paths)
        )

    def find_external_causes(self, record: Record, step: Step) -> list[Difference]:
        """Return the causes that need no Snakemake: all except a changed list of study files."""
        layout = self._layout
        # The data directory is an input of the rule itself, where it is an input at all.
        data_name = to_recorded_name(
            layout.data_directory, layout.study_directory, layout.downloads_directory
        )
        input_paths = [
            resolve_recorded_name(name, layout.study_directory, layout.downloads_directory, Path())
            for name in record.inputs
            if name == data_name or not name.startswith((DOWNLOADS_PREFIX, *EXTERNAL_PREFIXES))
        ]
        input_paths += flatten_paths(step.get_external_inputs())
        return self.find_causes(record.step, record.wildcards, input_paths)

    def _compare_data(self, steps: Mapping[str, Step]) -> None:
        """Add the differences in the files that jobs read from the data directory."""
        image_records = {}
        for job_name, record in self.records.items():
            if steps[record.step].image_splits:
                image_records[job_name] = record
            else:
                self.differences[job_name] += self._compare_source_files(record)

        prepare_step = steps["prepare"]
        external_paths = flatten_paths(prepare_step.get_external_inputs())
        is_prepared = not self.find_causes("prepare", {}, external_paths)
        image_digests = (
            digest for record in image_records.values() for digest in record.sources.values()
        )
        dataset = PlannedDataset(self._layout, prepare_step, is_prepared, image_digests)
        dataset.validate_data()
        images_changed = Difference("data", "images", "images were added, removed or changed")
        if dataset.differs_from_table:
            self.differences["prepare"].append(images_changed)

        # Without the data, the same settings of `prepare` are taken to select the same images.
        has_same_selection = "prepare" in self.records and not any(
            difference.category == "setting" for difference in self.differences["prepare"]
        )
        for job_name, record in image_records.items():
            if dataset.is_available:
                is_unchanged = _reads_same_images(record, steps[record.step], dataset)
            else:
                is_unchanged = has_same_selection
            if not is_unchanged:
                self.differences[job_name].append(images_changed)

    def _compare_source_files(self, record: Record) -> Iterator[Difference]:
        directory = self._layout.data_directory
        if not directory.is_dir():  # It is yet to be downloaded or generated.
            return
        for digest in record.sources.values():
            if not is_file_unchanged(directory, digest):
                yield Difference("data", digest.file, f"data file {digest.file} changed")

    def _compare_inputs(self, record: Record, input_paths: Sequence[Path]) -> Iterator[Difference]:
        layout = self._layout
        paths_by_name = {
            to_recorded_name(path, layout.study_directory, layout.downloads_directory): path
            for path in input_paths
        }
        for name in sorted(record.inputs.keys() - paths_by_name.keys()):
            yield Difference("input", name, f"{name} is no longer an input")
        for name, path in paths_by_name.items():
            if name not in record.inputs:
                yield Difference("input", name, f"{name} is a new input")
            elif not self._is_input_unchanged(record, name, path):
                yield Difference("input", name, f"input {name} changed")

    def _is_input_unchanged(self, record: Record, name: str, path: Path) -> bool:
        if name in self.producers:
            return self.producers[name].outputs[name] == record.inputs[name]
        # A download that was purged, or fetched again with the same content, changes nothing.
        try:
            return (
                not path.exists()
                or compute_stat_signature(path) == record.signatures.get(name)
                or self._hash_path(path) == record.inputs[name]
            )
        except OSError:  # The job reports it.
            return False


def _reads_same_images(record: Record, step: Step, dataset: PlannedDataset) -> bool:
    digests = record.sources
    recorded_files = {image_id: digest.file for image_id, digest in digests.items()}
    return (
        dataset.changed_images.isdisjoint(digests.values())
        and all(
            digest.split in (None, dataset.splits_by_image.get(image_id))
            for image_id, digest in digests.items()
        )
        and recorded_files == dataset.list_job_images(step, record.wildcards)
    )


def _compare_settings(
    recorded: Any, current: Any, default_keys: set[KeyPath], key_path: KeyPath = ()
) -> Iterator[Difference]:
    if isinstance(recorded, dict) and isinstance(current, dict):
        for key in sorted(recorded.keys() | current.keys()):
            child_path = (*key_path, key)
            # A key that a later release added is no difference while it has its default.
            if key in recorded or child_path not in default_keys:
                yield from _compare_settings(
                    recorded.get(key), current.get(key), default_keys, child_path
                )
    elif recorded != current:
        # The steps that reuse another study store its path directly under the selection key.
        name = ".".join(key_path[1:] if key_path[0] == INPUT_SELECTION_KEY else key_path) or "from"
        message = f"setting {name} changed from {json.dumps(recorded)} to {json.dumps(current)}"
        yield Difference("setting", name, message, recorded, current)


def _compare_code(record: Record, step: Step, upgrade_state: UpgradeState) -> Iterator[Difference]:
    try:
        current = compute_fingerprint(step.list_modules(record.wildcards))
    except InputError as error:  # A custom module is missing, or has a syntax error.
        yield Difference("job", step.name, str(error))
        return
    expected = upgrade_state.get_expected_fingerprint(record, current)
    for name in sorted(current.keys() | expected.keys()):
        if current.get(name) != expected.get(name):
            yield Difference("code", name, f"source code of {name} changed")
