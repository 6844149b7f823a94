"""The synthetic scenes dataset, as `generate_scenes` writes it."""

from pathlib import Path

from xicpipe.data.annotations import ObjectAnnotation
from xicpipe.data.dataset import Dataset, Example
from xicpipe.data.scenes.index import INDEX_FILE, read_index


def read_dataset(directory: Path) -> Dataset:
    """Return the captions of every scene, in every style."""
    examples = [
        Example(scene.image_id, scene.file, scene.split, caption, style)
        for scene in read_index(directory)
        for style, captions in scene.captions.items()
        for caption in captions
    ]
    return Dataset(examples, [INDEX_FILE])


def read_object_annotations(directory: Path) -> dict[str, list[ObjectAnnotation]]:
    """Return the ground-truth objects of each image, largest first."""
    return {scene.image_id: scene.objects for scene in read_index(directory)}
