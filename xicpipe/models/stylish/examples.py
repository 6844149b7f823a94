"""The examples of the stylish captioners and their texts. This module imports no torch."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from xicpipe.errors import InputError
from xicpipe.storage.parquet import read_parquet

type StyledExample = tuple[str, str]  # An image id and a style.


class Request(NamedTuple):
    """The three inputs of a stylish captioner, which a diagnosis replaces one at a time."""

    image: str | None  # The image id of the grid features, or None for the mean training image.
    dense: str | None  # The image id of the dense captions, or None for empty ones.
    style: str


def create_request(example: StyledExample) -> Request:
    """Return the request whose grid features and dense captions are both the example's."""
    image_id, style = example
    return Request(image_id, image_id, style)


def read_styled_captions(dataset_path: Path, split: str) -> dict[StyledExample, list[str]]:
    """Return the reference captions of each example in `split`."""
    rows = read_parquet(dataset_path, filters=[("split", "==", split)])
    if rows["style"].nunique() < 2:
        raise InputError(f"The {split} captions have one style. Remove `style` from `stages`.")
    captions: dict[StyledExample, list[str]] = {}
    for image_id, style, caption in rows[["image_id", "style", "caption"]].to_numpy():
        captions.setdefault((image_id, style), []).append(caption)
    return captions


def read_dense_captions(paths: Sequence[Path]) -> dict[str, list[str]]:
    """Return the dense captions in the Parquet files at `paths`, by image id."""
    rows = read_parquet(paths)
    return {
        image_id: captions.tolist()
        for image_id, captions in zip(rows.image_id, rows.captions, strict=True)
    }
