"""CIDEr-D on tokenized sentences."""

import random

import numpy as np
import pytest
from pycocoevalcap.cider.cider import Cider

from xicpipe.metrics.ngram import CiderScorer


@pytest.mark.parametrize("seed", range(20))
def test_subset_scores_match_pycocoevalcap_on_the_entire_split(seed):
    rng = random.Random(seed)

    def draw_sentence(vocabulary):
        return rng.choices(vocabulary, k=rng.randint(0, 9))

    references = [[draw_sentence("abcd") for _ in range(rng.randint(1, 4))] for _ in range(12)]
    captions = [draw_sentence("abcdxy") for _ in references]
    _, expected = Cider().compute_score(
        {index: [" ".join(words) for words in group] for index, group in enumerate(references)},
        {index: [" ".join(words)] for index, words in enumerate(captions)},
    )
    image_indices = rng.choices(range(12), k=6)

    scores = CiderScorer(references).score_captions(
        image_indices, [captions[index] for index in image_indices]
    )

    np.testing.assert_allclose(scores, expected[image_indices], rtol=1e-12)


@pytest.mark.parametrize(
    ("image_indices", "captions", "error_type"),
    [([0], ["a dog"], TypeError), ([-1], [["a"]], IndexError), ([0, 0], [["a"]], ValueError)],
)
def test_invalid_arguments_raise_instead_of_scoring_zero(image_indices, captions, error_type):
    scorer = CiderScorer([[["a", "dog"]], [["a", "cat"]]])
    with pytest.raises(error_type):
        scorer.score_captions(image_indices, captions)
