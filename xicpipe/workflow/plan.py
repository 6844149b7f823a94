"""The state of one Snakemake invocation: settings, steps, staleness and paths.

Every cluster job evaluates the Snakefile again, so this module imports neither torch nor pandas.
"""

import hashlib
import json
import os
import sys
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from math import ceil
from pathlib import Path
from typing import Any

from xicpipe.errors import InputError
from xicpipe.metrics.java import find_java, get_installed_java_path
from xicpipe.provenance.manifest import reject_frozen_study
from xicpipe.provenance.record import format_job_name, load_records
from xicpipe.provenance.upgrade import accept_upgrade
from xicpipe.settings import StudyConfig, load_settings
from xicpipe.storage.atomic import write_atomically
from xicpipe.workflow.job_spec import SETTINGS_VARIABLE, flatten_paths, format_named_paths
from xicpipe.workflow.layout import StudyLayout
from xicpipe.workflow.stages.registry import create_steps, list_selected_steps
from xicpipe.workflow.staleness import Difference, StalenessChecker
from xicpipe.workflow.step import Wildcards


@contextmanager
def exit_on_input_error() -> Iterator[None]:
    """Exit with the message of an `InputError`, to which Snakemake would add a traceback."""
    try:
        yield
    except InputError as error:
        sys.exit(f"Error: {error}")


class Plan:
    """A study as one Snakemake process sees it. `workflow` and `rules` are Snakemake's globals."""

    def __init__(self, config: Mapping[str, Any], workflow: Any, rules: Any) -> None:
        self.workflow = workflow
        self.rules = rules
        self.settings = _load_run_settings(config, workflow.is_main_process)
        study_directory = self.settings.folders.results / self.settings.study
        reject_frozen_study(study_directory)
        self.layout = StudyLayout(self.settings, study_directory)
        self.steps = create_steps(self.layout)
        self.external_inputs = {
            name: step.get_external_inputs() for name, step in self.steps.items()
        }
        state_directory = Path(".snakemake", "xicpipe", self.settings.study)
        self.job_spec_directory = state_directory / "jobs"
        # A stale job gets this file as an input. It is always new, so Snakemake runs that job.
        self.marker_path = state_directory / "record-is-out-of-date"
        # Only the scheduling process reads records. A cluster job runs what it is told to.
        self.records = load_records(study_directory) if workflow.is_main_process else []
        self.job_differences: dict[str, list[Difference]] = {}  # by job name
        if workflow.is_main_process:
            self.upgrade_state = accept_upgrade(study_directory, self.records)
            self.checker = StalenessChecker(
                self.layout, self.steps, self.records, self.upgrade_state
            )
        if workflow.is_main_process or not self.marker_path.exists():
            self._renew_marker()

    @property
    def uses_conda(self) -> bool:
        """Whether Snakemake was started with `--sdm conda`."""
        methods = self.workflow.deployment_settings.deployment_method
        return any(method.name == "CONDA" for method in methods)

    @cached_property
    def job_context(self) -> dict[str, Any]:
        """The values that any script may declare as a parameter, and that affect no result."""
        downloads_directory = self.layout.downloads_directory
        return {
            "data_directory": self.layout.data_directory,
            # `dataset.parquet`, for a script that only looks up its images there. It is not hashed,
            # so that editing a caption extracts no features again.
            "image_list_path": self.layout.dataset_path,
            "downloads_directory": downloads_directory,
            "java": find_java() or get_installed_java_path(downloads_directory),
        }

    def list_downloads(self, step_name: str) -> list[Path]:
        """Return the step's inputs that a `fetch_` rule creates.

        Snakemake is not told about users' files, because it reads braces in a name as wildcards.
        """
        data = self.settings.data
        downloads = [
            path
            for path in flatten_paths(self.external_inputs[step_name])
            if path.is_relative_to(self.layout.downloads_directory)
        ]
        is_downloaded = self.layout.has_images and not data.folder and data.name != "scenes"
        if self.steps[step_name].reads_data and is_downloaded:
            downloads.append(self.layout.data_directory)
        return downloads

    def list_study_downloads(self) -> list[Path]:
        """Return the downloads of all steps in the study's `stages`."""
        step_names = list_selected_steps(self.layout)
        return [path for name in step_names for path in self.list_downloads(name)]

    def list_job_outputs(self, step_name: str, wildcards: Wildcards) -> list[Path]:
        """Return one job's outputs, or nothing if the Snakefile defines no such rule."""
        rule = getattr(self.rules, step_name, None)
        return format_named_paths(rule.output, wildcards) if rule else []

    def list_job_inputs(self, step_name: str, wildcards: Wildcards) -> list[Path]:
        """Return the inputs that one job's record lists: the named and the external ones."""
        named_inputs = format_named_paths(getattr(self.rules, step_name).input, wildcards)
        return named_inputs + flatten_paths(self.external_inputs[step_name])

    def is_job_stale(self, step_name: str, wildcards: Wildcards) -> bool:
        """Compare one job with its record, and keep the differences for the summary."""
        if not self.workflow.is_main_process:
            return False
        input_paths = self.list_job_inputs(step_name, wildcards)
        differences = self.checker.find_causes(step_name, wildcards, input_paths)
        self.job_differences[format_job_name(step_name, wildcards)] = differences
        return bool(differences)

    def store_job_file(self, content: bytes) -> Path:
        """Store JSON for a job, because an argument or environment variable holds only 128 KiB.

        The file is named after its content, so that planning with other settings cannot change a
        job of a run in progress. A dry run writes it only if it prints the commands.
        """
        path = self.job_spec_directory / f"{hashlib.sha256(content).hexdigest()[:16]}.json"
        is_needed = not self.workflow.dryrun or self.workflow.output_settings.printshellcmds
        if is_needed and not path.exists():
            with write_atomically(path) as temporary_path:
                temporary_path.write_bytes(content)
        return path

    def _renew_marker(self) -> None:
        """Make the marker newer than every output, or raise if an output is dated in the future."""
        output_names = [name for record in self.records for name in record.outputs]
        output_paths = [self.layout.study_directory / name for name in output_names]
        # Read the times first, because a concurrent run may still be writing outputs.
        mtimes = {path: path.stat().st_mtime for path in output_paths if path.exists()}
        self.marker_path.parent.mkdir(parents=True, exist_ok=True)
        # Change the content too, because Snakemake compares small files by checksum.
        self.marker_path.write_text(uuid.uuid4().hex)
        now = self.marker_path.stat().st_mtime
        for path, mtime in mtimes.items():
            if mtime > now:
                raise InputError(
                    f"{path} is dated {ceil(mtime - now):,} s in the future, so Snakemake would "
                    "treat it as up to date. Wait that long, or `touch` it."
                )


def _load_run_settings(config: Mapping[str, Any], is_main_process: bool) -> StudyConfig:
    """Give a queued job the settings that its run started with, even if the files were edited."""
    settings_path = None if is_main_process else os.environ.get(SETTINGS_VARIABLE)
    return load_settings(json.loads(Path(settings_path).read_bytes()) if settings_path else config)
