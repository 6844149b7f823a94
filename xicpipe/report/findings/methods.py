"""Findings on which attribution method is most faithful, and whether it beats a random ranking.

Every claim rests on paired differences.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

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
    Standing,
    Verdict,
    adjust_p_values,
    classify_gain,
    format_rivals,
)
from xicpipe.report.labels import (
    format_count,
    format_key_value,
    format_number,
    get_metric_direction,
    join_names,
)
from xicpipe.table_specs import Section


class PrimaryTest(NamedTuple):
    """The cell of `versus_random` that one test reads. Only ablations have a `k`."""

    table: str
    metric: str
    k: int | None = None


class Outcome(NamedTuple):
    """One method's result in one primary test."""

    test: str
    gain: NamedEstimate
    """The gain over chance, named after the method, and signed so that higher is better."""
    verdict: Verdict
    word_count: int


# These are fixed, so that the choice of a test cannot depend on its result.
PRIMARY_TESTS = {
    "deletion": PrimaryTest("faithfulness", "deletion_auc"),
    "insertion": PrimaryTest("faithfulness", "insertion_auc"),
    "pointing": PrimaryTest("faithfulness", "pointing"),
    "feature ablation": PrimaryTest("feature_ablation", "missing", k=3),
    "object ablation": PrimaryTest("object_ablation", "missing", k=1),
}
PRIMARY_MAGNITUDE = "min"  # Tables 7 and 8 of Elguendouze et al. (2023) both report it.
VERDICT_PHRASES = {
    "better": "is better than chance",
    "worse": "is worse than chance",
    "": "is not clearly better or worse",
}
CHANCE = NamedEstimate("chance", value=0)


def select_primary_tests(versus_random: pd.DataFrame) -> pd.DataFrame:
    """Return one row per primary test and method, with the test's name in the column `test`.

    An ablation test uses the study's closest cell: by magnitude first, and then by k.
    """
    valid_rows = versus_random.dropna(subset="value")
    selections = [valid_rows[:0].assign(test="")]
    for test_name, test in PRIMARY_TESTS.items():
        rows = valid_rows[(valid_rows.table == test.table) & (valid_rows.metric == test.metric)]
        if test.k is not None and not rows.empty:
            k, magnitude = _find_closest_cell(rows, test.k)
            rows = rows[(rows.k == k) & (rows.magnitude == magnitude)]
            test_name += f" (k\u00a0=\u00a0{k:g},\u00a0{magnitude})"
        selections.append(rows.assign(test=test_name))
    return pd.concat(selections, ignore_index=True)


def _find_closest_cell(rows: pd.DataFrame, preferred_k: int) -> tuple[float, str]:
    cells = zip(rows.k, rows.magnitude, strict=True)
    return min(cells, key=lambda cell: (cell[1] != PRIMARY_MAGNITUDE, abs(cell[0] - preferred_k)))


def classify_primary_tests(test_rows: Sequence[Any]) -> list[Verdict]:
    """Return the verdict of each row of `select_primary_tests`, corrected for all of them.

    Each method gets an equal part of the significance level, because the report picks the best
    one. Half of that part goes to deletion, which decides the pick, and half to its other tests.
    """
    indices_by_method = defaultdict(list)
    for index, row in enumerate(test_rows):
        indices_by_method[row.method].append(index)
    verdicts: list[Verdict] = [""] * len(test_rows)
    for indices in indices_by_method.values():
        rows = [test_rows[index] for index in indices]
        weights = [max(1, len(rows) - 1) if row.test == "deletion" else 1 for row in rows]
        p_values = adjust_p_values([row.p_value * len(indices_by_method) for row in rows], weights)
        for index, row, p_value in zip(indices, rows, p_values, strict=True):
            verdicts[index] = classify_gain(get_metric_direction(row.metric) * row.value, p_value)
    return verdicts


def describe_faithfulness(
    versus_random: pd.DataFrame, method_differences: pd.DataFrame
) -> Iterator[Finding]:
    """Yield a finding on the best method by deletion AUC, and one that compares it with chance."""
    test_rows = list(select_primary_tests(versus_random).itertuples())
    return describe_primary_tests(test_rows, list(method_differences.itertuples()))


def describe_primary_tests(
    test_rows: Sequence[Any], difference_rows: Sequence[Any]
) -> Iterator[Finding]:
    """Yield the findings from the rows of `select_primary_tests` and of `method_differences`."""
    question = "Which explanation is most faithful?"
    outcomes = []
    for row, verdict in zip(test_rows, classify_primary_tests(test_rows), strict=True):
        label = format_key_value("method", row.method)
        gain = NamedEstimate.from_row(label, row, get_metric_direction(row.metric))
        outcomes.append(Outcome(row.test, gain, verdict, row.n))
    ranking = _rank_outcomes(outcomes, "deletion")
    if not ranking:
        cause = "That takes a method other than Random, and captions that name a detected class."
        yield Finding(Section.ATTRIBUTION, question, "No method could be evaluated.", [cause])
        return

    best = ranking[0].gain
    sample = format_count(ranking[0].word_count, "word")
    if not best.has_interval:
        answer = NO_VERDICT_ANSWER
        evidence = [f"The methods were evaluated on {sample}.", NO_VERDICT_REASON]
    else:
        standing = _assess_best_method(ranking, difference_rows)
        answer = _describe_best_method(ranking, standing)
        evidence = [
            "Deletion zeroes the regions in ranking order, and records the word's probability. "
            f"The best gain over chance in the area under that curve is {best}, over {sample}."
        ]
        if standing:
            lead = standing.runner_up_lead
            evidence.append(f"The difference between {best.name} and {lead.name} is {lead}.")
        evidence += _describe_insertion(_rank_outcomes(outcomes, "insertion"), difference_rows)
    yield Finding(
        Section.ATTRIBUTION,
        question=question,
        answer=answer,
        evidence=evidence,
        plotted_estimates=[outcome.gain for outcome in ranking],
        axis_label="Gain over chance in deletion AUC",
        baseline=CHANCE,
    )
    if best.has_interval:
        yield _compare_with_chance(outcomes, best.name)


def _rank_outcomes(outcomes: Sequence[Outcome], test_name: str) -> list[Outcome]:
    """Return the outcomes of one test, best first."""
    test_outcomes = [outcome for outcome in outcomes if outcome.test == test_name]
    return sorted(test_outcomes, key=lambda outcome: -outcome.gain.value)


def _assess_best_method(
    ranking: Sequence[Outcome], difference_rows: Sequence[Any]
) -> Standing | None:
    """Compare the first method of `ranking` with the others, if there are any."""
    if len(ranking) == 1:
        return None
    metric = PRIMARY_TESTS[ranking[0].test].metric
    differences = []
    for row in difference_rows:
        if row.metric == metric:
            # If lower is better, `method` minus `other` is the advantage of `other`.
            methods = [row.method, row.other][:: get_metric_direction(metric)]
            first, second = (format_key_value("method", method) for method in methods)
            differences.append(PairedDifference.from_row(first, second, row))
    names = [outcome.gain.name for outcome in ranking]
    return PairedComparisons(differences).assess_leader(names, ranking[0].gain.value)


def _describe_best_method(ranking: Sequence[Outcome], standing: Standing | None) -> str:
    """Name the best method in the test of `ranking`, as far as the evidence allows."""
    test = ranking[0].test
    best = ranking[0].gain
    winners = [outcome.gain.name for outcome in ranking if outcome.verdict == "better"]
    if not winners:
        return f"No method is clearly more faithful than chance on {test}."
    if best.name not in winners:
        return (
            f"{best.name} has the best mean on {test}, but the gain over chance is clear only for "
            f"{format_rivals(winners, 'methods')}."
        )
    if standing is None:
        return (
            f"{best.name} is more faithful than chance on {test}, by {format_number(best.value)}. "
            "No other method was run."
        )
    undecided = format_rivals(standing.undecided_names, "methods")
    if standing.ties:
        rivals = format_rivals([lead.name for lead in standing.ties], "methods")
        answer = f"{best.name} ties with {rivals} on {test}: {standing.describe_ties()}."
        return f"{answer} It is not clearly ahead of {undecided}." if undecided else answer
    lead = format_number(standing.runner_up_lead.value)
    if undecided:
        return f"{best.name} leads on {test} by {lead}, but is not clearly ahead of {undecided}."
    return f"{best.name} is the most faithful on {test}, by {lead}."


def _describe_insertion(
    ranking: Sequence[Outcome], difference_rows: Sequence[Any]
) -> Iterator[str]:
    if len(ranking) > 1:
        yield _describe_best_method(ranking, _assess_best_method(ranking, difference_rows))


def _compare_with_chance(outcomes: Sequence[Outcome], method_label: str) -> Finding:
    """Return the finding on how many primary tests one method wins against a random ranking."""
    method_outcomes = [outcome for outcome in outcomes if outcome.gain.name == method_label]
    test_count = len(method_outcomes)
    wins = [outcome for outcome in method_outcomes if outcome.verdict == "better"]
    if len(wins) == test_count:
        answer = f"Yes: {method_label} beats chance in every test."
    elif wins:
        answer = f"In part: {method_label} beats chance in {len(wins)} of {test_count} tests."
    else:
        answer = f"{method_label} does not clearly beat chance in any test."

    results = defaultdict(list)
    for test, gain, verdict, _ in method_outcomes:
        phrase = (
            VERDICT_PHRASES[verdict] if gain.has_interval else "has too few images for a verdict"
        )
        results[phrase].append(f"{test} ({format_number(gain.value, is_signed=True)})")
    evidence = [f"It {phrase} on {join_names(tests)}." for phrase, tests in results.items()]
    labels = {outcome.gain.name for outcome in outcomes}
    if len(labels) > 1:
        other_labels = {outcome.gain.name for outcome in outcomes if outcome.verdict != "better"}
        winner_count = len(labels - other_labels)
        evidence.append(f"Methods that beat chance in every test: {winner_count} of {len(labels)}.")
    evidence.append("Chance is a random ranking of the regions, on the same words.")

    return Finding(
        Section.ATTRIBUTION,
        question="Does it beat chance?",
        answer=answer,
        evidence=evidence,
        plotted_estimates=[replace(outcome.gain, name=outcome.test) for outcome in method_outcomes],
        axis_label=f"Gain of {method_label} over chance",
        baseline=CHANCE,
    )
