"""One tiny study in Flickr8k's layout, run once per session."""

from functools import cache

import numpy as np
import pytest
from PIL import Image

from tests.programs import require_program
from tests.workflow.project import TINY_CONFIG, Project

IMAGE_COUNTS = {"train": 24, "dev": 4, "test": 6}
DARK_CAPTIONS = ["A dog chases a cat.", "A dog and a cat."]
BRIGHT_CAPTIONS = ["The cat sleeps in the sun."]


def write_flickr8k_layout(directory):
    """Write noise images: even indices are dark, odd ones bright, with captions to match."""
    (directory / "images").mkdir(parents=True)
    rng = np.random.default_rng(0)
    caption_lines = []
    for split, image_count in IMAGE_COUNTS.items():
        image_ids = [f"{split}{index}.png" for index in range(image_count)]
        (directory / f"Flickr_8k.{split}Images.txt").write_text("\n".join(image_ids))
        for index, image_id in enumerate(image_ids):
            is_bright = index % 2 == 1
            pixels = rng.integers(100, size=(40, 50, 3), dtype=np.uint8) + (150 if is_bright else 0)
            Image.fromarray(pixels).save(directory / "images" / image_id)
            captions = BRIGHT_CAPTIONS if is_bright else DARK_CAPTIONS
            caption_lines += [f"{image_id}#{k}\t{text}" for k, text in enumerate(captions)]
    (directory / "Flickr8k.token.txt").write_text("\n".join(caption_lines))


@cache  # Each conftest.py that imports the fixture gets its own instance of the fixture.
def build_finished_project(directory, pretrained_directories):
    """Create the project in `directory`, and run its study to the end."""
    project = Project(directory, TINY_CONFIG)
    write_flickr8k_layout(project / "data")
    project.copy_directories(pretrained_directories)
    project.run_snakemake()
    return project


@pytest.fixture(scope="session")
def finished_project(tmp_path_factory, pretrained_directories):
    """Return the project after a complete run. Tests must not modify it."""
    require_program("java")
    directory = tmp_path_factory.getbasetemp() / "finished-project"
    return build_finished_project(directory, tuple(pretrained_directories))
