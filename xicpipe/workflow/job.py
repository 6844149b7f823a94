"""Run one job: `python -m xicpipe.workflow.job SPEC.json`.

The wrapper hashes the inputs, calls the script's `main` with temporary output paths, renames the
outputs, and writes the record last. `main` receives the rule's named inputs and outputs and the
step's settings. It may also declare any wildcard, any key of `JobSpec.context`, and:

- `runtime`: the device and batch size;
- `checkpoint`: a file for resumable training state;
- `mirror`: the value of `data.mirror`;
- `input_hashes`: the SHA-256 of each input, in order;
- `provenance_label`: a line that names the study and the record.

A script that reads the data directory returns the digests of the files that it read.
"""

import gc
import inspect
import json
import logging
import os
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import ConfigDict, validate_call

from xicpipe.errors import InputError
from xicpipe.provenance import environment
from xicpipe.provenance.fingerprint import Fingerprint, compute_fingerprint
from xicpipe.provenance.hashing import compute_stat_signature, hash_path
from xicpipe.provenance.manifest import reject_frozen_study
from xicpipe.provenance.record import Record, compute_job_hash, format_job_name, to_recorded_name
from xicpipe.provenance.redaction import redact_credentials
from xicpipe.provenance.upgrade import iter_released_fingerprints
from xicpipe.storage import paths
from xicpipe.storage.archive import archive_files, get_archive_directory
from xicpipe.storage.atomic import write_atomically
from xicpipe.workflow.job_spec import MIRROR_VARIABLE, JobSpec, flatten_paths
from xicpipe.workflow.step import INPUT_SELECTION_KEY

# The values that `run_job` offers to every script, beside the wildcards and the context.
OPTIONAL_ARGUMENTS = ("runtime", "checkpoint", "mirror", "input_hashes", "provenance_label")

logger = logging.getLogger("xicpipe")


class _RedactingFormatter(logging.Formatter):
    """Removes URL credentials from every message and traceback, whichever library wrote it."""

    def format(self, record: logging.LogRecord) -> str:
        return redact_credentials(super().format(record))


def run_job(job: JobSpec) -> None:
    """Run the job's script, and write its outputs and its record."""
    start_time = datetime.now(UTC)
    start_seconds = time.monotonic()
    reject_frozen_study(job.study_directory)
    job.record_path.unlink(missing_ok=True)

    fingerprint = compute_fingerprint(job.modules)
    input_paths = flatten_paths(job.inputs)
    external_paths = [path for path in input_paths if not path.is_relative_to(job.study_directory)]
    signatures = _hash_paths(job, external_paths, compute_stat_signature)
    input_digests = _hash_paths(job, input_paths, hash_path)
    job_hash = compute_job_hash(job.step, job.wildcards, job.settings, fingerprint, input_digests)
    optional_arguments: dict[str, Any] = {
        "mirror": os.environ.get(MIRROR_VARIABLE) or None,
        "input_hashes": list(input_digests.values()),
        "provenance_label": f"xicpipe study {job.study_directory.name}, record {job_hash}",
    }

    script = _import_script(job.script_module)
    parameters = inspect.signature(script).parameters
    checkpoint_digest = None
    if "checkpoint" in parameters:
        checkpoint_path = _find_checkpoint(job, fingerprint, input_digests)
        checkpoint_digest = hash_path(checkpoint_path) if checkpoint_path.exists() else None
        optional_arguments["checkpoint"] = checkpoint_path
    runtime_fields: dict[str, Any] = {"device": "cpu"}
    if "runtime" in parameters:
        from xicpipe.runtime import create_runtime  # Jobs without a runtime skip importing torch.

        optional_arguments["runtime"] = create_runtime(job.device, job.batch_size)
        runtime_fields = describe_runtime(optional_arguments["runtime"], job.settings)
        logger.info("Device: %s", runtime_fields["device"])

    with ExitStack() as stack:
        arguments = build_script_arguments(job, script, optional_arguments)
        arguments |= _open_outputs(job, stack)
        validate = validate_call(config=ConfigDict(arbitrary_types_allowed=True))
        source_digests = validate(script)(**arguments)

    record = Record(
        step=job.step,
        wildcards=job.wildcards,
        settings=job.settings,
        code=fingerprint,
        result_version=job.result_version,
        inputs=input_digests,
        outputs=_hash_paths(job, flatten_paths(job.outputs), hash_path),
        signatures=signatures,
        resumed_from=checkpoint_digest,
        sources=source_digests or {},
        commit=environment.get_commit(),
        versions=environment.get_package_versions(),
        threads=job.threads,
        started=start_time,
        seconds=round(time.monotonic() - start_seconds, 3),
        peak_memory_mb=environment.get_peak_memory_mb(),
        **runtime_fields,
    )
    record.save_file(job.record_path)
    logger.info("Finished in %.1f s", record.seconds)


def build_script_arguments(
    job: JobSpec, script: Callable[..., Any], optional_arguments: dict[str, Any]
) -> dict[str, Any]:
    """Return the inputs, outputs and settings, and each optional value that `script` declares."""
    parameters = inspect.signature(script).parameters
    available = {**job.wildcards, **job.context, **optional_arguments}
    requested = {name: value for name, value in available.items() if name in parameters}
    settings = {key: value for key, value in job.settings.items() if key != INPUT_SELECTION_KEY}
    return requested | settings | job.inputs | job.outputs


def describe_runtime(runtime: Any, settings: dict[str, Any]) -> dict[str, Any]:
    """Return the record's `device` and `runtime`, with the precision that the job really uses."""
    requests_bfloat16 = '"precision": "bfloat16"' in json.dumps(settings)
    fields = runtime.select_precision("bfloat16" if requests_bfloat16 else "float32").to_dict()
    device = fields["device"]
    if requests_bfloat16 and fields["dtype"] != "bfloat16":
        device += ", in float32 for lack of bfloat16"
    return {"device": device, "runtime": fields}


def _import_script(module_name: str) -> Callable[..., Any]:
    # Importing torch creates millions of long-lived objects. Keep the collector from scanning them.
    gc.disable()
    script = import_module(module_name).main
    gc.freeze()
    gc.enable()
    return script


def _find_checkpoint(job: JobSpec, fingerprint: Fingerprint, input_digests: dict[str, str]) -> Path:
    """Return the job's checkpoint: an existing one of this or an earlier release, or a new path.

    It is not a declared output, because Snakemake deletes those before a job starts. If the run
    requested a restart, an existing checkpoint is moved to `superseded/` first.
    """
    candidates = []
    for code in [fingerprint, *iter_released_fingerprints(fingerprint, job.result_version)]:
        job_hash = compute_job_hash(job.step, job.wildcards, job.settings, code, input_digests)
        candidates.append(job.study_directory / paths.CHECKPOINT.format(job_hash=job_hash))
    job_name = format_job_name(job.step, job.wildcards)
    request_path = job.study_directory / paths.RESTART_REQUEST.format(job=job_name)
    if request_path.exists():
        # A custom model keeps its configuration in a second file with the same stem.
        files = [file for path in candidates for file in path.parent.glob(f"{path.stem}.*")]
        archive_files(job.study_directory, files, get_archive_directory(job.study_directory))
        request_path.unlink()  # A retry resumes the new training.
    return next(filter(Path.exists, candidates), candidates[0])


def _open_outputs(job: JobSpec, stack: ExitStack) -> dict[str, Path | list[Path]]:
    """Return a temporary path for each output. `stack` renames them all if it exits normally."""
    return {
        name: (
            [stack.enter_context(write_atomically(path)) for path in value]
            if isinstance(value, list)
            else stack.enter_context(write_atomically(value))
        )
        for name, value in job.outputs.items()
    }


def _hash_paths(
    job: JobSpec, file_paths: list[Path], hash_function: Callable[[Path], str]
) -> dict[str, str]:
    return {
        to_recorded_name(path, job.study_directory, job.downloads_directory): hash_function(path)
        for path in file_paths
    }


def _configure_logging(job: JobSpec) -> None:
    job.log_path.parent.mkdir(parents=True, exist_ok=True)
    job_label = " ".join([job.step, *job.wildcards.values()]).replace("%", "%%")
    formatter = _RedactingFormatter(f"%(asctime)s {job_label}: %(message)s", datefmt="%H:%M:%S")
    file_handler = logging.FileHandler(job.log_path, "w", encoding="utf-8")
    handlers: list[logging.Handler] = [logging.StreamHandler(), file_handler]
    for handler in handlers:
        handler.setFormatter(formatter)
    logging.basicConfig(handlers=handlers)
    logger.setLevel(logging.INFO)


def _log_failure(job: JobSpec, error: BaseException) -> None:
    # On a full disk, torch and h5py raise their own exception while they handle the OSError.
    cause: BaseException | None = error
    while cause and not isinstance(cause, InputError | OSError):
        cause = cause.__context__
    if isinstance(cause, InputError):
        logger.error("Error: %s", cause)
    elif cause:
        logger.error("Error: could not create %s: %s", flatten_paths(job.outputs)[0], cause)
    else:
        logger.exception("Internal error in xicpipe.")


def main() -> None:
    """Run the job that the command line describes, and exit with 1 if it fails."""
    job = JobSpec.model_validate_json(Path(sys.argv[1]).read_bytes())
    _configure_logging(job)
    try:
        # The same job may still be running, if only its Snakemake process was killed.
        with FileLock(job.log_path.with_name(f".{job.log_path.name}.lock")):
            run_job(job)
    except Exception as error:
        _log_failure(job, error)
        sys.exit(1)
    gc.freeze()  # Skip garbage collection at interpreter exit.


if __name__ == "__main__":
    main()
