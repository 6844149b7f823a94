"""Vectorized n-gram matching, and the two metrics built on it: BLEU and CIDEr-D.

BLEU is from Papineni et al. (2002), and CIDEr-D from Vedantam, Zitnick and Parikh (2015). Both
follow pycocoevalcap's conventions. An image index is the image's position in the references, and
`order_index` is n - 1 for n-grams.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

MAX_ORDER = 4
# Two non-negative integers (a, b) are packed into one sortable key, a * KEY_BASE + b.
KEY_BASE = 1 << 32
CIDER_LENGTH_SIGMA = 6.0
CIDER_SCALE = 10.0

type Tokens = Sequence[str]


@dataclass(frozen=True)
class NgramCounts:
    """A sparse [sentence, n-gram] count matrix of one order, as three parallel arrays."""

    sentence_indices: np.ndarray
    ngram_ids: np.ndarray
    counts: np.ndarray


@dataclass(frozen=True)
class NgramOverlap:
    """The n-grams of one order that captions have in common with their images' references.

    Match k pairs entry `caption_entries[k]` of `captions` with entry `reference_entries[k]` of
    `references`. The two entries have the same image and the same n-gram.
    """

    captions: NgramCounts
    references: NgramCounts
    caption_entries: np.ndarray
    reference_entries: np.ndarray


@dataclass(frozen=True)
class CaptionMatches:
    """A batch of captions, matched against the references of their images."""

    image_indices: np.ndarray  # [captions]
    caption_lengths: np.ndarray  # [captions], in tokens
    overlaps: list[NgramOverlap]  # One per order.


class NgramIndex:
    """The n-gram counts of a split's references, which are nested as image, reference, token.

    An n-gram's key packs the ID of its first n - 1 words with the ID of its last word. Its ID is
    the index of that key among the references' sorted keys. Unseen n-grams get higher IDs.
    """

    def __init__(self, references: Sequence[Sequence[Tokens]]) -> None:
        self.references_per_image = np.array([len(group) for group in references], dtype=np.int64)
        if len(references) == 0 or not self.references_per_image.all():
            raise ValueError("`references` needs at least one image, and a reference per image.")
        sentences = list(chain.from_iterable(references))
        self.reference_images = np.repeat(np.arange(len(references)), self.references_per_image)
        self.reference_lengths = _count_tokens(sentences)
        self._word_ids = _assign_word_ids({}, sentences)
        # With no indexed keys, every n-gram is unseen, so its ID is its index among the new keys.
        self._ngram_keys = [np.empty(0, np.int64)] * MAX_ORDER
        unsorted_counts, self._ngram_keys = self._count_ngrams(sentences)
        self.reference_counts = [self._sort_entries(counts) for counts in unsorted_counts]
        # For each order, the packed (image index, n-gram ID) of each entry, in ascending order.
        self.entry_keys = [
            self.reference_images[counts.sentence_indices] * KEY_BASE + counts.ngram_ids
            for counts in self.reference_counts
        ]

    def match_captions(
        self, image_indices: Sequence[int] | np.ndarray, captions: Sequence[Tokens]
    ) -> CaptionMatches:
        """Find the n-grams that each caption has in common with the references of its image."""
        caption_images = np.asarray(image_indices, dtype=np.int64)
        if len(caption_images) != len(captions):
            raise ValueError(f"Got {len(caption_images)} images for {len(captions)} captions.")
        image_count = len(self.references_per_image)
        if ((caption_images < 0) | (caption_images >= image_count)).any():
            raise IndexError(f"`image_indices` must be in the range 0 to {image_count - 1}.")
        caption_counts, _ = self._count_ngrams(captions)
        overlaps = []
        for order_index, counts in enumerate(caption_counts):
            keys = caption_images[counts.sentence_indices] * KEY_BASE + counts.ngram_ids
            matched_entries = _join_sorted(keys, self.entry_keys[order_index])
            reference_counts = self.reference_counts[order_index]
            overlaps.append(NgramOverlap(counts, reference_counts, *matched_entries))
        return CaptionMatches(caption_images, _count_tokens(captions), overlaps)

    def _count_ngrams(
        self, sentences: Sequence[Tokens]
    ) -> tuple[list[NgramCounts], list[np.ndarray]]:
        """Return the counts and the sorted unique keys of the n-grams, for each order."""
        word_ids = _assign_word_ids(self._word_ids, sentences)
        # These three arrays have one entry per token of the concatenated sentences.
        token_ids = np.fromiter(map(word_ids.__getitem__, chain.from_iterable(sentences)), np.int64)
        lengths = _count_tokens(sentences)
        sentence_indices = np.repeat(np.arange(len(sentences)), lengths)
        sentence_ends = np.cumsum(lengths)[sentence_indices]

        starts = np.arange(len(token_ids))
        ngram_ids = np.zeros_like(token_ids)
        counts_by_order = []
        keys_by_order = []
        for order_index, reference_keys in enumerate(self._ngram_keys):
            # Extend each n-gram of the previous order by one token, unless its sentence has ended.
            is_extendable = starts + order_index < sentence_ends[starts]
            starts = starts[is_extendable]
            keys = ngram_ids[is_extendable] * KEY_BASE + token_ids[starts + order_index]
            unique_keys, inverse = np.unique(keys, return_inverse=True)
            ngram_ids = _assign_ngram_ids(unique_keys, reference_keys)[inverse]
            occurrences = sentence_indices[starts] * KEY_BASE + ngram_ids
            entries, counts = np.unique(occurrences, return_counts=True)
            counts_by_order.append(NgramCounts(entries // KEY_BASE, entries % KEY_BASE, counts))
            keys_by_order.append(unique_keys)
        return counts_by_order, keys_by_order

    def _sort_entries(self, counts: NgramCounts) -> NgramCounts:
        """Sort the references' entries by image, then by n-gram ID."""
        order = np.lexsort((counts.ngram_ids, self.reference_images[counts.sentence_indices]))
        return NgramCounts(
            counts.sentence_indices[order], counts.ngram_ids[order], counts.counts[order]
        )


def compute_bleu_statistics(index: NgramIndex, matches: CaptionMatches) -> np.ndarray:
    """Return one row of `corpus.BLEU_COLUMNS` per caption."""
    lengths = matches.caption_lengths
    ngram_counts = [np.maximum(lengths - order_index, 0) for order_index in range(MAX_ORDER)]
    match_counts = [_count_clipped_matches(overlap, len(lengths)) for overlap in matches.overlaps]
    return np.column_stack([_find_closest_lengths(index, matches), *ngram_counts, *match_counts])


def _count_clipped_matches(overlap: NgramOverlap, caption_count: int) -> np.ndarray:
    """Count each caption's n-grams, each clipped to its maximum count in any one reference."""
    max_counts = np.zeros_like(overlap.captions.counts)
    reference_counts = overlap.references.counts[overlap.reference_entries]
    np.maximum.at(max_counts, overlap.caption_entries, reference_counts)
    clipped_counts = np.minimum(overlap.captions.counts, max_counts)
    return np.bincount(overlap.captions.sentence_indices, clipped_counts, caption_count)


def _find_closest_lengths(index: NgramIndex, matches: CaptionMatches) -> np.ndarray:
    """Return the reference length closest to each caption's length. Ties go to the shorter."""
    caption_indices, reference_indices = _join_sorted(matches.image_indices, index.reference_images)
    reference_lengths = index.reference_lengths[reference_indices]
    distances = abs(reference_lengths - matches.caption_lengths[caption_indices])
    min_keys = np.full(len(matches.image_indices), np.iinfo(np.int64).max)
    np.minimum.at(min_keys, caption_indices, distances * KEY_BASE + reference_lengths)
    return min_keys % KEY_BASE


class CiderScorer:
    """CIDEr-D, with document frequencies from `references`, nested as image, reference, token."""

    def __init__(self, references: Sequence[Sequence[Tokens]]) -> None:
        self.index = NgramIndex(references)
        self._idf = [_compute_idf(keys, len(references)) for keys in self.index.entry_keys]
        self._reference_norms = [
            _compute_tfidf_norms(counts, idf[counts.ngram_ids], len(self.index.reference_lengths))
            for counts, idf in zip(self.index.reference_counts, self._idf, strict=True)
        ]

    def score_captions(
        self, image_indices: Sequence[int], captions: Sequence[Tokens]
    ) -> np.ndarray:
        """Return the score of each caption against the references of its image."""
        return self.score_matches(self.index.match_captions(image_indices, captions))

    def score_matches(self, matches: CaptionMatches) -> np.ndarray:
        """Return the score of each caption in a result of `self.index.match_captions`."""
        total = sum(self._sum_similarities(matches, index) for index in range(MAX_ORDER))
        reference_counts = self.index.references_per_image[matches.image_indices]
        return CIDER_SCALE * total / (MAX_ORDER * reference_counts)

    def _sum_similarities(self, matches: CaptionMatches, order_index: int) -> np.ndarray:
        """Sum clipped cosine similarity times length penalty over each caption's references."""
        overlap = matches.overlaps[order_index]
        caption_count = len(matches.image_indices)
        # Clipping maps every unseen n-gram to the last IDF entry.
        idf = self._idf[order_index].take(overlap.captions.ngram_ids, mode="clip")
        caption_norms = _compute_tfidf_norms(overlap.captions, idf, caption_count)

        # From here on, each array has one entry per match.
        caption_indices = overlap.captions.sentence_indices[overlap.caption_entries]
        reference_indices = overlap.references.sentence_indices[overlap.reference_entries]
        reference_counts = overlap.references.counts[overlap.reference_entries]
        caption_counts = overlap.captions.counts[overlap.caption_entries]
        clipped_counts = np.minimum(caption_counts, reference_counts)
        products = clipped_counts * reference_counts * idf[overlap.caption_entries] ** 2
        reference_norms = self._reference_norms[order_index][reference_indices]
        norms = caption_norms[caption_indices] * reference_norms
        reference_lengths = self.index.reference_lengths[reference_indices]
        length_differences = matches.caption_lengths[caption_indices] - reference_lengths
        length_penalties = np.exp(-0.5 * (length_differences / CIDER_LENGTH_SIGMA) ** 2)
        return np.bincount(caption_indices, products / norms * length_penalties, caption_count)


def _compute_idf(entry_keys: np.ndarray, image_count: int) -> np.ndarray:
    """Return each n-gram's IDF, and a last entry for unseen n-grams, with document frequency 1."""
    document_frequencies = np.bincount(np.unique(entry_keys) % KEY_BASE)
    return np.log(image_count / np.append(document_frequencies, 1))


def _compute_tfidf_norms(counts: NgramCounts, idf: np.ndarray, sentence_count: int) -> np.ndarray:
    """Return each sentence's TF-IDF norm, or 1 for a zero vector, whose dot products are all 0."""
    squares = (counts.counts * idf) ** 2
    norms = np.sqrt(np.bincount(counts.sentence_indices, squares, sentence_count))
    return np.where(norms > 0, norms, 1.0)


def _join_sorted(values: np.ndarray, sorted_values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return every index pair (i, j) with `values[i] == sorted_values[j]`, in ascending order."""
    run_starts = np.searchsorted(sorted_values, values)
    run_lengths = np.searchsorted(sorted_values, values, side="right") - run_starts
    left_indices = np.repeat(np.arange(len(values)), run_lengths)
    offsets = run_starts + run_lengths - np.cumsum(run_lengths)
    return left_indices, np.arange(len(left_indices)) + offsets[left_indices]


def _count_tokens(sentences: Sequence[Tokens]) -> np.ndarray:
    return np.fromiter(map(len, sentences), np.int64)


def _assign_word_ids(word_ids: dict[str, int], sentences: Sequence[Tokens]) -> dict[str, int]:
    """Return a copy of `word_ids` that also has an ID for each new word of `sentences`."""
    if any(isinstance(sentence, str) for sentence in sentences):
        raise TypeError("A sentence must be a sequence of tokens, not a string.")
    # Sorting makes a caption's terms sum in the same order in any batch.
    new_words = sorted(set(chain.from_iterable(sentences)).difference(word_ids))
    return word_ids | {word: word_id for word_id, word in enumerate(new_words, len(word_ids))}


def _assign_ngram_ids(keys: np.ndarray, reference_keys: np.ndarray) -> np.ndarray:
    """Return each key's index in the sorted `reference_keys`, or a higher ID if it is not there."""
    ngram_ids = len(reference_keys) + np.arange(len(keys))
    key_indices, reference_indices = _join_sorted(keys, reference_keys)
    ngram_ids[key_indices] = reference_indices
    return ngram_ids
