"""Recovery from killed runs, and the errors for a full disk and a crashed JVM."""

import os
import shutil
import signal
import subprocess
import time

import pytest

from tests.workflow.project import assert_tables_equal

# Each pair is a target, and a file that exists while one of that target's jobs is running.
KILL_POINTS = [
    ("influence", "features/.train-000.h5.partial"),
    ("influence", "models/checkpoints/*.pt"),
    ("influence", "sweep/captions/.*.partial"),
    ("attribution", "attributions/lime_5/.*.partial"),
]
CRASHING_JAVA = """\
#!/bin/sh
case "$*" in *-version*) echo 'openjdk version "11.0.1"' >&2; exit 0 ;; esac
echo 'Out of memory' >&2
kill -9 $$
"""


def wait_for_file(study_directory, pattern, process):
    while not any(study_directory.glob(pattern)):
        assert process.poll() is None, f"The run exited before it created {pattern}."
        time.sleep(0.01)


@pytest.mark.slow
def test_killed_runs_resume_to_identical_tables(project, finished_project):
    """The reference study ran in forks on two cores. This one runs in new interpreters on one."""
    study_directory = project.study_directory
    shutil.rmtree(project / "results")
    for index, (target, pattern) in enumerate(KILL_POINTS):
        process = project.start_snakemake(
            "--cores=1", target, forked=False, stdout=subprocess.DEVNULL
        )
        try:
            wait_for_file(study_directory, pattern, process)
            if index == 0:
                process.send_signal(signal.SIGSTOP)
                assert "is locked by another process" in project.run_snakemake(expect_failure=True)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    project.run_snakemake(cores=1, forked=False)
    assert "Resuming after" in (study_directory / "logs/train_captioner.log").read_text()
    assert_tables_equal(study_directory, finished_project.study_directory)
    assert project.audit_study()["holds"]


@pytest.mark.parametrize(
    "file",
    [
        "features/train-000.h5",
        "models/captioner.safetensors",
        pytest.param("sweep/scores/000.parquet", marks=pytest.mark.slow),  # It loads METEOR.
    ],
)
def test_full_disk_gives_clear_error_and_no_partial_file(project, file):
    """A file size limit makes the same write fail as a full disk does."""
    output_path = project.study_directory / file
    max_bytes = output_path.stat().st_size // 2
    output_path.unlink()
    shutil.rmtree(project.study_directory / "models/checkpoints")
    wrapper_path = project / "xicpipe/workflow/job.py"
    set_limit = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, [{max_bytes}] * 2)\n"
    wrapper_path.write_text(set_limit + wrapper_path.read_text())

    output = project.run_snakemake(f"results/tiny/{file}", expect_failure=True)
    assert "File too large" in output
    assert "Traceback" not in output
    assert not output_path.exists()
    assert not any(project.study_directory.rglob("*.partial"))


def test_crashed_jvm_gives_clear_error_and_no_table(project):
    java_path = project / "bin/java"
    java_path.parent.mkdir()
    java_path.write_text(CRASHING_JAVA)
    java_path.chmod(0o755)
    environment = {"PATH": f"{java_path.parent}{os.pathsep}{os.environ['PATH']}"}
    output = project.run_snakemake(
        "train", "--forcerun", "score_captions", env=environment, expect_failure=True
    )
    assert "Out of memory" in output
    assert "Traceback" not in output
    assert not (project.study_directory / "tables/caption_quality.parquet").exists()
