"""A custom attribution method: SmoothGrad (Smilkov et al. 2017), multiplied by the input."""

import torch

from xicpipe.attribution.batch import Batch, Explanation
from xicpipe.attribution.engine import noisy


def explain(batch: Batch, seed: int, samples: int = 8, sigma: float = 0.1) -> Explanation:
    """Average gradient × input over `samples` copies of the regions with noise of scale `sigma`."""
    model, (images, words, _) = batch.model, batch.spans.shape
    rows = torch.arange(images, device=model.device)
    draw = noisy(batch, sigma, seed, "smoothgrad")  # It depends on the image, not on the batch.
    relevance = batch.regions.new_zeros(images, words, batch.regions.shape[1])
    for sample in range(samples):
        regions = draw(rows, torch.full_like(rows, sample)).requires_grad_()
        by_token = model.forced(batch.memory(rows, regions), rows, batch.tokens, batch.real)
        for word, scores in enumerate(batch.word_sums(rows, by_token).T):
            (gradient,) = torch.autograd.grad(scores.sum(), regions, retain_graph=True)
            relevance[:, word] += (gradient * batch.regions).sum(2) / samples
    return Explanation(relevance)
