"""Detect a degenerate captioner from its test captions, and select sample captions.

The checks use no score, because a low score can also mean hard data or unusual references. The
human references calibrate them, so that a small grammar or repetitive data is not flagged.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import pandas as pd

from xicpipe.data.dataset import FACTUAL
from xicpipe.report.labels import format_count
from xicpipe.text.settings import TokenizerName
from xicpipe.text.tokenization import split_words

SAMPLE_COUNT = 4
# A caption loops if this fraction of its words repeat the previous word or an earlier word pair.
MIN_LOOP_FRACTION = 1 / 3
# A defect must affect this fraction of the captions, and be this many times rarer in references.
MIN_DEFECT_FRACTION = 0.5
MIN_REFERENCE_RATIO = 2
MIN_COPY_COUNT = 3  # Two images can have the same correct caption.
MIN_VOCABULARY_SIZE = 10
MIN_REFERENCE_VOCABULARY_RATIO = 4
# Fluent captions have more of their word pairs in the references, if those have enough pairs.
MIN_ATTESTED_PAIR_FRACTION = 0.05
MIN_REFERENCE_PAIR_COUNT = 500

type Words = tuple[str, ...]


class SampleCaption(NamedTuple):
    """One generated caption, beside the first reference for the same image and style."""

    image_id: str
    style: str
    caption: str
    reference: str


class CaptionerCheck(NamedTuple):
    """The result of checking one captioner's test captions."""

    model: str
    is_stylish: bool
    defects: list[str]
    """One clause per failed check. The captioner is degenerate if there is any."""
    samples: list[SampleCaption]


def check_captioner(
    model: str, captions: pd.DataFrame, references: pd.DataFrame, tokenizer_name: TokenizerName
) -> CaptionerCheck:
    """Check the test `captions` of `model` against the test `references`.

    Both have the columns `image_id`, `style` and `caption`. Without `style`, captions are factual.
    """
    is_stylish = "style" in captions
    if not is_stylish:
        captions = captions.assign(style=FACTUAL)
    keys = ["image_id", "style"]
    first_references = references.drop_duplicates(keys).rename(columns={"caption": "reference"})
    examples = captions[[*keys, "caption"]].merge(first_references[[*keys, "reference"]], on=keys)

    def tokenize_texts(texts: pd.Series) -> list[Words]:
        return [tuple(split_words(text, tokenizer_name)) for text in texts]

    generated = tokenize_texts(examples.caption)
    defects = [
        *_find_repetition(generated, tokenize_texts(examples.reference), list(examples["style"])),
        *_find_unattested_pairs(generated, tokenize_texts(references.caption)),
    ]
    return CaptionerCheck(model, is_stylish, defects, _select_samples(examples))


def _find_repetition(
    captions: Sequence[Words], references: Sequence[Words], styles: Sequence[str]
) -> Iterator[str]:
    """Describe repetition within and across `captions`. `references` has one item for each."""
    counts_by_defect = {
        "are empty or repeat themselves": [
            sum(map(_is_malformed, texts)) for texts in (captions, references)
        ],
        "are the same for different images": [
            _count_modal_copies(texts, styles) for texts in (captions, references)
        ],
    }
    for defect, (count, reference_count) in counts_by_defect.items():
        is_frequent = count >= MIN_DEFECT_FRACTION * len(captions)
        if is_frequent and count > MIN_REFERENCE_RATIO * reference_count:
            yield f"{count:,} of {format_count(len(captions), 'test caption')} {defect}"

    vocabulary_size = len(set().union(*captions))
    reference_size = len(set().union(*references))
    if vocabulary_size < min(MIN_VOCABULARY_SIZE, reference_size / MIN_REFERENCE_VOCABULARY_RATIO):
        yield (
            f"the captions use {format_count(vocabulary_size, 'distinct word')}, where as many "
            f"references use {reference_size:,}"
        )


def _find_unattested_pairs(captions: Sequence[Words], references: Sequence[Words]) -> Iterator[str]:
    """Describe `captions` that are random sequences of words, as an untrained model's are."""
    reference_pairs = {pair for words in references for pair in pairwise(words)}
    is_attested = [pair in reference_pairs for words in captions for pair in pairwise(words)]
    has_enough_references = len(reference_pairs) >= MIN_REFERENCE_PAIR_COUNT
    if has_enough_references and sum(is_attested) < MIN_ATTESTED_PAIR_FRACTION * len(is_attested):
        yield (
            f"only {sum(is_attested):,} of the captions' {len(is_attested):,} word pairs occur in "
            "any reference"
        )


def _is_malformed(words: Words) -> bool:
    """Return whether a caption is empty or loops."""
    pairs = list(pairwise(words))
    repeat_count = sum(
        pair[0] == pair[1] or pair in pairs[:index] for index, pair in enumerate(pairs)
    )
    return repeat_count >= MIN_LOOP_FRACTION * len(words)


def _count_modal_copies(captions: Sequence[Words], styles: Sequence[str]) -> int:
    """Count the captions that equal the most frequent caption of their style."""
    modal_counts: dict[str, int] = {}
    for (style, _), count in Counter(zip(styles, captions, strict=True)).most_common():
        modal_counts.setdefault(style, count)
    return sum(count for count in modal_counts.values() if count >= MIN_COPY_COUNT)


def _select_samples(examples: pd.DataFrame) -> list[SampleCaption]:
    """Return one example of each of the first images, cycling through the styles."""
    image_ids = examples.image_id.unique()[:SAMPLE_COUNT]
    samples = []
    for index, image_id in enumerate(image_ids):
        image_rows = examples[examples.image_id == image_id]
        samples.append(SampleCaption(*image_rows.iloc[index % len(image_rows)]))
    return samples
