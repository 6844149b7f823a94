"""Check the rankings, and the metrics that need no model, on small examples."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tests.evaluation.ranked_words import create_ranked_word
from xicpipe.evaluation.localization import (
    evaluate_detector_correlation,
    score_box_pointing,
    score_label_pointing,
)
from xicpipe.evaluation.metrics import (
    compute_rank_correlation,
    evaluate_agreement,
    evaluate_weight_randomization,
    evaluate_word_specificity,
)
from xicpipe.evaluation.ranking import WORD_COLUMNS, rank_regions, rank_words


def list_values(observations):
    return [observation.value for observation in observations]


def test_regions_are_ranked_by_signed_relevance_with_random_ties():
    assert rank_regions(np.array([-5, 1, 0, 2.0]), 0).tolist() == [3, 1, 2, 0]
    top_regions = [rank_regions(np.array([1, 1, -1, 1.0]), seed)[0] for seed in range(600)]
    assert np.bincount(top_regions) == pytest.approx([200, 200, 0, 200], abs=40)


def test_two_word_term_gets_the_sum_of_its_word_relevance():
    relevance = pd.DataFrame(list(np.ndindex(3, 2)), columns=["position", "region"])
    relevance = relevance.assign(image_id="a", relevance=[9, 0, 2, 0, 1, 4.0])
    words = pd.DataFrame([("a", 1, 3, "hot dog", 4), ("b", 0, 1, "x", 0)], columns=WORD_COLUMNS)
    (word,) = rank_words(words, relevance.sample(frac=1, random_state=0), seed=0)
    assert word.relevance.tolist() == [3, 4]
    assert word.order.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("relevance", "distance"), [([0, 9, 0, 0], 0), ([9, 5, 0, 0], 0), ([3, 0, 9, 2], 2)]
)
def test_detector_correlation_measures_rank_distance(relevance, distance):
    labels = np.array([2, 0, 0, -1])
    observations = evaluate_detector_correlation(create_ranked_word(relevance), labels)
    assert {observation.metric: observation.value for observation in observations} == {
        "distance": distance,
        "score": 1 / (1 + distance),
        "common_words": 1,
        "non_common_words": 0,
    }


@pytest.mark.parametrize(
    ("target_boxes", "expected"),
    [
        ([(0, 0, 10, 20)], True),  # IoU is exactly 0.5.
        ([(0, 0, 10, 21)], False),
        ([(20, 20, 30, 30)], False),
        ([(50, 50, 60, 60)], False),  # the box of the second-ranked region
        ([], "not_in_picture"),
    ],
)
def test_box_pointing_requires_iou_of_one_half_with_the_top_region(target_boxes, expected):
    boxes = np.array([[50, 50, 60, 60], [0, 0, 10, 10]])
    assert score_box_pointing(create_ranked_word([0, 1]), boxes, target_boxes) == expected


@pytest.mark.parametrize(
    ("labels", "expected"), [([1, 0], True), ([0, 1], False), ([1, -1], "not_detected")]
)
def test_label_pointing_compares_the_label_of_the_top_region(labels, expected):
    assert score_label_pointing(create_ranked_word([0, 1]), np.array(labels)) == expected


def test_rank_correlation_matches_scipy_with_ties():
    for first, second in np.random.default_rng(0).integers(5, size=(20, 2, 12)):
        expected = stats.spearmanr(first, second).statistic
        assert compute_rank_correlation(first, second) == pytest.approx(expected)
    assert compute_rank_correlation(np.ones(3), np.arange(3)) == "constant_relevance"


def test_sanity_checks_detect_a_heatmap_that_ignores_the_word_and_the_weights():
    identical = [create_ranked_word([1, 2, 3], label, position=label) for label in (0, 1)]
    opposite = [identical[0], create_ranked_word([3, 2, 1], label=1, position=1)]
    assert list_values(evaluate_word_specificity(identical)) == [0, 0]
    assert list_values(evaluate_word_specificity(opposite)) == [2, 2]
    assert list_values(evaluate_word_specificity(identical[:1])) == ["no_other_object_word"]
    assert list_values(evaluate_weight_randomization(identical, opposite)) == [1, -1]
    assert list_values(evaluate_weight_randomization(identical, identical[1:])) == ["no_control", 1]


def test_agreement_reports_correlation_and_top_region_for_each_pair_of_methods():
    rankings = [
        ("ascending", [create_ranked_word([1, 2, 3])]),
        ("swapped", [create_ranked_word([2, 1, 3])]),
        ("constant", [create_ranked_word([1, 1, 1])]),
    ]
    values_by_pair = {
        (method, other_method): list_values(observations)
        for method, other_method, observations in evaluate_agreement(rankings)
    }
    assert values_by_pair == {
        ("ascending", "swapped"): [0.5, True],
        ("ascending", "constant"): ["constant_relevance", "constant_relevance"],
        ("swapped", "constant"): ["constant_relevance", "constant_relevance"],
    }
