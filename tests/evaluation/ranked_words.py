"""A factory of `RankedWord` values for the evaluation tests."""

import numpy as np

from xicpipe.evaluation.ranking import RankedWord, rank_regions


def create_ranked_word(relevance, label=0, image_id="a", position=0, text="dog"):
    """Return the term `text` at `position`, with its regions ranked by `relevance`."""
    relevance = np.array(relevance, dtype=float)
    stop = position + len(text.split())
    return RankedWord(image_id, position, stop, text, label, relevance, rank_regions(relevance, 0))
