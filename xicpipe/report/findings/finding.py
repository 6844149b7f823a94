"""The `Finding` type, and the estimates that it quotes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import isnan
from typing import Any, Self

from xicpipe.metrics.bootstrap import MIN_IMAGE_COUNT
from xicpipe.report.labels import format_number
from xicpipe.table_specs import Section

NO_VERDICT_ANSWER = "No verdict: the sample is too small."
NO_VERDICT_REASON = (
    f"A confidence interval needs at least {MIN_IMAGE_COUNT} images that contribute to it, and "
    "more if a few of them carry most of the weight."
)


@dataclass(frozen=True)
class NamedEstimate:
    """A value with its confidence interval, whose bounds are NaN if it is withheld."""

    name: str
    value: float = 0
    ci_low: float = 0
    ci_high: float = 0

    @classmethod
    def from_row(cls, name: str, row: Any, direction: int = 1) -> Self:
        """Create an estimate from a table row, negated if `direction` is -1."""
        if direction < 0:
            return cls(name, -row.value, -row.ci_high, -row.ci_low)
        return cls(name, row.value, row.ci_low, row.ci_high)

    @property
    def has_interval(self) -> bool:
        """Return whether the bounds are defined."""
        return not isnan(self.ci_low)

    def __str__(self) -> str:
        if not self.has_interval:
            return format_number(self.value)
        interval = f"[{format_number(self.ci_low)},\u00a0{format_number(self.ci_high)}]"
        return f"{format_number(self.value)} {interval}"


@dataclass(frozen=True)
class Finding:
    """A question, its answer and the supporting sentences, with an optional interval plot."""

    section: Section | None
    """The section that has the evidence, or None for the sample captions."""
    question: str
    answer: str
    evidence: list[str]
    plotted_estimates: Sequence[NamedEstimate] = field(default_factory=list)
    axis_label: str = ""
    baseline: NamedEstimate | None = None
