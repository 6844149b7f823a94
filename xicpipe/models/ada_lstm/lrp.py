"""BU-LRP: ε-LRP (Bach et al. 2015) through Ada-LSTM, with gates and attention as constants.

For y = Σ terms + bias with relevance R, the ε rule assigns term * R / S(y) to each term, where
S(y) = y + ε sign(y). The code calls R / S(y) the ratio.

All target tokens of a batch use one backward pass. At step t, a relevance has the shape
[n, T - t, H]: it covers the tokens from t on, because earlier ones do not depend on that step.

Only `AdaLSTM.propagate_relevance` imports this module, by name, so an edit re-runs LRP alone.

Shapes: n captions, T tokens, V regions, hidden dimension H.
"""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from xicpipe.models.ada_lstm.model import AdaLSTM, StepActivations
from xicpipe.models.captioner import Relevance, Tensors
from xicpipe.models.layers import LSTMStep, apply_linear


class EpsilonRule:
    """The stabilized division of ε-LRP. It accumulates the relevance that it does not pass on."""

    def __init__(self, epsilon: float, absorbed: Tensor) -> None:
        self.epsilon = epsilon
        self.absorbed = absorbed  # [n, T]

    def compute_stabilizer(self, output: Tensor) -> Tensor:
        """Return S(y) - y for y = `output`."""
        return torch.full_like(output, self.epsilon).where(output >= 0, -self.epsilon)

    def compute_ratio(self, relevance: Tensor, output: Tensor, bias: Tensor | float = 0) -> Tensor:
        """Return R / S(y), and add the relevance of `bias` and the stabilizer to `absorbed`."""
        stabilizer = self.compute_stabilizer(output)
        ratio = relevance / (output + stabilizer)
        self.absorbed[:, -ratio.shape[1] :] += (ratio * (bias + stabilizer)).sum(2)
        return ratio

    def propagate_through_cell(
        self, relevance: Tensor, lstm: LSTMStep, candidate_bias: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the relevance of the previous cell state, and the ratio of the candidate."""
        cell_ratio = self.compute_ratio(relevance, lstm.cell)
        candidate_relevance = lstm.input_term * cell_ratio
        candidate_ratio = self.compute_ratio(candidate_relevance, lstm.candidate, candidate_bias)
        return lstm.forget_term * cell_ratio, candidate_ratio


class RegionPaths(NamedTuple):
    """The relevance of the regions in factored form, since [n, T, V, H] would be too large.

    A region v_k reaches a logit by T + 1 paths: each step's attention, and the mean region. Its
    relevance is R(v_k) = v_k Σ_p weights_pk ratios_p. Below, z is v before its ReLU.
    """

    weights: Tensor  # [n, T + 1, V]
    ratios: Tensor  # [n, T, T + 1, H] for each target token.
    projection_factors: Tensor  # [n, V, H] v / S(z)

    def sum_relevance(self, terms: Tensor) -> Tensor:
        """Return [n, T, V] the relevance of the `terms` of z: Σ_j terms_kj R(v_kj) / S(z_kj)."""
        products = self.ratios.flatten(1, 2) @ (self.projection_factors * terms).mT
        return (products.unflatten(1, self.ratios.shape[1:3]) * self.weights[:, None]).sum(2)


@torch.no_grad()
def propagate_relevance(
    model: AdaLSTM, inputs: Tensors, token_ids: Tensor, epsilon: float
) -> Relevance:
    """Propagate the logit of each of `token_ids` [n, T] to the regions and the input tokens."""
    mask = inputs["mask"]
    projected = model.project(model.standardise(inputs["features"]))
    memory = model.encode({"VF": projected.relu(), "mask": mask})
    steps = model.trace_steps(memory, token_ids)
    contexts = torch.cat([step.context for step in steps], 1)
    hiddens = torch.cat([step.second_lstm.hidden for step in steps], 1)
    rule = EpsilonRule(epsilon, hiddens.new_zeros(token_ids.shape))

    outputs = contexts + hiddens
    logit_terms = outputs * model.output.weight[token_ids]
    logit_bias = model.output.bias[token_ids, None]
    logits = logit_terms.sum(2, keepdim=True) + logit_bias
    output_relevance = logit_terms * rule.compute_ratio(logits, logits, logit_bias)
    output_ratio = rule.compute_ratio(output_relevance, outputs)

    path_ratios, input_token_relevance = _propagate_through_steps(
        model, memory, steps, contexts * output_ratio, hiddens * output_ratio, rule
    )

    mean_weights = (mask / mask.sum(1, keepdim=True).to(projected.dtype))[:, None]
    path_weights = torch.cat([*(step.region_weights for step in steps), mean_weights], 1)
    stabilizer = rule.compute_stabilizer(projected)
    paths = RegionPaths(path_weights, path_ratios, memory["regions"] / (projected + stabilizer))
    return Relevance(
        logits=logits[..., 0],
        regions=paths.sum_relevance(projected - model.project.bias),
        input_tokens=input_token_relevance,
        absorbed=rule.absorbed + paths.sum_relevance(model.project.bias + stabilizer).sum(2),
        compute_feature_relevance=partial(
            _compute_feature_relevance, model, inputs["features"], paths
        ),
    )


def _propagate_through_steps(
    model: AdaLSTM,
    memory: Tensors,
    steps: list[StepActivations],
    output_context_relevance: Tensor,
    output_hidden_relevance: Tensor,
    rule: EpsilonRule,
) -> tuple[Tensor, Tensor]:
    """Return `RegionPaths.ratios`, and the relevance [n, T, T] of the input tokens.

    The two relevance arguments [n, T, H] are what each token's logit assigns directly to its
    step's context vector and second hidden state.
    """
    row_count, token_count, hidden_dim = output_hidden_relevance.shape
    create_zeros = output_hidden_relevance.new_zeros
    # Gates are constants, so only the candidate's rows of an LSTM's weights carry relevance.
    candidate_rows = slice(-hidden_dim, None)
    first_transposed = model.from_state.weight[candidate_rows].T.contiguous()
    second_transposed = model.second.weight[candidate_rows].T.contiguous()

    path_ratios = create_zeros(row_count, token_count, token_count + 1, hidden_dim)
    image_ratio = create_zeros(row_count, token_count, hidden_dim)
    input_token_relevance = create_zeros(row_count, token_count, token_count)
    # The relevance of the recurrent state: h is a hidden state, c a cell state; 1 and 2 the LSTMs.
    h1_relevance = c1_relevance = h2_relevance = c2_relevance = create_zeros(
        row_count, 0, hidden_dim
    )
    for index in reversed(range(token_count)):
        step = steps[index]
        previous_h1, _, previous_h2, _ = steps[index - 1].state if index else model.start(memory)

        # Prepend this step's token as a target.
        h1_relevance = F.pad(h1_relevance, (0, 0, 1, 0))
        c1_relevance = F.pad(c1_relevance, (0, 0, 1, 0))
        c2_relevance = F.pad(c2_relevance, (0, 0, 1, 0))
        h2_relevance = torch.cat([output_hidden_relevance[:, index, None], h2_relevance], 1)

        # The second LSTM. A hidden state passes all its relevance to its cell state.
        c2_relevance, ratio = rule.propagate_through_cell(
            c2_relevance + h2_relevance, step.second_lstm, model.second.bias[candidate_rows]
        )
        second_input = torch.cat([step.context, step.first_lstm.hidden, previous_h2], 2)
        input_relevance = second_input * apply_linear(ratio, second_transposed)
        context_relevance, h1_from_second, h2_relevance = input_relevance.chunk(3, 2)

        # The attention.
        context_relevance[:, 0] += output_context_relevance[:, index]
        context_ratio = rule.compute_ratio(context_relevance, step.context)
        path_ratios[:, index:, index] = context_ratio
        sentinel_relevance = step.sentinel_weight * step.sentinel * context_ratio

        # The first LSTM.
        c1_relevance = c1_relevance + h1_relevance + h1_from_second + sentinel_relevance
        c1_relevance, ratio = rule.propagate_through_cell(
            c1_relevance, step.first_lstm, model.from_image.bias[candidate_rows]
        )
        state_input = torch.cat([previous_h2, previous_h1], 2)
        state_relevance = state_input * apply_linear(ratio, first_transposed)
        h2_from_first, h1_relevance = state_relevance.chunk(2, 2)
        h2_relevance = h2_relevance + h2_from_first
        word_relevance = step.word_term[..., candidate_rows] * ratio
        input_token_relevance[:, index:, index] = word_relevance.sum(2)
        image_ratio[:, index:] += ratio

    path_ratios[:, :, -1] = _compute_mean_ratio(model, memory["region_mean"], image_ratio, rule)
    return path_ratios, input_token_relevance


def _compute_mean_ratio(
    model: AdaLSTM, region_mean: Tensor, image_ratio: Tensor, rule: EpsilonRule
) -> Tensor:
    """Return the ratio [n, T, H] of the mean region, which the first LSTM reads through `pool`.

    `image_ratio` [n, T, H] is the ratio of that LSTM's candidate, summed over the steps.
    """
    hidden_dim = region_mean.shape[2]
    pooled = model.pool(region_mean)
    pooled_relevance = pooled.relu() * (image_ratio @ model.from_image.weight[-hidden_dim:])
    pooled_ratio = rule.compute_ratio(pooled_relevance, pooled, model.pool.bias)
    return rule.compute_ratio(region_mean * (pooled_ratio @ model.pool.weight), region_mean)


def _compute_feature_relevance(
    model: AdaLSTM, features: Tensor, paths: RegionPaths, token_span: slice
) -> Tensor:
    """Return the relevance of each of `features` [n, V, feature_dim], summed over `token_span`."""
    region_ratios = paths.weights.mT @ paths.ratios[:, token_span].sum(1)
    projection_ratios = paths.projection_factors * region_ratios
    return model.standardise(features) * (projection_ratios @ model.project.weight)
