"""MS-F1 and its bipartite matching."""

import random

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from xicpipe.metrics.msf1 import MsF1Scorer, count_maximum_matching, extract_content_words


def compute_ms_f1(references, caption):
    return MsF1Scorer(references).score_caption(caption)


@pytest.mark.parametrize(
    ("caption", "reference"),
    [
        ("the dogs are running", "a dog runs"),
        ("a couch", "some sofas"),
        ("men ran", "a man is running"),
        ("the kids", "children"),
        ("grass under a dog", "a dog on the grass"),
    ],
)
def test_inflections_synonyms_and_word_order_are_not_penalized(caption, reference):
    assert compute_ms_f1([reference], caption) == 1


@pytest.mark.parametrize("caption", ["", "a on the", "a cat on the bed"])
def test_function_words_do_not_match(caption):
    assert compute_ms_f1(["a dog on the grass", "", "on the"], caption) == 0


def test_score_matches_a_worked_example():
    precision = 3 / 4
    recall = (2 / 3 + 2 / 2) / 2
    references = ["a brown dog on a sofa", "a dog sleeps"]
    score = compute_ms_f1(references, "a white dog sleeping on a couch")
    assert score == pytest.approx(2 * precision * recall / (precision + recall))


def test_repeated_word_is_clipped_to_its_count_in_one_reference():
    assert compute_ms_f1(["a dog"] * 5, "dog dog dog") == pytest.approx(2 * (1 / 3) / (1 / 3 + 1))


def test_score_does_not_depend_on_reference_order():
    # The two words have one stem, but only "building" is a synonym of "edifice".
    references = ["a man builds", "a building"]
    score = compute_ms_f1(references, "an edifice")
    assert score == compute_ms_f1(references[::-1], "an edifice") > 0


def test_brackets_and_clitics_are_not_content_words():
    sentence = "the dog 's -lrb- black-and-white -rrb- ball ca n't roll"
    assert extract_content_words(sentence) == ["dog", "black", "white", "ball", "roll"]


def test_matching_size_equals_the_optimal_assignment():
    rng = random.Random(0)
    for _ in range(500):
        word_count = rng.randint(1, 8)
        candidate_masks = [rng.getrandbits(8) & rng.getrandbits(8) for _ in range(word_count)]
        target_mask = rng.getrandbits(8) | rng.getrandbits(8)
        adjacency = (np.array(candidate_masks)[:, None] & target_mask) >> np.arange(8) & 1
        expected = adjacency[linear_sum_assignment(adjacency, maximize=True)].sum()
        assert count_maximum_matching(candidate_masks, target_mask) == expected
