"""Findings on the stylish captioners' input ablations, and on the accuracy of the error trees."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import pandas as pd

from xicpipe.report.findings.finding import (
    NO_VERDICT_ANSWER,
    NO_VERDICT_REASON,
    Finding,
    NamedEstimate,
)
from xicpipe.report.findings.significance import (
    PairedComparisons,
    PairedDifference,
    Verdict,
    adjust_p_values,
    classify_gain,
)
from xicpipe.report.labels import format_count, format_key_value, format_number, join_names
from xicpipe.table_specs import Section

ABLATED_INPUTS = {  # by model
    "3m_no_style": "the style",
    "3m_no_dense": "dense captions",
    "3m_no_image": "the image",
}
CONSTANT_BASELINE = NamedEstimate("constant baseline", value=0)


def describe_style_quality(
    style_quality: pd.DataFrame, style_differences: pd.DataFrame
) -> Iterator[Finding]:
    """Yield the finding that compares the stylish captioners by CIDEr, if any has a value."""
    rows = style_quality[style_quality.metric == "CIDEr"].dropna(subset="value")
    if rows.empty:
        return
    scores = {
        str(row.model): NamedEstimate.from_row(format_key_value("model", row.model), row)
        for row in rows.itertuples()
    }
    # The finding makes claims only about 3M, so its differences are the family of tests.
    comparisons = PairedComparisons(
        PairedDifference.from_row(str(row.model), str(row.other), row)
        for row in style_differences.itertuples()
        if "3m" in (row.model, row.other) and {row.model, row.other} <= scores.keys()
    )
    ranked_scores = sorted(scores.values(), key=lambda score: -score.value)
    ablated_models = [model for model in scores if model in ABLATED_INPUTS]

    if "3m" in scores and ablated_models:
        question = "Does 3M beat its ablations?"
        answer, evidence = _compare_with_ablations(ablated_models, comparisons)
        evidence.insert(0, f"With all its inputs, its CIDEr is {scores['3m']}.")
    else:
        question = "How good are the stylish captions?"
        answer = f"{ranked_scores[0].name} has a CIDEr of {ranked_scores[0]}."
        evidence = []
    if "3m" in scores and "2mt" in scores:
        evidence.append(_compare_architectures(scores, comparisons))
    if "composed" in set(rows.dense_captions):
        evidence.append(
            "The dense captions were composed from the regions, and are not DenseCap's."
        )
    yield Finding(Section.STYLE, question, answer, evidence, ranked_scores, axis_label="CIDEr")


def _compare_with_ablations(
    ablated_models: Sequence[str], comparisons: PairedComparisons
) -> tuple[str, list[str]]:
    """Return the answer and the evidence on 3M's gain from each input."""
    gains = {ABLATED_INPUTS[model]: comparisons.get_lead("3m", model) for model in ablated_models}
    if not any(gain.has_interval for gain in gains.values()):
        return NO_VERDICT_ANSWER, [NO_VERDICT_REASON]
    useful = [
        ABLATED_INPUTS[model] for model in ablated_models if comparisons.is_ahead("3m", model)
    ]
    harmful = [
        ABLATED_INPUTS[model] for model in ablated_models if comparisons.is_ahead(model, "3m")
    ]
    inconclusive = [name for name in gains if name not in useful + harmful]
    if len(useful) == len(gains):
        answer = f"Yes: 3M clearly gains from {join_names(useful)}."
    elif useful:
        answer = f"In part: 3M clearly gains only from {join_names(useful)}."
    else:
        answer = "3M does not clearly beat any of its ablations."
    evidence = [f"It gains {join_names([f'{gain} from {name}' for name, gain in gains.items()])}."]
    if harmful:
        evidence.append(f"It is clearly better without {' or '.join(harmful)}.")
    if inconclusive:
        evidence.append(f"Removing {' or '.join(inconclusive)} makes no clear difference.")
    return answer, evidence


def _compare_architectures(
    scores: Mapping[str, NamedEstimate], comparisons: PairedComparisons
) -> str:
    """Return the sentence that compares 3M with 2MT. `scores` is by model."""
    leader, rival = sorted(["3m", "2mt"], key=lambda model: -scores[model].value)
    lead = comparisons.get_lead(leader, rival)
    if not lead.has_interval:
        relation = "has too few images for a comparison with"
    elif comparisons.assess_leader([leader, rival], scores[leader].value).ties:
        relation = "ties with"
    elif comparisons.is_ahead(leader, rival):
        relation = "is ahead of"
    else:
        relation = "is not clearly ahead of"
    return f"{scores[leader].name} {relation} {scores[rival].name}: the difference is {lead}."


def describe_error_trees(versus_constant: pd.DataFrame) -> Iterator[Finding]:
    """Yield the finding that compares the tree's top-1 accuracy with the constant baseline's."""
    question = "Do the error trees find the input that caused the error?"
    verdicts = _classify_gains(versus_constant, "tree")
    if not verdicts:
        cause = "That takes low-scoring captions among both the test and the validation images."
        yield Finding(Section.ERROR_TREES, question, "The trees could not be evaluated.", [cause])
        return

    win_count = list(verdicts.values()).count("better")
    if not any(gain.has_interval for gain in verdicts):
        answer = NO_VERDICT_ANSWER
    elif win_count == len(verdicts):
        answer = "Yes: the tree beats the constant baseline in every comparison."
    elif win_count:
        answer = (
            f"In part: the tree beats the constant baseline in {win_count} of {len(verdicts)} "
            "comparisons."
        )
    else:
        answer = "The tree never clearly beats the constant baseline."

    evidence = ["The constant baseline predicts the most frequent source in the validation data."]
    results = defaultdict(list)
    for gain, verdict in verdicts.items():
        phrase = (verdict or "not clearly different") if gain.has_interval else "untested"
        results[phrase].append(f"{gain.name} ({format_number(gain.value, is_signed=True)})")
    for phrase, names in results.items():
        evidence.append(f"The tree's top-1 accuracy is {phrase} for {join_names(names)}.")
    if "untested" in results:
        evidence.append(NO_VERDICT_REASON)
    learned_verdicts = _classify_gains(versus_constant, "learned")
    if any(gain.has_interval for gain in learned_verdicts):
        evidence.append(
            "A tree learned from the same word counts clearly beats the baseline in "
            f"{list(learned_verdicts.values()).count('better')} of "
            f"{format_count(len(learned_verdicts), 'comparison')}."
        )
    yield Finding(
        Section.ERROR_TREES,
        question=question,
        answer=answer,
        evidence=evidence,
        plotted_estimates=list(verdicts),
        axis_label="Gain in top-1 accuracy",
        baseline=CONSTANT_BASELINE,
    )


def _classify_gains(versus_constant: pd.DataFrame, predictor: str) -> dict[NamedEstimate, Verdict]:
    """Return the gain of `predictor` and its verdict, for each model and ground truth."""
    rows = versus_constant[versus_constant.metric == "first_guess"]
    rows = rows[rows.predictor == predictor].dropna(subset="value")
    gains = [
        NamedEstimate.from_row(f"{format_key_value('model', row.model)} on {row.truth} cases", row)
        for row in rows.itertuples()
    ]
    return {
        gain: classify_gain(gain.value, p_value)
        for gain, p_value in zip(gains, adjust_p_values(list(rows.p_value)), strict=True)
    }
