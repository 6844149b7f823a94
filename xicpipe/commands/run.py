"""`xicpipe run`: start Snakemake with the bundled workflow in the current directory."""

import os
import re
import sys
from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path

from xicpipe.errors import InputError, suggest_path
from xicpipe.provenance.fingerprint import WORKFLOW_ROOT
from xicpipe.storage.yaml_files import read_config_file

BUNDLED_PATH_ARGUMENT = re.compile(
    r"(?P<option>--\w+=)?(?P<path>(?:configs|profiles)/.+|config\.yaml)"
)
# Snakemake options that determine the number of cores, in long form or in a group of short flags.
CORES_OPTION = re.compile(r"--(cores|jobs|profile|executor)(=.*)?|-[a-z]*[cje]\w*")


def run_workflow(arguments: Sequence[str]) -> None:
    """Replace this process with Snakemake, called with `arguments`."""
    command = build_snakemake_command(arguments)
    os.execv(command[0], command)


def build_snakemake_command(arguments: Sequence[str]) -> list[str]:
    """Return the Snakemake command line, which uses all cores unless `arguments` set a number."""
    arguments = [_resolve_bundled_path(argument) for argument in arguments]
    _check_config_paths(arguments)
    options = ["--snakefile", str(WORKFLOW_ROOT / "Snakefile")]
    has_cores_option = any(CORES_OPTION.fullmatch(argument) for argument in arguments)
    if not has_cores_option and "SNAKEMAKE_PROFILE" not in os.environ:
        options += ["--cores", "all"]
    return [sys.executable, "-P", "-m", "snakemake", *options, *arguments]


def _resolve_bundled_path(argument: str) -> str:
    """Substitute the bundled config file or profile for a relative path that does not exist."""
    match = BUNDLED_PATH_ARGUMENT.fullmatch(argument)
    if match is None or Path(match["path"]).exists():
        return argument
    bundled_path = WORKFLOW_ROOT / match["path"]
    return f"{match['option'] or ''}{bundled_path}" if bundled_path.exists() else argument


def _check_config_paths(arguments: Sequence[str]) -> None:
    parser = ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--configfile", "--configfiles", nargs="*", type=Path, default=[])
    options, _ = parser.parse_known_args(arguments)
    for path in options.configfile:
        if not path.is_file():
            hint = (
                suggest_path(path)
                or suggest_path(WORKFLOW_ROOT / path).replace(f"{WORKFLOW_ROOT}/", "")
                or " If it is a target, put it before --configfile."
            )
            raise InputError(f"Config file {path} does not exist.{hint}")
        read_config_file(path)  # Snakemake loads it before the Snakefile can check it.
