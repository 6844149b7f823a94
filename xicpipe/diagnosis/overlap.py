"""Compute the word overlaps between generated captions, dense captions and references."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from xicpipe.diagnosis.schema import OVERLAP_COUNT_COLUMNS
from xicpipe.text.settings import TokenizerName
from xicpipe.text.tokenization import split_context_words, split_words

STOP_WORDS_PATH = Path(__file__).with_name("stop_words.txt")

type Overlaps = dict[str, set[str]]


def extract_content_words(
    sentences: Iterable[str],
    tokenizer: TokenizerName = "ptb",
    split_text: Callable[[str, TokenizerName], list[str]] = split_words,
) -> set[str]:
    """Return the distinct words of `sentences`.

    The stop words are English, so they are removed only with the "ptb" tokenizer.
    """
    words = split_text(" ".join(sentences), tokenizer)
    if tokenizer != "ptb":
        return set(words)
    # Split at hyphens and apostrophes, so "dog's", "dog 's" and BERT's "dog ' s" give the same set.
    text = " ".join(words).replace(" n't", "n't")
    return set(re.findall(r"[^-' ]+", text)) - _load_stop_words()


def compute_overlaps(
    generated_captions: Iterable[str],
    dense_captions: Iterable[str],
    references: Iterable[str],
    tokenizer: TokenizerName = "ptb",
) -> Overlaps:
    """Return the content words in each set of `schema.OVERLAP_FORMULAS`."""
    generated_words = extract_content_words(generated_captions, tokenizer)
    reference_words = extract_content_words(references, tokenizer)
    dense_words = extract_content_words(dense_captions, tokenizer, split_context_words)
    copied_words = generated_words & dense_words
    return {
        "shared": copied_words,
        "shared_right": copied_words & reference_words,
        "shared_wrong": copied_words - reference_words,
        "right": generated_words & reference_words,
    }


def compute_case_overlaps(case: Mapping[Any, Any]) -> dict[str, Overlaps]:
    """Return the overlaps of one row of the cases, for each of `schema.VIEWS`."""
    captions_by_view = {"current": [case["caption"]], "others": case["other_captions"]}
    return {
        view: compute_overlaps(
            captions, case["dense_captions"], case["references"], case["tokeniser"]
        )
        for view, captions in captions_by_view.items()
    }


def count_overlaps(cases: pd.DataFrame) -> pd.DataFrame:
    """Return the size of every overlap, with `OVERLAP_COUNT_COLUMNS` and the index of `cases`."""
    rows = [
        [
            len(words)
            for overlaps in compute_case_overlaps(case).values()
            for words in overlaps.values()
        ]
        for case in cases.to_dict("records")
    ]
    return pd.DataFrame(rows, index=cases.index, columns=OVERLAP_COUNT_COLUMNS, dtype="int64")


@cache
def _load_stop_words() -> frozenset[str]:
    lines = STOP_WORDS_PATH.read_text(encoding="utf-8").splitlines()
    return frozenset(line for line in lines if not line.startswith("#"))
