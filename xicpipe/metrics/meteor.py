"""Additive statistics of METEOR 1.5 (Denkowski and Lavie, 2014).

METEOR's jar aligns the words. `corpus.scores` computes the score from sums of the statistics.
"""

import re
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from xicpipe.metrics.jvm import JvmProcess, get_jar_path

METEOR_JAR = "meteor/meteor-1.5.jar"
MATCH_TYPE_WEIGHTS = np.array([1.0, 0.6, 0.8, 0.6])  # Exact, stem, synonym, paraphrase.
WORD_TYPE_WEIGHTS = np.array([0.75, 0.25])  # Content words, function words.
RESPONSE_FIELD_COUNT = 23
# pycocoevalcap passes -norm, which applies twenty regular expressions to every reference again for
# each caption. The same result comes from normalizing each sentence once and passing -lower.
ALIGNER_ARGUMENTS = ("Meteor", "-", "-", "-stdio", "-l", "en", "-lower")
NORMALIZER_ARGUMENTS = ("edu.cmu.meteor.util.Normalizer", "en", "true")
# The normalizer leaves a sentence that fully matches this pattern unchanged.
NORMALIZED_PATTERN = re.compile("[a-z0-9 ]*")


class MeteorAligner:
    """A client of METEOR's jar. Its JVM starts on first use and runs until `close`."""

    def __init__(self, java: Path) -> None:
        self._java = java
        self._jvm: JvmProcess | None = None
        self._normalized_sentences: dict[str, str] = {}

    def compute_statistics(
        self, references: Sequence[Sequence[str]], captions: Sequence[str]
    ) -> np.ndarray:
        """Return one row of `corpus.METEOR_COLUMNS` per tokenized caption and its references."""
        self._normalize_sentences({*captions, *chain.from_iterable(references)})
        requests = []
        for reference_group, caption in zip(references, captions, strict=True):
            sentences = [*reference_group, caption]
            normalized = [self._normalized_sentences.get(text, text) for text in sentences]
            requests.append(" ||| ".join(["SCORE", *normalized]))
        try:
            return _reduce_alignment_counts(self._align_sentences(requests))
        except BaseException:
            # Otherwise the next call would read this call's pending responses.
            self.close()
            raise

    def close(self) -> None:
        """Kill the JVM, if it is running."""
        if self._jvm:
            self._jvm.close()
        self._jvm = None

    def _normalize_sentences(self, sentences: set[str]) -> None:
        """Cache the normalized form of each sentence that the normalizer could change."""
        uncached = sentences.difference(self._normalized_sentences)
        pending = [text for text in uncached if not NORMALIZED_PATTERN.fullmatch(text)]
        if not pending:
            return
        # "|||" is the aligner's field separator.
        requests = [text.replace("|||", "") for text in pending]
        arguments = ["-Xmx256m", "-cp", str(get_jar_path(METEOR_JAR)), *NORMALIZER_ARGUMENTS]
        with JvmProcess("METEOR's normalizer", self._java, arguments) as jvm:
            responses = jvm.send_requests(requests, close_stdin=True)
        self._normalized_sentences.update(zip(pending, responses, strict=True))

    def _align_sentences(self, requests: Sequence[str]) -> np.ndarray:
        """Return the jar's alignment counts, with shape [requests, RESPONSE_FIELD_COUNT]."""
        if not self._jvm:
            heap_options = ["-Xms600m", "-Xmn32m", "-Xmx2g"]
            arguments = [*heap_options, "-cp", str(get_jar_path(METEOR_JAR)), *ALIGNER_ARGUMENTS]
            self._jvm = JvmProcess("METEOR", self._java, arguments)
        responses = self._jvm.send_requests(requests)
        try:
            return np.loadtxt(responses, comments=None).reshape(len(requests), RESPONSE_FIELD_COUNT)
        except ValueError as error:
            raise self._jvm.create_error(f"returned invalid output ({error})") from error


def _reduce_alignment_counts(fields: np.ndarray) -> np.ndarray:
    """Reduce the jar's counts to the six additive columns of `corpus.METEOR_COLUMNS`."""
    # An axis named `side` has two entries: the caption and the reference.
    lengths = fields[:, 0:2]  # [pair, side]
    function_word_counts = fields[:, 2:4]  # [pair, side]
    match_counts = fields[:, 4:20].reshape(-1, 4, 2, 2)  # [pair, match type, word type, side]
    chunk_counts = fields[:, 20]  # [pair]
    aligned_counts = fields[:, 21:23]  # [pair, side]

    content_weight, function_weight = WORD_TYPE_WEIGHTS
    content_word_counts = lengths - function_word_counts
    match_weights = np.outer(MATCH_TYPE_WEIGHTS, WORD_TYPE_WEIGHTS)[..., None]
    # A caption that aligns completely, in one chunk, has no fragmentation penalty.
    is_complete_match = (aligned_counts == lengths).all(axis=1) & (chunk_counts == 1)
    return np.column_stack(
        [
            content_weight * content_word_counts + function_weight * function_word_counts,
            (match_counts * match_weights).sum(axis=(1, 2)),
            aligned_counts.mean(axis=1),
            np.where(is_complete_match, 0, chunk_counts),
        ]
    )
