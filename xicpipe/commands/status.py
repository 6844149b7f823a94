"""`xicpipe status`: plan the study, and print only the summary with which every run starts."""

import os
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import typer

from xicpipe.commands.run import build_snakemake_command
from xicpipe.commands.terminal import print_text
from xicpipe.workflow.job_spec import STATUS_VARIABLE


def run_status(config_paths: Sequence[Path]) -> None:
    """Start a dry run and print its summary, or its whole output if it fails."""
    config_arguments = ["--configfile", *map(str, config_paths)] if config_paths else []
    command = build_snakemake_command(["--quiet", "rules", "--dry-run", *config_arguments])
    with tempfile.TemporaryDirectory() as directory:
        status_path = Path(directory, "status.txt")
        process = subprocess.run(
            command,
            env=os.environ | {STATUS_VARIABLE: str(status_path)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        if process.returncode:
            print_text(process.stdout.rstrip(), stderr=True)
            raise typer.Exit(1)
        print_text(status_path.read_text(encoding="utf-8"))
