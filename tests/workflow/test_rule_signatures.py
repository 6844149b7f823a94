"""Every rule passes exactly the arguments that its script's `main` accepts.

The jobs come from dry runs, so rules that no test can run, such as downloads, are checked too.
"""

import inspect
import re
import typing
from importlib import import_module
from itertools import combinations

import pytest
import yaml
from pydantic import TypeAdapter

from tests.workflow.project import REPOSITORY_ROOT, TINY_CONFIG
from xicpipe.workflow.job import OPTIONAL_ARGUMENTS, build_script_arguments
from xicpipe.workflow.job_spec import JobSpec

COMMAND_PATTERN = re.compile(r"-m xicpipe\.workflow\.job (\S+)$", re.MULTILINE)
TARGET_RULES = {"all", "fetch", "features", "train", "influence", "attribution", "style", "report"}
ONE_SHARD_EACH = {"train": 1, "val": 1, "test": 1}
CUSTOM_MODEL = {"class": "transformer:Transformer", "folder": "examples"}
PLACEHOLDER = "placeholder.json"  # Planning only checks that an input file exists.


def list_configs():
    """Return configs that together define every rule, and use every optional argument."""
    default_config = yaml.safe_load((REPOSITORY_ROOT / "config.yaml").read_text())
    minimal_influence = {"components": ["CT"], "seeds": 1}
    return [
        default_config | {"influence": minimal_influence},
        {
            "study": "downloads",
            "data": {"name": "flickr30k", "folder": "data"},
            "features": {"detector": {"name": "detectron2"}, "shards": ONE_SHARD_EACH},
            "influence": minimal_influence,
            "attribution": {"methods": ["attention"]},
            "scores": {"spice": True},
        },
        {
            "study": "downloaded_styles",
            "stages": ["style"],
            "data": {"name": "personality", "accept_yfcc_terms": True},
            "features": {"detector": {"name": "detr"}, "shards": ONE_SHARD_EACH},
            "style": {"densecap": PLACEHOLDER, "error_trees": {"tree": "tree.yaml"}},
            "scores": {"spice": True},
        },
        TINY_CONFIG
        | {
            "study": "imported",
            "stages": ["attribution"],
            "features": {
                "detector": {"name": "imported", "layout": "lxmert", "files": PLACEHOLDER},
                "shards": ONE_SHARD_EACH,
            },
            "model": CUSTOM_MODEL | {"checkpoint": PLACEHOLDER, "files": {"pieces": PLACEHOLDER}},
            "attribution": {"methods": [], "own": {"smoothgrad": {"folder": "examples"}}},
        },
        TINY_CONFIG
        | {
            "study": "reused",
            "stages": ["influence"],
            "features": TINY_CONFIG["features"] | {"from": "results/tiny"},
            "model": {"from": "results/tiny"},
        },
    ]


@pytest.fixture(scope="module")
def planned_rules(finished_project, tmp_path_factory):
    """Return the jobs of all configs, and the names of all rules that the configs define."""
    project = finished_project.copy_to(tmp_path_factory.mktemp("signatures") / "project")
    (project / PLACEHOLDER).write_text("{}")
    (project / "tree.yaml").write_text((project / "xicpipe/diagnosis/tree.yaml").read_text())
    jobs = []
    rule_names = set()
    for config in list_configs():
        project.write_config(config)
        listing = project.run_snakemake("--list-rules")
        defined_rules = set(re.findall(r"^(\w+)(?: \(.*\))?$", listing, re.MULTILINE))
        rule_names |= defined_rules
        targets = ["all"]
        if config["study"] == "scenes":  # `all` collects cases only for the diagnosed models.
            targets += [name for name in defined_rules if name.startswith("collect_cases")]
        # Without Java on the PATH, the plan includes its download.
        output = project.run_snakemake(*targets, "--dry-run", "--printshellcmds", env={"PATH": ""})
        for argument in COMMAND_PATTERN.findall(output):
            jobs.append(JobSpec.model_validate_json((project / argument).read_bytes()))
    return jobs, rule_names


def test_configs_cover_every_rule_and_script(planned_rules):
    jobs, rule_names = planned_rules
    assert {job.step for job in jobs} == rule_names - TARGET_RULES
    script_names = {path.stem for path in REPOSITORY_ROOT.glob("workflow_scripts/[!_]*.py")}
    assert {job.script_module.removeprefix("workflow_scripts.") for job in jobs} == script_names


def test_arguments_match_script_signature(planned_rules):
    jobs, _ = planned_rules
    for job in jobs:
        script = import_module(job.script_module).main
        signature = inspect.signature(script)
        parameter_types = {parameter.kind for parameter in signature.parameters.values()}
        assert inspect.Parameter.VAR_KEYWORD not in parameter_types, job.script_module

        arguments = build_script_arguments(job, script, dict.fromkeys(OPTIONAL_ARGUMENTS))
        try:
            signature.bind(**arguments)
        except TypeError as error:
            pytest.fail(f"Rule {job.step} cannot call {job.script_module}.main: {error}")
        type_hints = typing.get_type_hints(script, include_extras=True)
        for name in arguments.keys() - set(OPTIONAL_ARGUMENTS):
            TypeAdapter(type_hints[name]).validate_python(arguments[name])


def test_no_argument_has_two_sources(planned_rules):
    jobs, _ = planned_rules
    for job in jobs:
        names_by_source = {
            "settings": set(job.settings),
            "inputs": set(job.inputs),
            "outputs": set(job.outputs),
            "wildcards": set(job.wildcards),
            "context": {*job.context, *OPTIONAL_ARGUMENTS},
        }
        for first, second in combinations(names_by_source, 2):
            collisions = names_by_source[first] & names_by_source[second]
            assert not collisions, f"Rule {job.step} has {collisions} in {first} and {second}."
