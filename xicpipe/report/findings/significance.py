"""Decide which differences a finding may claim, allowing for multiple comparisons and selection."""

from collections.abc import Iterable, Sequence
from math import isnan, nan
from typing import Any, Literal, NamedTuple, Self

from xicpipe.metrics.bootstrap import SIGNIFICANCE_LEVEL
from xicpipe.report.findings.finding import NamedEstimate
from xicpipe.report.labels import format_number, join_names

# A smaller difference is negligible, however precisely it is known.
MIN_DIFFERENCE = 0.005
MIN_RELATIVE_DIFFERENCE = 0.01  # of the leader's own effect
MAX_NAMED_RIVALS = 3

type Verdict = Literal["better", "worse", ""]


class PairedDifference(NamedTuple):
    """The advantage of `first` over `second`, with its interval and unadjusted p-value."""

    first: str
    second: str
    value: float = nan
    ci_low: float = nan
    ci_high: float = nan
    p_value: float = nan

    @classmethod
    def from_row(cls, first: str, second: str, row: Any) -> Self:
        """Create a difference from a row of a table of paired differences."""
        return cls(first, second, row.value, row.ci_low, row.ci_high, row.p_value)


class PairedComparisons:
    """A family of paired differences, in which the probability of any false claim is at most 5%."""

    def __init__(self, differences: Iterable[PairedDifference]) -> None:
        family = list(differences)
        adjusted_p_values = adjust_p_values([difference.p_value for difference in family])
        self._estimates: dict[tuple[str, str], NamedEstimate] = {}
        self._p_values: dict[frozenset[str], float] = {}
        self._adjusted_p_values: dict[frozenset[str], float] = {}
        for difference, adjusted_p_value in zip(family, adjusted_p_values, strict=True):
            first, second = difference[:2]
            self._estimates[first, second] = NamedEstimate.from_row(second, difference)
            self._estimates[second, first] = NamedEstimate.from_row(first, difference, -1)
            self._p_values[frozenset((first, second))] = difference.p_value
            self._adjusted_p_values[frozenset((first, second))] = adjusted_p_value

    def get_lead(self, name: str, other: str) -> NamedEstimate:
        """Return the advantage of `name` over `other`, named `other`. It is NaN if unknown."""
        return self._estimates.get((name, other), NamedEstimate(other, nan, nan, nan))

    def is_ahead(self, name: str, other: str) -> bool:
        """Return whether the advantage of `name` is both significant and not negligible."""
        p_value = self._adjusted_p_values.get(frozenset((name, other)), nan)
        return classify_gain(self.get_lead(name, other).value, p_value) == "better"

    def assess_leader(self, ranked_names: Sequence[str], leader_effect: float) -> "Standing":
        """Compare the first of two or more `ranked_names` with the others.

        `leader_effect` is the leader's advantage over the baseline, which scales a negligible lead.
        """
        leader, *rivals = ranked_names
        leads = [self.get_lead(leader, rival) for rival in rivals]
        min_lead = max(MIN_DIFFERENCE, MIN_RELATIVE_DIFFERENCE * abs(leader_effect))
        ties = [lead for lead in leads if abs(lead.value) < min_lead]
        # "It beats all others" is an intersection-union test, which needs no correction: if the
        # leader has an equal, the claim requires a false rejection in the test of that one pair.
        is_sole_leader = all(
            lead.value >= min_lead
            and self._p_values[frozenset((leader, lead.name))] < SIGNIFICANCE_LEVEL
            for lead in leads
        )
        undecided_names = [
            lead.name
            for lead in leads
            if not (is_sole_leader or lead in ties or self.is_ahead(leader, lead.name))
        ]
        return Standing(leads[0], ties, undecided_names)


class Standing(NamedTuple):
    """How the candidate with the best mean compares with the others."""

    runner_up_lead: NamedEstimate
    ties: list[NamedEstimate]
    """The negligible leads, each named after its rival."""
    undecided_names: list[str]
    """The other rivals, where the lead is not significant."""

    def describe_ties(self) -> str:
        """Return a clause that states the largest of the negligible leads."""
        max_difference = format_number(max(abs(lead.value) for lead in self.ties))
        return f"they differ by {'at most ' if len(self.ties) > 1 else ''}{max_difference}"


def format_rivals(names: Sequence[str], plural_noun: str) -> str:
    """Join a few `names`, or count many, as in "5 other methods"."""
    if len(names) > MAX_NAMED_RIVALS:
        return f"{len(names)} other {plural_noun}"
    return join_names(names)


def adjust_p_values(
    p_values: Sequence[float], weights: Sequence[float] | None = None
) -> list[float]:
    """Apply Holm's step-down correction, in which test i gets a part `weights[i]` of the level.

    A NaN p-value stays NaN, and still counts as a test.
    """
    weights = weights or [1] * len(p_values)
    defined_indices = [index for index, p_value in enumerate(p_values) if not isnan(p_value)]
    adjusted_p_values = [nan] * len(p_values)
    remaining_weight = sum(weights)
    running_max = 0.0
    for index in sorted(defined_indices, key=lambda index: p_values[index] / weights[index]):
        running_max = max(running_max, p_values[index] * remaining_weight / weights[index])
        adjusted_p_values[index] = min(running_max, 1)
        remaining_weight -= weights[index]
    return adjusted_p_values


def classify_gain(gain: float, adjusted_p_value: float) -> Verdict:
    """Classify a paired difference that is signed so that higher is better.

    The result is empty if the difference is negligible, not significant, or has no p-value.
    """
    if adjusted_p_value < SIGNIFICANCE_LEVEL and abs(gain) >= MIN_DIFFERENCE:
        return "better" if gain > 0 else "worse"
    return ""
