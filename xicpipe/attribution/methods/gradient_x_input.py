"""Gradient × input."""

import torch

from xicpipe.attribution.batch import Batch, Explanation
from xicpipe.attribution.gradients import integrate_gradients


def explain(batch: Batch) -> Explanation:
    """Compute v_k · ∇_k log p(word) for each region vector v_k: a one-point path integral."""
    return Explanation(integrate_gradients(batch, points=torch.ones(1), weights=torch.ones(1)))
