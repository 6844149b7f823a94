"""Compute per-image statistics of raw captions, which `corpus.scores` turns into metrics."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from xicpipe.errors import InputError
from xicpipe.metrics import corpus
from xicpipe.metrics.meteor import MeteorAligner
from xicpipe.metrics.msf1 import MsF1Scorer
from xicpipe.metrics.ngram import CiderScorer, compute_bleu_statistics
from xicpipe.metrics.rouge import RougeScorer
from xicpipe.metrics.spice import SpiceScorer
from xicpipe.metrics.tokenization import tokenize_captions
from xicpipe.progress import track_progress
from xicpipe.text.settings import TokenizerName

PAIRS_PER_BATCH = 10_000  # Bounds the memory.

type CaptionPair = tuple[int, str]  # (image index, tokenized caption)


class PreparedReferences:
    """A split's tokenized references, indexed for the metrics that need no Java.

    `Scorer.prepare` creates it. References and captions are tokens joined by spaces, and an image
    index is the image's position in `tokenized_references`.
    """

    def __init__(self, tokenized_references: Mapping[str, Sequence[str]]) -> None:
        self.sentences = list(tokenized_references.values())
        self._image_indices = {image_id: i for i, image_id in enumerate(tokenized_references)}
        self._cider = CiderScorer([[text.split() for text in group] for group in self.sentences])
        self._rouge_scorers = [RougeScorer(group) for group in self.sentences]

    def get_image_index(self, image_id: str) -> int:
        """Return the index of `image_id`, or raise `InputError` if it has no references."""
        if image_id not in self._image_indices:
            example_id = next(iter(self._image_indices))
            raise InputError(
                f"Image {image_id!r} has a caption but no references, whose IDs look like "
                f"{example_id!r}. Add its references, or remove the caption."
            )
        return self._image_indices[image_id]

    def compute_ngram_statistics(
        self, image_indices: Sequence[int], captions: Sequence[str]
    ) -> np.ndarray:
        """Return one row of `corpus.NGRAM_COLUMNS` per caption."""
        index = self._cider.index
        matches = index.match_captions(image_indices, [caption.split() for caption in captions])
        rouge_scores = [
            self._rouge_scorers[image_index].score_caption(caption)
            for image_index, caption in zip(image_indices, captions, strict=True)
        ]
        bleu_statistics = compute_bleu_statistics(index, matches)
        return np.column_stack([bleu_statistics, rouge_scores, self._cider.score_matches(matches)])

    def compute_cider(self, image_indices: Sequence[int], captions: Sequence[str]) -> np.ndarray:
        """Return the CIDEr-D score of each caption."""
        return self._cider.score_captions(image_indices, [caption.split() for caption in captions])

    def compute_ms_f1(self, image_indices: Sequence[int], captions: Sequence[str]) -> list[float]:
        """Return the MS-F1 score of each caption."""
        scorers = {index: MsF1Scorer(self.sentences[index]) for index in set(image_indices)}
        return [
            scorers[image_index].score_caption(caption)
            for image_index, caption in zip(image_indices, captions, strict=True)
        ]


class Scorer:
    """A context manager that computes the statistics of every caption metric.

    Only the `ptb` tokenizer needs `java`, and only it supports METEOR, MS-F1 and SPICE. METEOR's
    JVM starts on first use. The end of the `with` block kills it, and closes `spice`.
    """

    def __init__(
        self,
        java: Path | None,
        tokenizer_name: TokenizerName = "ptb",
        spice: SpiceScorer | None = None,
    ) -> None:
        is_english = tokenizer_name == "ptb"
        if spice and not is_english:
            raise ValueError(f"SPICE needs the `ptb` tokenizer, not `{tokenizer_name}`.")
        self._java = java
        self._tokenizer_name = tokenizer_name
        self._spice = spice
        self._meteor = MeteorAligner(java) if java and is_english else None
        self.columns = list(corpus.COLUMNS) if is_english else ["count", *corpus.NGRAM_COLUMNS]
        if spice:
            self.columns.append("spice")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._meteor:
            self._meteor.close()
        if self._spice:
            self._spice.close()

    def prepare(self, references: Mapping[str, Sequence[str]]) -> PreparedReferences:
        """Tokenize and index the raw references of each image ID.

        Pass the entire split, because CIDEr's document frequencies come from these references.
        """
        if not references:
            raise InputError("There are no references to score against. Pass at least one image.")
        for image_id, group in references.items():
            if isinstance(group, str) or len(group) == 0:
                raise InputError(f"Image {image_id!r} needs a list of one or more references.")
        texts = chain.from_iterable(references.values())
        tokenized = tokenize_captions(self._java, texts, self._tokenizer_name)
        return PreparedReferences(
            {
                image_id: [tokenized[text] for text in group]
                for image_id, group in references.items()
            }
        )

    def statistics(
        self, references: PreparedReferences, image_ids: Sequence[str], captions: Sequence[str]
    ) -> pd.DataFrame:
        """Return one row of `self.columns` per image ID and raw caption, in the same order.

        Each distinct pair of image and tokenized caption is scored once.
        """
        image_indices, tokenized_captions = self._encode_inputs(references, image_ids, captions)
        pairs, inverse = _deduplicate_pairs(zip(image_indices, tokenized_captions, strict=True))
        rows = np.empty((len(pairs), len(self.columns)))
        for start in track_progress(range(0, len(pairs), PAIRS_PER_BATCH), "Scoring captions"):
            batch = slice(start, start + PAIRS_PER_BATCH)
            rows[batch] = self._score_pairs(references, pairs[batch])
        return pd.DataFrame(rows[inverse], columns=self.columns, copy=False)

    def compute_cider(
        self, references: PreparedReferences, image_ids: Sequence[str], captions: Sequence[str]
    ) -> np.ndarray:
        """Return only the `cider` column of `statistics`, which is much faster."""
        return references.compute_cider(*self._encode_inputs(references, image_ids, captions))

    def _encode_inputs(
        self, references: PreparedReferences, image_ids: Sequence[str], captions: Sequence[str]
    ) -> tuple[list[int], list[str]]:
        """Return the image indices and the tokenized captions."""
        image_indices = [references.get_image_index(image_id) for image_id in image_ids]
        tokenized = tokenize_captions(self._java, captions, self._tokenizer_name)
        return image_indices, [tokenized[caption] for caption in captions]

    def _score_pairs(
        self, references: PreparedReferences, pairs: Sequence[CaptionPair]
    ) -> np.ndarray:
        """Return one row of `self.columns` per pair."""
        image_indices, captions = zip(*pairs, strict=True)
        reference_groups = [references.sentences[index] for index in image_indices]
        ngram_statistics = references.compute_ngram_statistics(image_indices, captions)
        values = dict(zip(corpus.NGRAM_COLUMNS, ngram_statistics.T, strict=True))
        values["count"] = np.ones(len(pairs))
        if self._meteor:
            meteor_statistics = self._meteor.compute_statistics(reference_groups, captions)
            values.update(zip(corpus.METEOR_COLUMNS, meteor_statistics.T, strict=True))
            values["ms_f1"] = references.compute_ms_f1(image_indices, captions)
        if self._spice:
            values["spice"] = self._spice.score_captions(reference_groups, captions)
        return np.column_stack([values[column] for column in self.columns])


def _deduplicate_pairs(pairs: Iterable[CaptionPair]) -> tuple[list[CaptionPair], np.ndarray]:
    """Return the unique pairs, sorted by image, and the index of each input pair among them."""
    ids_by_pair: dict[CaptionPair, int] = {}  # IDs follow the order of first occurrence.
    pair_ids = np.fromiter(
        (ids_by_pair.setdefault(pair, len(ids_by_pair)) for pair in pairs), np.int64
    )
    unique_pairs = sorted(ids_by_pair)
    sorted_index_by_id = np.argsort([ids_by_pair[pair] for pair in unique_pairs])
    return unique_pairs, sorted_index_by_id[pair_ids]
