"""Generate the scenes dataset from a seed."""

from collections.abc import Mapping
from pathlib import Path
from random import Random

from xicpipe.data.dataset import FACTUAL, SPLITS
from xicpipe.data.scenes.grammar import generate_factual_captions, generate_styled_captions
from xicpipe.data.scenes.index import IMAGE_DIRECTORY, Scene, write_index
from xicpipe.data.scenes.rendering import TINTS, render_image, sample_objects
from xicpipe.errors import InputError
from xicpipe.progress import track_progress
from xicpipe.storage.download import is_absent_or_empty


def generate_scenes(output_directory: Path, split_sizes: Mapping[str, int], seed: int) -> None:
    """Write the images and their index into `output_directory`, which must be absent or empty.

    An image and its captions depend only on `seed`, the split and the image's index in it.
    """
    if not is_absent_or_empty(output_directory):
        raise InputError(
            f"{output_directory} already contains data. Use a new or empty directory for scenes."
        )
    (output_directory / IMAGE_DIRECTORY).mkdir(parents=True)
    scene_keys = [(split, index) for split in SPLITS for index in range(split_sizes[split])]
    scenes = [
        _generate_scene(output_directory, seed, split, index)
        for split, index in track_progress(scene_keys, "Generating scenes")
    ]
    write_index(output_directory, scenes)


def _generate_scene(output_directory: Path, seed: int, split: str, index: int) -> Scene:
    # The streams are separate, so that a change to the grammar changes no image.
    image_rng = Random(f"{seed}/{split}/{index}/picture")
    caption_rng = Random(f"{seed}/{split}/{index}/captions")
    objects = sample_objects(image_rng)
    tint = image_rng.choice(list(TINTS))
    captions = {
        FACTUAL: generate_factual_captions(objects, caption_rng),
        **generate_styled_captions(objects, tint),
    }
    scene = Scene(f"{split}_{index:05}.png", split, captions, objects, tint)
    render_image(objects, tint, image_rng).save(output_directory / scene.file)
    return scene
