"""The workflow on a real one-node Slurm cluster, which the fixture starts and stops."""

import os
import shutil
import socket
import subprocess
import tempfile
import textwrap
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from tests.workflow.project import REPOSITORY_ROOT, Project, assert_tables_equal

pytestmark = pytest.mark.slurm

SLURM_CONFIG_PATH = Path("/etc/slurm/slurm.conf")  # The executor clears SLURM_CONF.
SLURM_PROGRAMS = ["slurmctld", "slurmd", "munged", "sbatch"]
STARTUP_TIMEOUT_SECONDS = 60
SNAKEMAKE_OPTIONS = [
    "--profile=profiles/slurm",
    "--slurm-status-command=squeue",
    "--retries=0",
    "--slurm-init-seconds-before-status-checks=2",
    "--seconds-between-status-checks=2",
]


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def render_slurm_config(directory):
    host_name = socket.gethostname().split(".")[0]
    memory_mb = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2**20
    return textwrap.dedent(f"""
        ClusterName=test
        SlurmctldHost={host_name}(127.0.0.1)
        SlurmctldPort={find_free_port()}
        SlurmdPort={find_free_port()}
        CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
        AuthInfo=socket={directory}/munge.socket
        StateSaveLocation={directory}/state
        SlurmdSpoolDir={directory}/spool
        SlurmctldPidFile={directory}/slurmctld.pid
        SlurmdPidFile={directory}/slurmd.pid
        ProctrackType=proctrack/linuxproc
        TaskPlugin=task/none
        MpiDefault=none
        SelectType=select/cons_tres
        SelectTypeParameters=CR_CPU_Memory
        SchedulerParameters=batch_sched_delay=0,sched_interval=1
        SlurmdParameters=config_overrides
        MinJobAge=3600
        NodeName={host_name} NodeAddr=127.0.0.1 CPUs={os.cpu_count()} RealMemory={memory_mb}
        PartitionName=main Nodes=ALL Default=YES State=UP
    """)


def wait_until(is_ready):
    deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
    while not is_ready():
        assert time.monotonic() < deadline, f"Slurm did not start in {STARTUP_TIMEOUT_SECONDS} s."
        time.sleep(0.2)


@pytest.fixture
def slurm_cluster():
    if os.geteuid() != 0 or not all(map(shutil.which, SLURM_PROGRAMS)):
        pytest.skip("Requires root, and Debian's slurmctld, slurmd, slurm-client and munge.")
    if SLURM_CONFIG_PATH.exists():
        pytest.skip(f"{SLURM_CONFIG_PATH} belongs to another Slurm installation.")
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))

        def start_daemon(*command):
            process = stack.enter_context(subprocess.Popen(command))
            stack.callback(process.terminate)

        (directory / "key").write_bytes(os.urandom(128))
        start_daemon(
            "munged",
            "-F",
            "-f",
            f"--key-file={directory}/key",
            f"--socket={directory}/munge.socket",
            f"--pid-file={directory}/pid",
            f"--seed-file={directory}/seed",
        )
        wait_until((directory / "munge.socket").exists)
        stack.callback(SLURM_CONFIG_PATH.unlink)
        SLURM_CONFIG_PATH.write_text(render_slurm_config(directory))
        start_daemon("slurmctld", "-D")
        start_daemon("slurmd", "-D")
        wait_until(lambda: subprocess.getoutput("sinfo -h -o %t") == "idle")
        stack.callback(subprocess.run, ["scancel", "--partition=main"])
        yield


def test_slurm_run_gives_same_tables_as_local_run(slurm_cluster, tmp_path):
    local_study = REPOSITORY_ROOT / "results/scenes"
    assert (local_study / "study.json").exists(), "Run `make run` first."
    project = Project(tmp_path, yaml.safe_load((REPOSITORY_ROOT / "config.yaml").read_text()))
    output = project.run_snakemake(*SNAKEMAKE_OPTIONS, forked=False)
    assert output.count("has been submitted with SLURM jobid") > 50
    assert project.plan_jobs() == set()
    assert project.audit_study()["holds"]
    assert_tables_equal(local_study, project.study_directory)


def test_queued_jobs_keep_settings_from_start_of_run(slurm_cluster, project):
    target = "results/tiny/tables/caption_quality.csv"
    project.update_settings(intervals__seed=1)
    process = project.start_snakemake(target, *SNAKEMAKE_OPTIONS, forked=False)
    assert any("has been submitted" in line for line in process.stdout)
    project.update_settings(intervals__seed=2, study="other")
    output, _ = process.communicate()
    assert process.returncode == 0, output

    project.update_settings(intervals__seed=1, study="tiny")
    assert project.audit_study(project / target)["holds"]
    assert not (project / "results/other").exists()
