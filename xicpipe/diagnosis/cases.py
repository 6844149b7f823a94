"""Collect cases: low-scoring captions with a ground-truth error source.

Each case also has the captions that its inputs produce in the other styles, which Li and Harrison
(2021) call multi-references.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from xicpipe.diagnosis.fault_injection import InjectedFault, inject_faults
from xicpipe.diagnosis.ground_truth import (
    compute_thresholds,
    create_counterfactual_requests,
    identify_error_source,
    is_below,
    list_other_styles,
    select_best_styles,
)
from xicpipe.diagnosis.schema import CASE_DTYPES, SPLITS
from xicpipe.diagnosis.trials import CaptionGenerator, Example, Trial, TrialRunner
from xicpipe.errors import InputError
from xicpipe.models.stylish.examples import Request
from xicpipe.text.settings import TokenizerName

type CaseRow = dict[str, Any]


def collect_cases(
    generate: CaptionGenerator,
    references: Mapping[str, Mapping[tuple[str, str], Sequence[str]]],
    dense: Mapping[str, Sequence[str]],
    java: Path | None,
    planted: int,
    seed: int,
    tokeniser: TokenizerName = "ptb",
) -> pd.DataFrame:
    """Return the causal cases, then those with injected faults, with the columns `CASE_DTYPES`.

    Args:
        generate: Returns one caption per `Request`.
        references: The reference captions by split ("val" and "test") and (image id, style).
        dense: The dense captions by image id.
        java: The Java executable, which the "ptb" tokenizer needs.
        planted: The maximum number of injected faults per error source and split.
        seed: The seed of the fault injection, and of ties between causal sources.
        tokeniser: The tokenizer for BLEU-1 and for the word overlaps.
    """
    example_references = {
        Example(split, image_id, style): references[split][image_id, style]
        for split in SPLITS
        for image_id, style in sorted(references[split])
    }
    examples = list(example_references)
    _validate_examples(examples, dense)

    runner = TrialRunner(generate, example_references, java, tokeniser)
    trials = [Trial(example, example.request) for example in examples]
    runner.score_trials(trials)
    scores = {trial.example: runner.bleu_scores[trial] for trial in trials}
    thresholds: dict[Example, float] = {}
    for split in SPLITS:
        split_scores = {example: scores[example] for example in examples if example.split == split}
        thresholds |= compute_thresholds(split_scores, example_references)

    builder = _CaseBuilder(
        runner, example_references, dense, thresholds, select_best_styles(scores)
    )
    low_scoring = [
        example for example in examples if is_below(scores[example], thresholds[example])
    ]
    rows = builder.build_causal_cases(low_scoring, seed)
    rows += builder.build_injected_cases(inject_faults(runner, thresholds, dense, planted, seed))
    return pd.DataFrame(rows, columns=list(CASE_DTYPES)).astype(CASE_DTYPES)


def _validate_examples(
    examples: Sequence[Example], dense_captions: Mapping[str, Sequence[str]]
) -> None:
    if empty_splits := set(SPLITS) - {example.split for example in examples}:
        raise InputError(
            f"Error trees need styled captions, and the {min(empty_splits)} split has none. "
            "Add some."
        )
    if len({example.style for example in examples}) < 2:
        raise InputError(
            f"Error trees compare styles, but every caption has the style {examples[0].style!r}. "
            "Add captions in another style."
        )
    for example in examples:
        if example.image_id not in dense_captions:
            raise InputError(
                f"Image {example.image_id!r} has references but no dense captions. Add them."
            )


@dataclass(frozen=True)
class _CaseBuilder:
    """Generate the additional captions that cases need, and assemble their rows."""

    runner: TrialRunner
    references: Mapping[Example, Sequence[str]]
    dense_captions: Mapping[str, Sequence[str]]
    thresholds: Mapping[Example, float]
    best_styles: Sequence[str]

    def build_causal_cases(self, examples: Sequence[Example], seed: int) -> list[CaseRow]:
        """Return one row per low-scoring example, with its counterfactual captions."""
        self._generate_other_styles([example.request for example in examples])
        self.runner.score_trials(
            Trial(example, request)
            for example in examples
            for request in create_counterfactual_requests(example, self.best_styles).values()
        )
        return [
            self._build_row("causal", Trial(example, example.request))
            | self._build_causal_columns(example, seed)
            for example in examples
        ]

    def build_injected_cases(self, faults: Sequence[InjectedFault]) -> list[CaseRow]:
        """Return one row per injected fault."""
        self._generate_other_styles([fault.trial.request for fault in faults])
        return [
            self._build_row("planted", fault.trial) | {"source": fault.source, "tied": False}
            for fault in faults
        ]

    def _generate_other_styles(self, requests: Sequence[Request]) -> None:
        self.runner.generate_captions(
            restyled for request in requests for restyled in self._list_restyled_requests(request)
        )

    def _list_restyled_requests(self, request: Request) -> list[Request]:
        other_styles = list_other_styles(self.best_styles, request.style)
        return [request._replace(style=style) for style in other_styles]

    def _build_causal_columns(self, example: Example, seed: int) -> CaseRow:
        columns: CaseRow = {}
        scores = {}
        for source, request in create_counterfactual_requests(example, self.best_styles).items():
            scores[source] = self.runner.bleu_scores[Trial(example, request)]
            columns[f"{source}_replaced_caption"] = self.runner.captions[request]
            columns[f"{source}_replaced_bleu"] = scores[source]
        source, is_tied = identify_error_source(example, scores, self.thresholds[example], seed)
        return columns | {"source": source, "tied": is_tied}

    def _build_row(self, truth: str, trial: Trial) -> CaseRow:
        """Return the columns that both types of ground truth have."""
        example, request = trial
        restyled_requests = self._list_restyled_requests(request)
        dense_captions = [] if request.dense is None else self.dense_captions[request.dense]
        return {
            "truth": truth,
            "split": example.split,
            "image_id": example.image_id,
            "style": example.style,
            "given_image": request.image,
            "given_dense": request.dense,
            "given_style": request.style,
            "caption": self.runner.captions[request],
            "bleu": self.runner.bleu_scores[trial],
            "threshold": self.thresholds[example],
            "dense_captions": list(dense_captions),
            "references": list(self.references[example]),
            "other_styles": [restyled.style for restyled in restyled_requests],
            "other_captions": [self.runner.captions[restyled] for restyled in restyled_requests],
            "tokeniser": self.runner.tokenizer_name,
        }
