"""Integrate word log-probability gradients along the straight path from zero to the regions."""

import torch
from torch import Tensor

from xicpipe.attribution.batch import Batch


def integrate_gradients(batch: Batch, points: Tensor, weights: Tensor) -> Tensor:
    """Compute Σ_p weights[p] v_k · ∇_k log p(word) for each image, word and region: [B, W, V].

    The gradient of term p is taken with all region vectors v scaled by `points[p]`.
    """
    chunk_size = batch.context.runtime.batch_size
    # Rows of (word position, image index). Teacher forcing stops at the target word, so sorting by
    # position gives the rows of a chunk similar lengths.
    word_indices = batch.spans.any(2).T.nonzero()
    chunks = zip(
        word_indices.repeat_interleave(len(points), 0).split(chunk_size),
        points.to(batch.regions).repeat(len(word_indices)).split(chunk_size),
        weights.to(batch.regions).repeat(len(word_indices)).split(chunk_size),
        strict=True,
    )
    relevance = batch.regions.new_zeros(batch.relevance_shape)
    for chunk_indices, chunk_points, chunk_weights in chunks:
        positions, image_indices = chunk_indices.T
        gradients = _compute_scale_gradients(batch, image_indices, positions, chunk_points)
        weighted_gradients = chunk_weights[:, None] * gradients
        relevance.index_put_((image_indices, positions), weighted_gradients, accumulate=True)
    return relevance


@torch.enable_grad()
def _compute_scale_gradients(
    batch: Batch, image_indices: Tensor, positions: Tensor, points: Tensor
) -> Tensor:
    """Compute the gradient [n, V] of each row's word with respect to a scale factor per region.

    By the chain rule, it equals the dot product of the region's vector and its gradient.
    """
    scales = points[:, None].repeat(1, batch.regions.shape[1]).requires_grad_()
    memory = batch.memory(image_indices, scales[..., None] * batch.regions[image_indices])
    memory_rows = torch.arange(len(image_indices), device=batch.model.device)
    target_mask = batch.spans[image_indices, positions]
    scores = batch.model.forced(memory, memory_rows, batch.tokens[image_indices], target_mask)
    (gradients,) = torch.autograd.grad(scores.sum(), scales)
    return gradients
