"""Three small studies that xicpipe 0.1.0 ran, in one project with their configs and inputs.

- `complete` has every stage, on scenes.
- `frozen` has a user's images and captions and a DETR detector, and is frozen.
- `custom` has the example captioner and method, and reuses the features of `complete`.
"""

import io
import lzma
import tarfile
from functools import cache
from pathlib import Path

from tests.workflow.project import Project

ARCHIVE_PATH = Path(__file__).with_name("studies-0.1.0.tar.xz")
STUDY_NAMES = ["complete", "frozen", "custom"]


@cache
def decompress_archive():
    return lzma.decompress(ARCHIVE_PATH.read_bytes())


def unpack_released_project(directory, study_name):
    """Unpack the project beside the current source code, and select one study's config."""
    with tarfile.open(fileobj=io.BytesIO(decompress_archive())) as archive:
        archive.extractall(directory, filter="tar")
    project = Project(directory, config_file=f"{study_name}.yaml")
    project.copy_source()
    return project
