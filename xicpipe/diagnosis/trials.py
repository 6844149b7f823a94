"""Generate captions for modified inputs and score them by sentence BLEU-1, with caching."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from xicpipe.errors import InputError
from xicpipe.metrics import corpus
from xicpipe.metrics.ngram import NgramIndex, compute_bleu_statistics
from xicpipe.metrics.tokenization import tokenize_captions
from xicpipe.models.stylish.examples import Request
from xicpipe.text.settings import TokenizerName

type CaptionGenerator = Callable[[Sequence[Request]], list[str]]


class Example(NamedTuple):
    """One image in one style."""

    split: str
    image_id: str
    style: str

    @property
    def request(self) -> Request:
        """Return the request with this example's unmodified inputs."""
        return Request(image=self.image_id, dense=self.image_id, style=self.style)


class Trial(NamedTuple):
    """A request whose caption is scored against the references of `example`."""

    example: Example
    request: Request


class TrialRunner:
    """Generate and score captions in batches, once each.

    Call `generate_captions` or `score_trials` with as many items as possible, then read the results
    from `captions` and `bleu_scores`.
    """

    def __init__(
        self,
        generate: CaptionGenerator,
        references: Mapping[Example, Sequence[str]],
        java: Path | None,
        tokenizer_name: TokenizerName = "ptb",
    ) -> None:
        for example, texts in references.items():
            if len(texts) == 0:
                raise InputError(
                    f"Image {example.image_id!r} has no {example.style!r} reference in the "
                    f"{example.split} split. Add one, or remove the example."
                )
        self.captions: dict[Request, str] = {}
        self.bleu_scores: dict[Trial, float] = {}
        self.tokenizer_name = tokenizer_name
        self._generate = generate
        self._java = java
        self._example_indices = {example: index for index, example in enumerate(references)}
        reference_texts = chain.from_iterable(references.values())
        self._tokenized_texts = tokenize_captions(java, reference_texts, tokenizer_name)
        self._ngram_index = NgramIndex([self._get_tokens(texts) for texts in references.values()])

    def generate_captions(self, requests: Iterable[Request]) -> None:
        """Add the captions of `requests` to `captions`, with at most one call of the generator."""
        uncached = [request for request in dict.fromkeys(requests) if request not in self.captions]
        if uncached:
            self.captions.update(zip(uncached, self._generate(uncached), strict=True))

    def score_trials(self, trials: Iterable[Trial]) -> None:
        """Add the scores of `trials` to `bleu_scores`, generating any missing captions."""
        uncached = [trial for trial in dict.fromkeys(trials) if trial not in self.bleu_scores]
        if not uncached:
            return
        self.generate_captions(trial.request for trial in uncached)
        captions = [self.captions[trial.request] for trial in uncached]
        new_texts = [caption for caption in captions if caption not in self._tokenized_texts]
        self._tokenized_texts |= tokenize_captions(self._java, new_texts, self.tokenizer_name)
        example_indices = [self._example_indices[trial.example] for trial in uncached]
        matches = self._ngram_index.match_captions(example_indices, self._get_tokens(captions))
        scores = _compute_sentence_bleu_1(compute_bleu_statistics(self._ngram_index, matches))
        self.bleu_scores.update(zip(uncached, scores.tolist(), strict=True))

    def _get_tokens(self, texts: Iterable[str]) -> list[list[str]]:
        return [self._tokenized_texts[text].split() for text in texts]


def _compute_sentence_bleu_1(bleu_statistics: np.ndarray) -> np.ndarray:
    """Score each row of `bleu_statistics` as a corpus of one caption."""
    statistics = np.column_stack([np.ones(len(bleu_statistics)), bleu_statistics])
    return corpus.scores(statistics, ["count", *corpus.BLEU_COLUMNS])["BLEU-1"]
