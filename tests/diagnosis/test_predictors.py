"""The fitted predictors, and the tables of their accuracy."""

import numpy as np
import pandas as pd
import pytest

from xicpipe.diagnosis.predictors import diagnose
from xicpipe.diagnosis.tables import case_counts, error_trees, versus_constant
from xicpipe.metrics.bootstrap import Bootstrap

BOOTSTRAP = Bootstrap(400, 0)
SCENE = {"dense_captions": ["dog cat"], "references": ["dog beach"]}
CAPTION_BY_SOURCE = {"style": "dog", "dense": "cat", "image": "moon"}


def make_separable_rows(split, truth="causal", **counts_by_source):
    """Return cases whose overlap counts determine their source."""
    rows = []
    for source, count in counts_by_source.items():
        caption = CAPTION_BY_SOURCE[source]
        row = SCENE | {"split": split, "truth": truth, "source": source, "caption": caption}
        rows += [row] * count
    return rows


def test_predictors_are_fitted_separately_per_ground_truth(build_cases):
    cases = build_cases(
        *make_separable_rows("val", style=10, dense=20, image=70),
        *make_separable_rows("val", "planted", style=8, dense=7),
        *make_separable_rows("test", style=600, dense=200, image=200),
        *make_separable_rows("test", "planted", dense=20),
    )
    diagnosed, rules = diagnose(cases, tree=None, seed=0)
    causal = diagnosed.query("split == 'test' and truth == 'causal'")
    injected = diagnosed.query("split == 'test' and truth == 'planted'")
    assert set(causal.constant_first + " " + causal.constant_second) == {"image dense"}
    assert set(injected.constant_first + " " + injected.constant_second) == {"style dense"}
    fractions = causal.random_first.value_counts(normalize=True).to_dict()
    assert fractions == pytest.approx({"style": 0.1, "dense": 0.2, "image": 0.7}, abs=0.04)
    assert (diagnosed.learned_first == diagnosed.source).all()
    assert (diagnosed.learned_first != diagnosed.learned_second).all()
    assert (diagnosed.random_first != diagnosed.random_second).all()
    assert "if current_shared <= 0:\n    image, then dense  (70 image)\nelse:" in rules


def test_test_labels_do_not_affect_predictions(build_cases):
    cases = build_cases(
        *make_separable_rows("val", style=6, dense=9),
        *make_separable_rows("test", style=30, image=20),
    )
    expected, expected_rules = diagnose(cases, tree=None, seed=0)
    relabeled = cases.assign(source=cases.source.where(cases.split == "val", "other")).iloc[:40]
    diagnosed, rules = diagnose(relabeled, tree=None, seed=0)
    assert rules == expected_rules
    pd.testing.assert_frame_equal(
        diagnosed.drop(columns="source"), expected.drop(columns="source")[:40]
    )


def test_cross_validation_selects_smallest_tree_on_noise(build_cases):
    words = [f"word{index}" for index in range(20)]

    def make_row(source, word_count):
        caption = " ".join(words[:word_count])
        references = [" ".join(words)]
        return {"split": "val", "references": references, "caption": caption, "source": source}

    cases = build_cases(
        *(make_row("style", index // 2) for index in range(40)),
        *(make_row("dense", word_count) for word_count in range(1, 20, 4)),
    )
    _, rules = diagnose(cases, tree=None, seed=0)
    leaf_count = rules.count(", then ")
    assert leaf_count == 2


def test_fitted_predictors_have_no_score_without_validation_cases(build_cases):
    cases = build_cases(*make_separable_rows("test", style=3))
    diagnosed, rules = diagnose(cases, tree=None, seed=0)
    diagnosed = diagnosed.assign(model="3m")
    table = error_trees(diagnosed, BOOTSTRAP).query("truth == 'causal'")
    assert list(table.n) == [3, 3, 0, 0, 0, 0, 0, 0]
    assert table.value[2:].isna().all()
    assert versus_constant(diagnosed, BOOTSTRAP).value.isna().all()
    assert "causal: no validation cases" in rules


def test_one_validation_case_is_sufficient(build_cases):
    cases = build_cases(*make_separable_rows("val", image=1), *make_separable_rows("test", style=1))
    diagnosed, _ = diagnose(cases, tree=None, seed=0)
    predictions = diagnosed.loc[1, ["constant_first", "random_first", "learned_first"]]
    assert list(predictions) == ["image"] * 3


@pytest.fixture
def diagnosed(build_cases):
    """Return four test cases with fixed outcomes.

    The first and second predictions are correct 1 and 2 times for `tree`, and 2 and 1 times for
    `constant`.
    """
    cases = build_cases(
        *make_separable_rows("val", image=2, dense=1),
        *make_separable_rows("test", style=1, dense=1, image=2),
    )
    rows, _ = diagnose(cases, tree=None, seed=0)
    rows.loc[3:, ["tree_first", "tree_second"]] = ["style", "image"]
    return rows.assign(model="3m")


def get_causal_values(table, predictor):
    return list(table.value[(table.truth == "causal") & (table.predictor == predictor)])


def test_accuracy_and_differences_count_only_test_cases(diagnosed):
    table = error_trees(diagnosed, BOOTSTRAP)
    assert " ".join(table) == "model truth predictor metric value ci_low ci_high n"
    assert list(table.metric[:2]) == ["first_guess", "either_guess"]
    assert get_causal_values(table, "tree") == [0.25, 0.75]
    assert get_causal_values(table, "constant") == [0.5, 0.75]
    assert get_causal_values(versus_constant(diagnosed, BOOTSTRAP), "tree") == [-0.25, 0]


def test_intervals_resample_images_and_differences_are_paired(diagnosed):
    bounds = ["ci_low", "ci_high"]
    assert error_trees(pd.concat([diagnosed] * 50), BOOTSTRAP).ci_low.isna().all()  # Few images.
    copies = [diagnosed.assign(image_id=diagnosed.image_id + str(index)) for index in range(10)]
    diagnosed = pd.concat(copies)
    table = error_trees(diagnosed, BOOTSTRAP)
    duplicated_table = error_trees(pd.concat([diagnosed] * 50), BOOTSTRAP)
    np.testing.assert_allclose(duplicated_table[bounds], table[bounds])
    assert table.ci_high[0] - table.ci_low[0] > 0.25
    equal_to_constant = diagnosed.assign(tree_first=diagnosed.constant_first)
    ci_low, ci_high = versus_constant(equal_to_constant, BOOTSTRAP).loc[0, bounds]
    assert 0 < -ci_low == ci_high < 0.125


def test_case_counts_include_zeros_and_models_without_cases(diagnosed):
    table = case_counts(diagnosed.astype({"model": pd.CategoricalDtype(["3m", "2mt"])}))
    counts = table.groupby(["model", "truth", "metric"]).value.agg(list)
    assert counts["3m", "causal", "cases"] == [1, 1, 2, 0]
    assert counts["3m", "causal", "validation_cases"] == [0, 1, 2, 0]
    assert counts["3m", "planted", "cases"] == counts["2mt", "planted", "cases"] == [0, 0, 0]


@pytest.mark.parametrize(
    "build_table", [error_trees, versus_constant, lambda diagnosed, _: case_counts(diagnosed)]
)
def test_no_cases_give_an_empty_table(build_cases, build_table):
    diagnosed, _ = diagnose(build_cases(), tree=None, seed=0)
    table = build_table(diagnosed.assign(model="3m"), BOOTSTRAP)
    assert table.empty
    assert list(table)[3:8] == ["metric", "value", "ci_low", "ci_high", "n"]
