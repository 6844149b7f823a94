"""`xicpipe run`, and the wheel that bundles the workflow."""

import os
import subprocess
import sys
import zipfile

import pytest

from xicpipe.commands.run import build_snakemake_command
from xicpipe.errors import InputError
from xicpipe.provenance.fingerprint import WORKFLOW_ROOT


@pytest.mark.parametrize(
    ("arguments", "expected_count"),
    [("", 1), ("-n train", 1), ("-c1", 0), ("-nc 4", 0), ("--cores=2", 0), ("--profile x", 0)],
)
def test_all_cores_are_used_by_default(arguments, expected_count):
    assert build_snakemake_command(arguments.split()).count("all") == expected_count


def test_bundled_files_replace_only_missing_local_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config_name = "configs/flickr8k.yaml"
    arguments = ["--profile=profiles/slurm", "--configfile", config_name]
    assert build_snakemake_command(arguments)[-3:] == [
        f"--profile={WORKFLOW_ROOT}/profiles/slurm",
        "--configfile",
        f"{WORKFLOW_ROOT}/{config_name}",
    ]
    with pytest.raises(InputError, match=f"Did you mean `{config_name}`"):
        build_snakemake_command(["--configfile", "configs/flicker8k.yaml"])

    (tmp_path / "configs").mkdir()
    (tmp_path / config_name).write_text("study: local")
    assert build_snakemake_command(arguments)[-1] == config_name
    assert build_snakemake_command([f"--configfile={config_name}", "train"])[-1] == "train"


@pytest.mark.slow
def test_wheel_plans_the_built_in_study_in_an_empty_directory(tmp_path):
    build_command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build_command, cwd=WORKFLOW_ROOT, check=True)
    (wheel_path,) = tmp_path.glob("*.whl")
    site_directory = tmp_path / "site"
    with zipfile.ZipFile(wheel_path) as archive:
        archive.extractall(site_directory)
    top_level_names = {path.name for path in site_directory.iterdir()}
    assert all(name.startswith("xicpipe") for name in top_level_names), top_level_names

    working_directory = tmp_path / "empty"
    working_directory.mkdir()
    process = subprocess.run(
        [sys.executable, "-c", "from xicpipe.cli import main; main()", "run", "-np"],
        cwd=working_directory,
        env=os.environ | {"PYTHONPATH": str(site_directory)},
        capture_output=True,
        text=True,
    )
    output = process.stdout + process.stderr
    assert process.returncode == 0, output
    assert "results/scenes/tables/style_quality.tex" in output
    assert f"{site_directory}/xicpipe_workflow/profiles/default" in output
    assert f"{WORKFLOW_ROOT}/xicpipe" not in output
