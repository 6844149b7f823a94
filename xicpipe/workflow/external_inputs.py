"""Validate inputs from outside the study: users' files, pretrained models and source studies.

They are checked before planning. If an input is missing while a job's outputs exist, Snakemake
accepts those outputs and reports that there is nothing to be done.
"""

import re
from pathlib import Path

from xicpipe.errors import InputError, suggest_path
from xicpipe.workflow.layout import StudyLayout

HUB_ID_PATTERN = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def require_file(key: str, path: Path) -> Path:
    """Return `path`, the value of the setting `key`, after checking that it is a file."""
    if not path.is_file():
        raise InputError(f"`{key}` is {path}, which is not a file.{suggest_path(path)}")
    return path


def require_directory(key: str, path: Path) -> Path:
    """Return `path`, the value of the setting `key`, after checking that it is a directory."""
    if not path.is_dir():
        raise InputError(f"`{key}` is {path}, which is not a directory.{suggest_path(path)}")
    return path


def get_optional_file(parameter: str, key: str, path: Path | None) -> dict[str, Path]:
    """Return `{parameter: path}` for a setting that names a file, or nothing if it is null."""
    return {parameter: require_file(key, path)} if path else {}


def resolve_model_directory(layout: StudyLayout, name: str) -> Path:
    """Return the directory of a pretrained model that is named by path or by Hugging Face id."""
    if Path(name).is_dir():
        directory = Path(name)
    elif HUB_ID_PATTERN.fullmatch(name):
        directory = layout.downloads_directory / "models" / name
    else:
        raise InputError(
            f"The model {name} is neither a directory nor an id such as owner/name."
            f"{suggest_path(Path(name))}"
        )
    weight_files = [*directory.glob("*.safetensors"), *directory.glob("*.bin")]
    is_complete = bool(weight_files) and (directory / "config.json").is_file()
    if directory.is_dir() and not is_complete:  # A scratch disk may have been purged in part.
        raise InputError(
            f"{directory} lacks its config.json or its weights. Restore them. "
            "If it is a download, delete the directory and run `fetch`."
        )
    return directory


def require_source_study(
    section: str, source_study: Path, layout: StudyLayout, required_files: list[Path]
) -> None:
    """Check that `<section>.from` names another study, which has all `required_files`."""
    is_same_study = source_study.resolve() == layout.study_directory.resolve()
    if is_same_study or not required_files or not all(map(Path.exists, required_files)):
        raise InputError(
            f"`{section}.from` is {source_study}, which is not the directory of another study that "
            f"has computed its {section}.{suggest_path(source_study) or ' Run that study first.'}"
        )
