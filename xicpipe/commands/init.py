"""`xicpipe init`: validate a custom dataset, and write a config that is sized for it."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from xicpipe.commands.config_template import count_images_by_split, render_config
from xicpipe.commands.terminal import print_text
from xicpipe.data.dataset import SPLITS, Example, load_dataset
from xicpipe.data.validation import validate_dataset
from xicpipe.errors import InputError, suggest_path
from xicpipe.report.labels import format_count
from xicpipe.settings import StudyConfig, load_settings

DEFAULT_CONFIG_PATH = Path("config.yaml")
MIN_RECOMMENDED_TEST_IMAGES = 30


def run_init(
    captions_path: Path,
    image_directory: Path,
    config_path: Path = DEFAULT_CONFIG_PATH,
    image_column: str | None = None,
    caption_column: str | None = None,
) -> None:
    """Write a new config to `config_path`. An existing file is never overwritten."""
    if config_path.exists():
        raise InputError(f"{config_path} already exists. Move it, or pass another path to --out.")
    options = {"image_column": image_column, "caption_column": caption_column}
    columns: dict[str, Any] = {key: name for key, name in options.items() if name is not None}
    dataset = load_dataset(
        "own", image_directory, limit={}, split={}, captions_path=captions_path, **columns
    )
    validate_dataset(dataset, image_directory)
    config_text = render_config(
        dataset.examples, captions_path, image_directory, config_path, columns
    )
    settings = load_settings(yaml.safe_load(config_text))
    try:
        with config_path.open("x", encoding="utf-8") as file:
            file.write(config_text)
    except OSError as error:
        raise InputError(
            f"{config_path}: {error.strerror}.{suggest_path(config_path.parent)}"
        ) from None
    _print_summary(dataset.examples, settings, config_path)


def _print_summary(examples: Sequence[Example], settings: StudyConfig, config_path: Path) -> None:
    image_counts = count_images_by_split(examples)
    split_sizes = ", ".join(f"{image_counts[split]:,} {split}" for split in SPLITS)
    print_text(
        f"Wrote {config_path} for {format_count(len(examples), 'caption')}. Images: {split_sizes}."
    )
    if image_counts["test"] < MIN_RECOMMENDED_TEST_IMAGES:
        print_text(
            f"Every table will be computed from {format_count(image_counts['test'], 'test image')}."
            " Add images, or raise `data.split.test` if your file defines no test split."
        )
    print_text(f"Stages: {', '.join(settings.stages)}. Tokenizer: {settings.tokeniser}.")
    command = "xicpipe run"
    if config_path != DEFAULT_CONFIG_PATH:
        command += f" --configfile={shlex.quote(str(config_path))}"
    print_text(f"Next, in this directory: {command}")
