"""Findings on caption quality, and on the component that influences the captions most."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import pandas as pd

from xicpipe.influence.tables import NO_NOISE
from xicpipe.report.caption_checks import CaptionerCheck
from xicpipe.report.findings.finding import (
    NO_VERDICT_ANSWER,
    NO_VERDICT_REASON,
    Finding,
    NamedEstimate,
)
from xicpipe.report.findings.significance import MIN_DIFFERENCE, PairedComparisons, PairedDifference
from xicpipe.report.labels import format_count, format_key_value, format_number, join_names
from xicpipe.table_specs import Section

QUESTIONS_BY_SCALE = {
    "relative": "Which component matters most, for noise in proportion to its spread?",
    "absolute": "Which component matters most, for noise in its own units?",
}
UNQUOTED_METRICS = ("BLEU-1", "BLEU-2", "BLEU-3")


def describe_degenerate_captioner(check: CaptionerCheck) -> Finding:
    """Return the finding on a captioner that has `check.defects`."""
    label = format_key_value("model", check.model)
    defects = "; ".join(check.defects)
    if check.is_stylish:
        consequence = f"The findings on styles and error trees omit {label}."
    else:
        consequence = "The findings on components and explanations are withheld."
    return Finding(
        section=None,
        question="Does the captioner work?",
        answer=f"No: {label} is degenerate.",
        evidence=[
            f"{defects[0].upper()}{defects[1:]}.",
            f"Its first caption is “{check.samples[0].caption}”.",
            consequence,
            "Check its training data and its training history.",
        ],
    )


def describe_caption_quality(caption_quality: pd.DataFrame) -> Iterator[Finding]:
    """Yield the finding that states the caption scores, if the table has a CIDEr value."""
    rows = caption_quality.dropna(subset="value")
    scores = {row.metric: NamedEstimate.from_row(str(row.metric), row) for row in rows.itertuples()}
    cider = scores.pop("CIDEr", None)
    if cider is None:
        return
    clauses = [
        f"{score.name} is {format_number(score.value)}"
        for score in scores.values()
        if score.name not in UNQUOTED_METRICS
    ]
    yield Finding(
        Section.QUALITY,
        question="How good are the captions?",
        answer=f"CIDEr is {cider} on {format_count(rows.n.max(), 'test image')}.",
        evidence=[f"{join_names(clauses)}."] if clauses else [],
    )


def describe_component_influence(
    influence: pd.DataFrame, differences: pd.DataFrame, component_labels: Mapping[str, str]
) -> Iterator[Finding]:
    """Yield one finding per scale, from CIDEr against human references at the largest σ."""
    rows = influence[(influence.metric == "CIDEr") & (influence.reference == "human")]
    differences = differences[differences.reference == "human"]
    for scale in QUESTIONS_BY_SCALE:
        scale_rows = rows[rows.scale == scale].dropna(subset="value").sort_values("sigma")
        if (scale_rows.sigma > 0).any():
            scale_differences = differences[differences.scale == scale]
            yield _describe_scale(scale, scale_rows, scale_differences, component_labels)


def _describe_scale(
    scale: str, rows: pd.DataFrame, differences: pd.DataFrame, component_labels: Mapping[str, str]
) -> Finding:
    """Return the finding for `rows`, which are sorted by σ and so start with the control."""
    # The advantage that is compared is harm, which is a lower score.
    comparisons = PairedComparisons(
        PairedDifference.from_row(str(row.other), str(row.component), row)
        for row in differences.itertuples()
    )
    control = NamedEstimate.from_row(NO_NOISE, rows.iloc[0])
    noisy_rows = rows[rows.sigma > 0]
    max_sigma_rows = noisy_rows.groupby("component").tail(1).sort_values("value")
    max_sigmas = dict(zip(max_sigma_rows.component, max_sigma_rows.sigma, strict=True))
    scores = [
        NamedEstimate.from_row(str(row.component), row) for row in max_sigma_rows.itertuples()
    ]
    names = [score.name for score in scores]
    lowest = scores[0]
    decrease = comparisons.get_lead(lowest.name, NO_NOISE)

    evidence = [
        f"CIDEr is {control} without noise, and {lowest} with σ = {max_sigmas[lowest.name]:g} on "
        f"{lowest.name}."
    ]
    if decrease.has_interval:
        answer = _describe_lowest_score(names, comparisons, component_labels)
        evidence += _describe_decreases(names, comparisons)
        if comparisons.is_ahead(lowest.name, NO_NOISE):
            evidence += _describe_order_reversal(noisy_rows, lowest.name)
    else:
        answer = NO_VERDICT_ANSWER
        evidence.append(NO_VERDICT_REASON)
    if scale == "absolute" and len(scores) > 1:
        evidence.append("This scale does not treat components equally.")
        if len(set(max_sigmas.values())) > 1:
            evidence.append("Their largest σ differ, as do their spreads.")
        else:
            evidence.append("They have the same σ, but different spreads.")

    return Finding(
        Section.INFLUENCE,
        question=QUESTIONS_BY_SCALE[scale],
        answer=answer,
        evidence=evidence,
        plotted_estimates=[
            replace(score, name=f"{score.name}, σ = {max_sigmas[score.name]:g}") for score in scores
        ],
        axis_label="CIDEr",
        baseline=control,
    )


def _describe_lowest_score(
    names: Sequence[str], comparisons: PairedComparisons, component_labels: Mapping[str, str]
) -> str:
    """Name the most harmful of `names`, which ascend by score, as far as the tests allow."""
    harmful_names = [name for name in names if comparisons.is_ahead(name, NO_NOISE)]
    if not harmful_names:
        return "No component's noise clearly harms the captions."
    name = names[0]
    if name not in harmful_names:
        return (
            f"Noise on {name} gives the lowest score, but only noise on "
            f"{join_names(harmful_names)} clearly harms the captions."
        )
    label = f"{component_labels[name]} ({name})" if name in component_labels else name
    decrease = comparisons.get_lead(name, NO_NOISE).value
    effect = f"CIDEr falls by {format_number(decrease)}"
    if len(names) == 1:
        return f"Noise on {label} harms the captions: {effect}. No other component was swept."
    standing = comparisons.assess_leader(names, decrease)
    caveat = ""
    if standing.undecided_names:
        caveat = f", but not clearly more than on {join_names(standing.undecided_names)}"
    if standing.ties:
        rivals = join_names([lead.name for lead in standing.ties])
        return (
            f"Noise on {label} ties with noise on {rivals} for the most harm{caveat}: {effect}, "
            f"and {standing.describe_ties()}."
        )
    return f"Noise on {label} does the most harm{caveat}: {effect}."


def _describe_decreases(names: Sequence[str], comparisons: PairedComparisons) -> Iterator[str]:
    """State the first component's paired differences, and name those without a clear effect."""
    sentence = f"The decrease is {comparisons.get_lead(names[0], NO_NOISE)}"
    if len(names) > 1:
        sentence += (
            f", which is {comparisons.get_lead(names[0], names[1])} more than for {names[1]}"
        )
    yield f"{sentence}."
    if unaffected := [name for name in names if not comparisons.is_ahead(name, NO_NOISE)]:
        yield f"For {join_names(unaffected)}, there is no clear decrease."


def _describe_order_reversal(noisy_rows: pd.DataFrame, component: str) -> Iterator[str]:
    """Describe the largest σ at which another component scores clearly below `component`.

    These σ have no paired differences, so the conservative test is that intervals do not overlap.
    """
    for sigma, sigma_rows in noisy_rows[::-1].groupby("sigma", sort=False):
        is_component = sigma_rows.component == component
        threshold = sigma_rows.ci_low[is_component].min() - MIN_DIFFERENCE
        lower_rows = sigma_rows[sigma_rows.ci_high < threshold]
        if not lower_rows.empty:
            gap = sigma_rows.value[is_component].min() - lower_rows.value.max()
            yield (
                f"The order depends on σ: at {sigma:g}, noise on "
                f"{join_names(list(lower_rows.component))} does more harm, by "
                f"{format_number(gap)}{' or more' if len(lower_rows) > 1 else ''}."
            )
            return
