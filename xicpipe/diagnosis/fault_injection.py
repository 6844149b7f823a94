"""Create ground truth by fault injection (`truth == "planted"`).

One input of an example that scores well is swapped for that of a donor example. The swap becomes a
case if it takes the caption's BLEU-1 below the threshold.
"""

import json
import logging
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from random import Random
from typing import NamedTuple

from xicpipe.diagnosis.ground_truth import is_below
from xicpipe.diagnosis.schema import INPUTS, SPLITS
from xicpipe.diagnosis.trials import Example, Trial, TrialRunner

MAX_SWAPS_PER_EXAMPLE = 3  # For each error source.

logger = logging.getLogger(__name__)


class InjectedFault(NamedTuple):
    """A low-scoring trial, and the name of the input that was swapped in its request."""

    trial: Trial
    source: str


@dataclass
class _FaultSearch:
    """The state of the search for one source in one split. An example yields at most one fault."""

    split: str
    source: str
    candidates: Iterator[Trial]
    failed_trials: dict[Example, Trial] = field(default_factory=dict)
    attempt_count: int = 0

    def draw_batch(self, batch_size: int) -> list[Trial]:
        """Return the next candidates whose examples have yielded no fault yet."""
        pending = (trial for trial in self.candidates if trial.example not in self.failed_trials)
        batch = list(islice(pending, batch_size))
        self.attempt_count += len(batch)
        return batch


def inject_faults(
    runner: TrialRunner,
    thresholds: Mapping[Example, float],
    dense_captions: Mapping[str, Sequence[str]],
    max_faults: int,
    seed: int,
) -> list[InjectedFault]:
    """Return up to `max_faults` faults per source and split, balanced across the sources.

    `runner` must already have scored the unmodified request of every example in `thresholds`.
    """
    searches = []
    for split in SPLITS:
        examples = [example for example in thresholds if example.split == split]
        passing_examples = [
            example
            for example in examples
            if not is_below(
                runner.bleu_scores[Trial(example, example.request)], thresholds[example]
            )
        ]
        for source in INPUTS:
            rng = Random(json.dumps([seed, "plant", split, source]))
            input_values = {
                example: _get_input_value(example, source, dense_captions) for example in examples
            }
            candidates = _generate_candidates(passing_examples, input_values, source, rng)
            searches.append(_FaultSearch(split, source, candidates))
    _run_searches(searches, runner, thresholds, max_faults)

    faults = []
    for split in SPLITS:
        split_searches = [search for search in searches if search.split == split]
        faults += _balance_sources(split_searches, max_faults)
    return faults


def _get_input_value(
    example: Example, source: str, dense_captions: Mapping[str, Sequence[str]]
) -> Hashable:
    """Return a value that is equal for two examples if swapping `source` would change nothing."""
    if source == "style":
        return example.style
    if source == "dense":
        return tuple(dense_captions[example.image_id])
    return example.image_id


def _generate_candidates(
    examples: Sequence[Example], input_values: Mapping[Example, Hashable], source: str, rng: Random
) -> Iterator[Trial]:
    """Yield `examples` in a shuffled order, repeatedly, with a random donor's input `source`."""
    if len(set(input_values.values())) < 2:
        return
    donors = list(input_values)
    shuffled_examples = rng.sample(examples, len(examples))
    for _ in range(MAX_SWAPS_PER_EXAMPLE):
        for example in shuffled_examples:
            donor = rng.choice(donors)
            while input_values[donor] == input_values[example]:
                donor = rng.choice(donors)
            swapped_input = {source: getattr(donor.request, source)}
            yield Trial(example, example.request._replace(**swapped_input))


def _run_searches(
    searches: Sequence[_FaultSearch],
    runner: TrialRunner,
    thresholds: Mapping[Example, float],
    max_faults: int,
) -> None:
    """Score candidates until each search has `max_faults` faults or no more candidates.

    The batch size doubles each round, so a source with a low yield needs few generator calls.
    """
    batch_size = max_faults
    while True:
        active_searches = [search for search in searches if len(search.failed_trials) < max_faults]
        batches = [search.draw_batch(batch_size) for search in active_searches]
        if not any(batches):
            return
        runner.score_trials(trial for batch in batches for trial in batch)
        for search, batch in zip(active_searches, batches, strict=True):
            for trial in batch:
                if is_below(runner.bleu_scores[trial], thresholds[trial.example]):
                    search.failed_trials.setdefault(trial.example, trial)
        batch_size *= 2


def _balance_sources(searches: Sequence[_FaultSearch], max_faults: int) -> list[InjectedFault]:
    """Return the same number of faults from every search that has any."""
    faults_per_source = max_faults
    for search in searches:
        fault_count = len(search.failed_trials)
        if fault_count < max_faults:
            logger.warning(
                f"Injecting {search.source} faults in the {search.split} split gave "
                f"{fault_count} of {max_faults} cases, from {search.attempt_count} swaps."
            )
        if fault_count:
            faults_per_source = min(faults_per_source, fault_count)
    return [
        InjectedFault(trial, search.source)
        for search in searches
        for trial in islice(search.failed_trials.values(), faults_per_source)
    ]
