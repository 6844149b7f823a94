"""Complete each Snakemake rule from the `Step` of the same name.

A rule states its inputs and outputs, and `shell: RUN_JOB`. This module adds the log, threads,
resources, conda environment and command, and an input function that triggers stale jobs.
"""

import json
import os
import re
import shlex
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xicpipe.provenance.fingerprint import PACKAGE_ROOT, WORKFLOW_ROOT
from xicpipe.provenance.record import format_job_name, get_record_path
from xicpipe.provenance.redaction import redact_absolute_paths
from xicpipe.storage import paths
from xicpipe.workflow.job_spec import JobSpec, flatten_paths, get_named_paths
from xicpipe.workflow.plan import Plan
from xicpipe.workflow.resources import build_resource_requests
from xicpipe.workflow.step import Step, Wildcards

RUN_JOB = "{params.command}"
WILDCARD_PATTERN = re.compile(r"\{(\w+)[,}]")


def bind_rules(plan: Plan, ancient: Callable[[str], Any]) -> None:
    """Complete every rule that the Snakefile defines after this call.

    Snakemake compiles a rule into a stack of decorators that fill in a `RuleInfo`, of which
    `workflow.rule` is the last. Adding directives just before it keeps `--set-threads` and
    `--set-resources` in effect. `ancient` is Snakemake's function of that name.
    """
    # Commands refer to these by name, so that Snakemake's report contains no absolute path.
    os.environ["XICPIPE_PYTHON"] = sys.executable
    os.environ["XICPIPE_PYTHONPATH"] = os.pathsep.join([str(PACKAGE_ROOT), str(WORKFLOW_ROOT)])
    os.environ["XICPIPE_CONDA_ENTRY_POINT"] = str(Path(__file__).with_name("conda_entry_point.py"))
    define_rule = plan.workflow.rule

    def define_bound_rule(name: str | None = None, **options: Any) -> Callable[[Any], Any]:
        def register_rule(rule_info: Any) -> Any:
            if rule_info.shellcmd == RUN_JOB:
                step = plan.steps[str(rule_info.name or name)]
                RuleBinding(plan, step, ancient).add_directives(rule_info)
            return define_rule(name=name, **options)(rule_info)

        return register_rule

    plan.workflow.rule = define_bound_rule


@dataclass(frozen=True)
class RuleBinding:
    """One rule's derived directives. Named inputs are hashed; unnamed ones only order jobs."""

    plan: Plan
    step: Step
    ancient: Callable[[str], Any]

    def add_directives(self, rule_info: Any) -> None:
        """Add to `rule_info` all that the step determines."""
        workflow = self.plan.workflow
        unnamed_inputs, named_inputs = (rule_info.input or ((), {}))[:2]
        declared_params = rule_info.params[1] if rule_info.params else {}
        first_output = str(flatten_paths(rule_info.output.kwpaths)[0])
        wildcards = {name: f"{{{name}}}" for name in WILDCARD_PATTERN.findall(first_output)}
        directives = [
            workflow.log(str(self._get_log_path(wildcards))),
            workflow.threads(self.step.threads),
            workflow.resources(**build_resource_requests(self.plan.layout, self.step)),
            # Snakemake shows `settings` in its summaries and in its report.
            workflow.params(
                settings=self._format_settings, command=self._build_command, **declared_params
            ),
        ]
        if self.step.is_download:
            directives.append(workflow.localrule(True))
        else:
            directives.append(workflow.input(self._list_triggers, *unnamed_inputs, **named_inputs))
        if self.step.conda_package:
            directives.append(
                workflow.conda(f"{WORKFLOW_ROOT}/envs/{self.step.conda_package}.yaml")
            )
        for apply_directive in directives:
            apply_directive(rule_info)

    def _list_triggers(self, wildcards: Any) -> list[Any]:
        """Return extra inputs that make the job run exactly when its record is stale.

        A job that reads images must follow `dataset.parquet` without depending on it, so these
        inputs are `ancient`. Two behaviours of Snakemake limit that. It does not revisit a job
        that follows a running one only through ancient inputs, so they are ancient only while the
        job is up to date. And it ignores `ancient` on a missing file, so a finished job that reads
        data omits the missing ones.
        """
        plan = self.plan
        job_wildcards = dict(wildcards.items())
        # Studies share the downloads, so --forceall and --delete-all-output must not reach them.
        missing_downloads = [
            path for path in plan.list_downloads(self.step.name) if not path.exists()
        ]
        trigger_paths = [plan.marker_path, *missing_downloads]
        # Snakemake would treat a named input as ancient if it were also a trigger.
        dataset_path = plan.layout.dataset_path
        input_paths = plan.list_job_inputs(self.step.name, job_wildcards)
        if self.step.image_splits and dataset_path not in input_paths:
            trigger_paths.append(dataset_path)

        if plan.is_job_stale(self.step.name, job_wildcards):
            return list(map(str, trigger_paths))
        output_paths = plan.list_job_outputs(self.step.name, job_wildcards)
        if self.step.reads_data and all(map(Path.exists, output_paths)):
            trigger_paths = list(filter(Path.exists, trigger_paths))
        return [self.ancient(str(path)) for path in trigger_paths]

    def _format_settings(self, wildcards: Any) -> str:
        settings = self.step.get_settings(dict(wildcards.items()))
        return json.dumps(redact_absolute_paths(settings), sort_keys=True, ensure_ascii=False)

    def _build_command(self, wildcards: Any, input: Any, output: Any, threads: int) -> str:
        """Return the job's shell command. Snakemake passes these arguments by name."""
        plan = self.plan
        step = self.step
        job_wildcards = dict(wildcards.items())
        job = JobSpec(
            step=step.name,
            script_module=step.script_module,
            wildcards=job_wildcards,
            modules=step.list_modules(job_wildcards),
            result_version=step.result_version,
            settings=step.get_settings(job_wildcards),
            inputs=get_named_paths(input) | plan.external_inputs[step.name],
            outputs=get_named_paths(output),
            context={**plan.job_context, "threads": threads},
            device=plan.settings.device,
            batch_size=plan.settings.batch_size,
            threads=threads,
            study_directory=self._base_directory,
            downloads_directory=plan.layout.downloads_directory,
            record_path=get_record_path(self._base_directory, step.name, job_wildcards),
            log_path=self._get_log_path(job_wildcards),
        )
        spec_path = plan.store_job_file(job.model_dump_json().encode())
        return f"{self._get_launcher()} {shlex.quote(str(spec_path))}"

    def _get_launcher(self) -> str:
        """Return the command that starts the job wrapper of this copy of xicpipe."""
        if self.step.conda_package and self.plan.uses_conda:
            # Name the interpreter by its prefix, because an outer venv can stay first on the PATH.
            return '"$CONDA_PREFIX/bin/python" -I "$XICPIPE_CONDA_ENTRY_POINT"'
        return 'PYTHONPATH="$XICPIPE_PYTHONPATH" "$XICPIPE_PYTHON" -P -m xicpipe.workflow.job'

    @property
    def _base_directory(self) -> Path:
        """Where the record and log go. Those of a download lie beside it, for all studies."""
        layout = self.plan.layout
        return layout.downloads_directory if self.step.is_download else layout.study_directory

    def _get_log_path(self, wildcards: Wildcards) -> Path:
        job_name = format_job_name(self.step.name, wildcards)
        return self._base_directory / paths.LOG.format(job=job_name)
