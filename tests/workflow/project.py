"""A copy of the repository in a temporary directory, run the way a user runs it."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import yaml

from tests.workflow.fork_server import get_forking_python

REPOSITORY_ROOT = Path(__file__).parents[2]
SOURCE_DIRECTORIES = ["xicpipe", "workflow_scripts", "rules", "profiles", "envs"]
SOURCE_FILES = ["Snakefile", "config.yaml"]
LRP_SOURCE_FILE = "xicpipe/models/ada_lstm/lrp.py"
JOB_PATTERN = re.compile(r"^(?:local)?rule (\w+):\n((?:    .*\n)+)", re.MULTILINE)

# It expects a data set in Flickr8k's layout in `data`, and tiny backbones in `detr` and `timm`.
TINY_CONFIG = {
    "study": "tiny",
    "threads": 1,
    "data": {"name": "flickr8k", "folder": "data"},
    "features": {
        "detector": {
            "name": "detr",
            "weights": "detr",
            "encoder": "timm",
            "regions": 8,
            "detector_pixels": 32,
            "encoder_pixels": 64,
            "threshold": 0,
            "detections": 3,
        },
        "shards": {"train": 2, "val": 1, "test": 1},
    },
    "model": {"hidden": 16, "embedding": 8, "attention": 8, "min_count": 1},
    "training": {"epochs": 60, "patience": 60, "learning_rate": 0.01, "batch": 8},
    "influence": {"components": ["CT"], "seeds": 10, "scales": ["absolute"]},
    "attribution": {"methods": ["lrp", "lime_5"]},
    "intervals": {"resamples": 100},
}


class Project:
    """A working directory with its own copy of the source code, which a test may edit.

    With `config`, the source and the examples are copied into `directory`, and the config is
    written to `config_file`. Without it, `directory` already contains a project.
    """

    def __init__(self, directory, config=None, config_file="study.yaml"):
        self.directory = Path(directory)
        self.config_file = config_file
        if config is not None:
            self.copy_source()
            self.copy_directories([REPOSITORY_ROOT / "examples"])
            self.write_config(config)

    def __truediv__(self, relative_path):
        return self.directory / relative_path

    @property
    def study_directory(self):
        return self / "results" / self.read_config()["study"]

    def copy_to(self, directory):
        """Copy the whole project, with its modification times, and return the copy."""
        shutil.copytree(self.directory, directory, symlinks=True)
        return Project(directory, config_file=self.config_file)

    def copy_source(self):
        """Copy the library and the workflow from the repository into the project."""
        self.copy_directories(REPOSITORY_ROOT / name for name in SOURCE_DIRECTORIES)
        for name in SOURCE_FILES:
            shutil.copy(REPOSITORY_ROOT / name, self / name)

    def copy_directories(self, directories):
        """Copy each directory into the project, under its own name."""
        for directory in directories:
            shutil.copytree(directory, self / directory.name)

    def read_config(self):
        return yaml.safe_load((self / self.config_file).read_text())

    def write_config(self, config):
        (self / self.config_file).write_text(yaml.safe_dump(config, sort_keys=False))

    def update_settings(self, **changes):
        """Change the config file: `a__b=1` sets key `b` of section `a`."""
        config = self.read_config()
        for key, value in changes.items():
            *section_names, field_name = key.split("__")
            section = config
            for section_name in section_names:
                section = section.setdefault(section_name, {})
            section[field_name] = value
        self.write_config(config)

    def replace_text(self, file, old, new):
        """Replace the first occurrence of `old`, which must occur in `file`."""
        text = (self / file).read_text()
        assert old in text, f"{file} does not contain {old!r}."
        (self / file).write_text(text.replace(old, new, 1))

    def append_code(self, file, code="EDITED = True"):
        """Append to a Python file. The default changes its fingerprint, but not its behavior."""
        (self / file).write_text(f"{(self / file).read_text()}\n{code}\n")

    def start_python(self, *arguments, forked=True, env=None, **popen_options):
        """Start Python in the project: in a fork of the server, or else in a new interpreter."""
        python = get_forking_python() if forked else sys.executable
        search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        environment = os.environ | {"PYTHONPATH": str(self.directory), "PATH": search_path}
        popen_options.setdefault("stdout", subprocess.PIPE)
        return subprocess.Popen(
            [python, *arguments],
            cwd=self.directory,
            env=environment | (env or {}),
            stderr=subprocess.STDOUT,
            text=True,
            **popen_options,
        )

    def start_snakemake(self, *arguments, **options):
        """Start Snakemake in a new process group. Signals reach it only with `forked=False`."""
        command = ["-m", "snakemake", *arguments, "--configfile", self.config_file]
        return self.start_python(*command, start_new_session=True, **options)

    def run_snakemake(self, *arguments, cores=2, expect_failure=False, **options):
        """Run Snakemake, check its exit code, and return its output."""
        process = self.start_snakemake(f"--cores={cores}", *arguments, **options)
        output, _ = process.communicate()
        assert (process.returncode != 0) == expect_failure, output[-6000:]
        return output

    def plan_jobs(self, *arguments, **options):
        """Return the jobs of a dry run, each as its rule name followed by its wildcard values."""
        output = self.run_snakemake(*arguments, "--dry-run", **options)
        jobs = set()
        for rule_name, body in JOB_PATTERN.findall(output):
            wildcards = "".join(re.findall(r"wildcards: (.*)", body))
            jobs.add(" ".join([rule_name, *re.findall(r"=([^,]+)", wildcards)]))
        return jobs - {"all"}

    def plan_rules(self, *arguments):
        """Return the names of the rules that have a job in a dry run."""
        return {job.split()[0] for job in self.plan_jobs(*arguments)}

    def run_cli(self, *arguments):
        """Run the `xicpipe` command, and return its exit code and output."""
        entry_point = "from xicpipe.cli import main; main()"
        process = self.start_python("-c", entry_point, *map(str, arguments))
        output, _ = process.communicate()
        return process.returncode, output

    def audit_study(self, path=None):
        """Return the JSON report of `xicpipe audit` for `path`, by default the whole study."""
        exit_code, output = self.run_cli("audit", path or self.study_directory, "--json")
        assert output.startswith("{"), output
        report = json.loads(output)
        assert exit_code == (0 if report["holds"] else 1)
        return report

    def read_table(self, name):
        return pd.read_parquet(self.study_directory / "tables" / f"{name}.parquet")

    def read_record(self, job_name):
        return json.loads((self.study_directory / "provenance" / f"{job_name}.json").read_text())


def list_problems(audit_report):
    """Return the (status, file) of each problem in an audit's JSON report."""
    return {(problem["status"], problem["file"]) for problem in audit_report["problems"]}


def read_tables(study_directory):
    """Return every table of a study by name."""
    return {path.stem: pd.read_parquet(path) for path in study_directory.glob("tables/*.parquet")}


def assert_tables_equal(first_study, second_study):
    """Assert that two studies' tables are bit-identical, except `cost`, which holds timings."""
    first_tables = read_tables(first_study)
    second_tables = read_tables(second_study)
    assert first_tables
    assert first_tables.keys() == second_tables.keys()
    for name in first_tables.keys() - {"cost"}:
        pd.testing.assert_frame_equal(
            first_tables[name], second_tables[name], check_exact=True, obj=name
        )
