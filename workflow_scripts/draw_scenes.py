"""Generate the images and captions of the built-in scenes dataset."""

from pathlib import Path

from xicpipe.data.scenes.generation import generate_scenes
from xicpipe.data.settings import ScenesConfig


def main(scenes: ScenesConfig, output_directory: Path) -> None:
    """Write the images and `scenes.json` into `output_directory`."""
    split_sizes = scenes.model_dump(exclude={"seed"})
    generate_scenes(output_directory, split_sizes, scenes.seed)
