"""Read and write `scenes.json`, which lists each image's captions and ground-truth objects."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from xicpipe.data.annotations import ObjectAnnotation
from xicpipe.errors import InputError
from xicpipe.storage.text_files import read_text_file

FORMAT_VERSION = 1
INDEX_FILE = "scenes.json"
IMAGE_DIRECTORY = "pictures"
REGENERATE_HINT = "Generate the scenes again."


class Scene(NamedTuple):
    """One image's entry in the index. The field names are its JSON keys."""

    image_id: str  # The image's file name.
    split: str
    captions: dict[str, list[str]]  # By style.
    objects: list[ObjectAnnotation]  # Largest first.
    tint: str  # The name of the background color.

    @property
    def file(self) -> str:
        """Return the image's path, relative to the data directory."""
        return f"{IMAGE_DIRECTORY}/{self.image_id}"


def write_index(directory: Path, scenes: Iterable[Scene]) -> None:
    """Write the index of `scenes` into `directory`."""
    index = {"format": FORMAT_VERSION, "scenes": [_serialize_scene(scene) for scene in scenes]}
    (directory / INDEX_FILE).write_text(json.dumps(index) + "\n", encoding="utf-8")


def read_index(directory: Path) -> list[Scene]:
    """Return the scenes that the index in `directory` lists."""
    path = directory / INDEX_FILE
    try:
        index = json.loads(read_text_file(path))
        if index["format"] != FORMAT_VERSION:
            raise InputError(
                f"{path} has format {index['format']}, not {FORMAT_VERSION}. {REGENERATE_HINT}"
            )
        return [_deserialize_scene(entry) for entry in index["scenes"]]
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is corrupt or is not a scene index. {REGENERATE_HINT}") from None


def _serialize_scene(scene: Scene) -> dict[str, Any]:
    return {**scene._asdict(), "objects": [annotation._asdict() for annotation in scene.objects]}


def _deserialize_scene(entry: dict[str, Any]) -> Scene:
    objects = [
        ObjectAnnotation(fields["name"], fields["colour"], tuple(fields["box"]))
        for fields in entry["objects"]
    ]
    return Scene(entry["image_id"], entry["split"], entry["captions"], objects, entry["tint"])
