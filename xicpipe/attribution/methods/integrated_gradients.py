"""Integrated gradients (Sundararajan et al. 2017), with zero region vectors as the baseline."""

import numpy as np
import torch
from torch import Tensor

from xicpipe.attribution.batch import Batch, Explanation
from xicpipe.attribution.gradients import integrate_gradients
from xicpipe.attribution.settings import GradientConfig


def explain(batch: Batch, gradients: GradientConfig) -> Explanation:
    """Integrate each word's log-probability gradient by Gauss-Legendre quadrature.

    The exact integral sums to the word's score minus its baseline score. The detail
    `completeness_error` is the absolute deviation from that.
    """
    points, weights = map(torch.from_numpy, np.polynomial.legendre.leggauss(gradients.steps))
    relevance = integrate_gradients(batch, (points + 1) / 2, weights / 2)  # from [-1, 1] to [0, 1]
    scores = _score_words(batch, batch.regions)
    baseline_scores = _score_words(batch, torch.zeros_like(batch.regions))
    completeness_error = (relevance.sum(2) - (scores - baseline_scores)).abs()
    return Explanation(relevance, {"completeness_error": completeness_error})


@torch.no_grad()
def _score_words(batch: Batch, regions: Tensor) -> Tensor:
    """Compute the teacher-forced word log-probabilities [B, W] for `regions` [B, V, D]."""
    rows = torch.arange(len(batch), device=batch.model.device)
    token_scores = batch.model.forced(batch.memory(rows, regions), rows, batch.tokens, batch.real)
    return batch.word_sums(rows, token_scores)
