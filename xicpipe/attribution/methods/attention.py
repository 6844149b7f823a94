"""The captioner's attention weights, used as relevance."""

import torch

from xicpipe.attribution.batch import Batch, Explanation


@torch.no_grad()
def explain(batch: Batch) -> Explanation:
    """Return the attention weight of each region, summed over the steps that generate the word."""
    memory = batch.model.encode(batch.latents)
    return Explanation(batch.sum_by_word(batch.model.attention(memory, batch.tokens)))
