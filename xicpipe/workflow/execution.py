"""What the scheduling process does around a run: locking, safeguards, the summary, the manifest.

Snakemake calls `onstart` only for a real run that has jobs, and knows `--dry-run` and `--forcerun`
only after it has parsed the Snakefile. So `RunController` also wraps methods of its `workflow`.
"""

import json
import os
import shutil
import sys
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from xicpipe.errors import InputError
from xicpipe.provenance.manifest import StudyManifest, acquire_run_lock
from xicpipe.provenance.record import format_job_name
from xicpipe.provenance.redaction import redact_credentials
from xicpipe.report.labels import format_count
from xicpipe.storage import paths
from xicpipe.storage.archive import archive_files, get_archive_directory
from xicpipe.workflow.job_spec import MIRROR_VARIABLE, SETTINGS_VARIABLE, STATUS_VARIABLE
from xicpipe.workflow.plan import Plan, exit_on_input_error
from xicpipe.workflow.stages.registry import STAGE_NAMES, find_omitted_results
from xicpipe.workflow.status import PlannedJob, describe_difference, format_status
from xicpipe.workflow.superseded import find_superseded_files
from xicpipe.workflow.upgrade_guard import check_upgrade

JOB_STARTUP_SECONDS = 4  # to start Python and import torch


class RunController:
    """Hooks into Snakemake's `execute` and `delete_output` for one study."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._workflow = plan.workflow
        self._study_directory = plan.layout.study_directory
        self._settings_json = plan.settings.model_dump(mode="json", by_alias=True)
        self._notices: list[str] = []
        if self._workflow.is_main_process:
            self._call_before("execute", self._prepare_execution)
            self._call_before("delete_output", self._prepare_deletion)

    def start_run(self) -> None:
        """Store the manifest, and pass the settings on to the jobs. `onstart` calls it."""
        self._check_conda_packages()
        manifest = StudyManifest(
            settings=redact_credentials(self._settings_json),
            configfiles=[Path(file).absolute() for file in self._workflow.configfiles],
            overrides=redact_credentials(dict(self._workflow.config_settings.config)),
            workdir=Path.cwd(),
        )
        manifest.save_file(self._study_directory / paths.MANIFEST)
        # Queued jobs read this copy, because the config files may be edited meanwhile.
        settings_path = self._plan.store_job_file(json.dumps(manifest.settings).encode())
        os.environ[SETTINGS_VARIABLE] = str(settings_path.absolute())
        # Only the environment of the download jobs has the mirror's credentials.
        os.environ[MIRROR_VARIABLE] = self._plan.settings.data.mirror or ""
        self._store_approved_versions()
        self._request_training_restarts()

    def finish_run(self) -> None:
        """Print the location of the report, if this run wrote it. `onsuccess` calls it."""
        page_path = self._study_directory / paths.INDEX_PAGE
        marker_mtime = self._plan.marker_path.stat().st_mtime
        if page_path.exists() and page_path.stat().st_mtime > marker_mtime:
            print(f"Open {page_path} to read the findings.", file=sys.stderr)

    def _call_before(self, method_name: str, hook: Callable[..., None]) -> None:
        method = getattr(self._workflow, method_name)

        def call_with_hook(*arguments: Any, **options: Any) -> Any:
            with exit_on_input_error():
                hook(*arguments, **options)
            return method(*arguments, **options)

        setattr(self._workflow, method_name, call_with_hook)

    def _prepare_deletion(self, only_temp: bool = False, dryrun: bool = False) -> None:
        if not dryrun:
            self._lock = acquire_run_lock(self._study_directory)

    def _prepare_execution(self, executor_plugin: Any, **_: Any) -> None:
        plan = self._plan
        is_dry_run = executor_plugin.common_settings.dryrun_exec
        if not is_dry_run:
            # Unlike Snakemake's lock, this one ends with its process.
            self._lock = acquire_run_lock(self._study_directory)
            shutil.rmtree(plan.job_spec_directory, ignore_errors=True)
        approved_rules = self._list_forced_rules() | {
            name
            for name, step in plan.steps.items()
            if plan.upgrade_state.recompute.get(name) == step.result_version
        }
        check_upgrade(self._study_directory, plan.steps, plan.checker, approved_rules)

        build_dag = self._workflow._build_dag

        def build_and_report_dag() -> None:
            build_dag()
            self._archive_superseded_files(is_dry_run)
            self._print_status()

        self._workflow._build_dag = build_and_report_dag

    def _archive_superseded_files(self, is_dry_run: bool) -> None:
        plan = self._plan
        # A target may name a job that the settings do not select.
        requested_paths = {Path(file) for job in self._workflow.dag.jobs for file in job.output}
        requested_paths |= {
            self._study_directory / paths.RECORD.format(job=_get_job_name(job))
            for job in self._workflow.dag.jobs
        }
        superseded_files = find_superseded_files(
            plan.layout, plan.steps, plan.records, plan.list_job_outputs
        )
        files = [path for path in superseded_files if path not in requested_paths]
        if not files:
            return
        archive_directory = get_archive_directory(self._study_directory)
        if not is_dry_run:
            archive_files(self._study_directory, files, archive_directory)
        action = f"To move to {archive_directory.parent}" if is_dry_run else "Moved"
        destination = "" if is_dry_run else f" to {archive_directory}"
        self._notices.append(
            f"{action}{destination}: {format_count(len(files), 'file')} of earlier settings, "
            f"such as {files[0].relative_to(self._study_directory)}."
        )

    def _print_status(self) -> None:
        plan = self._plan
        manifest_path = self._study_directory / paths.MANIFEST
        has_run = manifest_path.exists()
        previous_settings = StudyManifest.load_file(manifest_path).settings if has_run else {}
        jobs = [
            self._describe_job(job, previous_settings)
            for job in self._workflow.dag.jobs
            if job.rule.name in plan.steps
        ]
        # List the jobs with a cause of their own before those that only follow them.
        jobs.sort(key=lambda job: all(cause.startswith("follows ") for cause in job.causes))
        lines = format_status(plan.settings.study, jobs, STAGE_NAMES)
        omitted_results = find_omitted_results(plan.layout)
        lines += [f"Left out: {name}. {reason}" for name, reason in omitted_results.items()]
        summary = "\n".join([*lines, *self._notices])
        print(summary, file=sys.stderr, flush=True)
        if status_path := os.environ.get(STATUS_VARIABLE):
            Path(status_path).write_text(summary, encoding="utf-8")

    def _describe_job(self, job: Any, previous_settings: dict[str, Any]) -> PlannedJob:
        plan = self._plan
        step = plan.steps[job.rule.name]
        if not self._workflow.dag.needrun(job):
            return PlannedJob(step.stage, causes=(), seconds=0)
        job_name = _get_job_name(job)
        differences = plan.job_differences.get(job_name, [])
        causes = [
            describe_difference(difference, step.stage, self._settings_json, previous_settings)
            for difference in differences
        ]
        # The last run's time is the better estimate, unless the settings or the data have changed.
        record = plan.checker.records.get(job_name)
        has_same_work = not any(item.category in ("setting", "data") for item in differences)
        if record and has_same_work and not record.resumed_from:
            seconds = record.seconds
        else:
            wildcards = dict(job.wildcards.items())
            seconds = JOB_STARTUP_SECONDS + step.estimate_resources(wildcards).seconds
        return PlannedJob(step.stage, causes or [self._describe_snakemake_reason(job)], seconds)

    def _describe_snakemake_reason(self, job: Any) -> str:
        """Return why Snakemake runs a job whose record is up to date."""
        reason = self._workflow.dag.reason(job)
        if reason.forced:
            return "forced on the command line"
        if reason.updated_input_run:
            return "follows a job that runs"
        if reason.missing_output or reason.incomplete_output:
            return "an output is missing or incomplete"
        return "an input is newer than the output"

    def _request_training_restarts(self) -> None:
        """Make a forced training, or one whose weights were deleted, ignore its checkpoint.

        A change of settings that is undone still gets its model back from the checkpoint.
        """
        dag = self._workflow.dag
        for job in dag.needrun_jobs():
            step = self._plan.steps.get(job.rule.name)
            if step is None or not step.has_checkpoint:
                continue
            job_name = _get_job_name(job)
            output_paths = list(map(Path, job.output))
            has_finished = job_name in self._plan.checker.records
            was_deleted = has_finished and not all(map(Path.exists, output_paths))
            if dag.reason(job).forced or was_deleted:
                request_path = self._study_directory / paths.RESTART_REQUEST.format(job=job_name)
                request_path.parent.mkdir(parents=True, exist_ok=True)
                request_path.touch()
                # Snakemake is about to delete the earlier model.
                record_path = self._study_directory / paths.RECORD.format(job=job_name)
                archive_directory = get_archive_directory(self._study_directory)
                archive_files(
                    self._study_directory, [*output_paths, record_path], archive_directory
                )

    def _list_forced_rules(self) -> set[str]:
        dag_settings = self._workflow.dag_settings
        forced_names = self._plan.steps if dag_settings.forceall else dag_settings.forcerun
        return {name for name in forced_names if name in self._plan.steps}

    def _store_approved_versions(self) -> None:
        """Remember each forced `result_version`, so that an interrupted run continues unforced."""
        plan = self._plan
        approved_versions = {
            name: plan.steps[name].result_version
            for name in self._list_forced_rules()
            if plan.steps[name].result_version > 1
        }
        if approved_versions:
            recompute = plan.upgrade_state.recompute | approved_versions
            state = plan.upgrade_state.model_copy(update={"recompute": recompute})
            state.save_file(self._study_directory / paths.UPGRADE_STATE)

    def _check_conda_packages(self) -> None:
        """Raise if a job that will run needs a package that neither conda nor this Python has."""
        steps = self._plan.steps
        if self._plan.uses_conda:
            return
        for name in {job.rule.name for job in self._workflow.dag.needrun_jobs()} & steps.keys():
            package = steps[name].conda_package
            if package and not find_spec(package):
                raise InputError(
                    f"Rule {name} needs {package}, which is not installed. With conda on the PATH, "
                    "add `--sdm conda`. Or choose another `features.detector`."
                )


def _get_job_name(job: Any) -> str:
    return format_job_name(job.rule.name, dict(job.wildcards.items()))
