"""Generate a table of captions in batches, and read a stored one."""

from collections.abc import Sequence
from itertools import batched
from pathlib import Path

import pandas as pd
import torch

from xicpipe.errors import InputError
from xicpipe.features.store import FeatureStore
from xicpipe.models.captioner import Captioner, Tokeniser, decode_text
from xicpipe.models.decoding import run_beam_search
from xicpipe.models.inputs import InputLoader, RegionInputLoader
from xicpipe.models.settings import DecodingConfig
from xicpipe.progress import track_progress
from xicpipe.runtime import Runtime
from xicpipe.storage.parquet import read_parquet


@torch.no_grad()
def generate_captions[ExampleT](
    model: Captioner,
    input_loader: InputLoader[ExampleT],
    examples: Sequence[ExampleT],
    decoding: DecodingConfig,
    runtime: Runtime,
) -> pd.DataFrame:
    """Return one row per example, with the columns `caption`, `tokens` and `log_probability`."""
    rows: list[tuple[str, list[int], float]] = []
    for batch in track_progress(list(batched(examples, runtime.batch_size)), "captions"):
        memory = model.compute_memory(input_loader.load_inputs(batch))
        result = run_beam_search(model, memory, decoding)
        texts = [_decode_and_validate(model.tokeniser, ids) for ids in result.token_ids]
        rows += zip(texts, result.token_ids, result.log_probabilities.tolist(), strict=True)
    return pd.DataFrame(rows, columns=["caption", "tokens", "log_probability"])


def caption_images(
    model: Captioner,
    store: FeatureStore,
    image_ids: Sequence[str],
    decoding: DecodingConfig,
    runtime: Runtime,
) -> pd.DataFrame:
    """Return `image_id` and the columns of `generate_captions`, for images in `store`."""
    input_loader = RegionInputLoader(store, model.device)
    captions = generate_captions(model, input_loader, image_ids, decoding, runtime)
    return pd.concat([pd.Series(image_ids, name="image_id"), captions], axis=1)


def read_captions(path: Path, store: FeatureStore, max_images: int | None) -> pd.DataFrame:
    """Read the first `max_images` captions, and return those of `store`, indexed by image id."""
    captions = read_parquet(path).iloc[:max_images].set_index("image_id")
    return captions[captions.index.isin(store.image_ids)]


def _decode_and_validate(tokenizer: Tokeniser, token_ids: Sequence[int]) -> str:
    """Return the caption's text, after checking the words of a possibly custom tokenizer.

    Later stages find a word by its index in `text.split()`, and its tokens by its span.
    """
    words = tokenizer.words(token_ids)
    text = decode_text(tokenizer, token_ids)
    offsets = [offset for word in words for offset in (word.start, word.stop)]
    boundaries = [0, *offsets, len(token_ids)]
    has_valid_spans = boundaries == sorted(boundaries) and all(
        word.start < word.stop for word in words
    )
    if not has_valid_spans or text.split() != [word.text for word in words]:
        raise InputError(
            f"`tokeniser.words` returned {words}. Each word must be text without spaces, and the "
            "token spans must be non-empty, disjoint and in order."
        )
    return text
