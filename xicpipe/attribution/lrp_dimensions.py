"""LRP of one word, resolved to each feature dimension of each region."""

from collections.abc import Mapping, Sequence

import pandas as pd

from xicpipe.attribution.settings import ExampleConfig
from xicpipe.errors import InputError
from xicpipe.features.regions import NO_LABEL
from xicpipe.features.store import FeatureStore
from xicpipe.models.captioner import Captioner, pad_sequences
from xicpipe.models.inputs import RegionInputLoader

DIMENSION_COLUMNS = ["image_id", "position", "word", "region", "label", "dimension", "relevance"]


def find_example_position(example: ExampleConfig, captions: Mapping[str, str]) -> int:
    """Return the position of `example.word` in the caption of `example.image`."""
    if example.image not in captions:
        raise InputError(f"`attribution.example.image`: {example.image} is not a test image.")
    caption = captions[example.image]
    words = caption.split()
    if example.word not in words:
        raise InputError(
            f"`attribution.example.word` is {example.word!r}, and must be a word of the caption "
            f"{caption!r}."
        )
    return words.index(example.word)


def compute_dimension_relevance(
    model: Captioner,
    store: FeatureStore,
    image_id: str,
    token_ids: Sequence[int],
    position: int,
    epsilon: float,
) -> pd.DataFrame:
    """Compute one row of `DIMENSION_COLUMNS` per feature value, for the word at `position`."""
    word = model.tokeniser.words(token_ids)[position]
    inputs = RegionInputLoader(store, model.device).load_inputs([image_id])
    padded_token_ids, _ = pad_sequences([token_ids], model.device)
    relevance = model.propagate_relevance(inputs, padded_token_ids, epsilon)
    feature_relevance = relevance.compute_feature_relevance(slice(word.start, word.stop))
    label_names = [
        "" if label == NO_LABEL else store.class_names[label]
        for label in store.get_regions([image_id]).labels[0]
    ]
    rows = [
        (image_id, position, word.text, region, label_names[region], dimension, value)
        for region, values in enumerate(feature_relevance[inputs["mask"]].tolist())
        for dimension, value in enumerate(values)
    ]
    return pd.DataFrame(rows, columns=DIMENSION_COLUMNS)
