"""Layers that the built-in captioners share."""

from typing import NamedTuple, override

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from xicpipe.features.moments import FeatureMoments

ONEDNN_MIN_MULTIPLICATIONS = 1 << 22  # Below this, the layout conversion costs more than it saves.
LARGE_WEIGHT_ELEMENTS = 1 << 21  # A weight matrix of this size exceeds a core's cache.
HAS_AVX_512 = torch.backends.cpu.get_cpu_capability() == "AVX512"


def apply_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `F.linear` with the fastest kernel for float32 on the CPU.

    `F.linear` calls MKL, which does not use AVX-512 on AMD CPUs; there, oneDNN is twice as fast.
    Without AVX-512, MKL is up to 1.5 times as fast when a large weight is its left operand.
    """
    if inputs.is_cpu and inputs.dtype == torch.float32 and not torch.is_autocast_enabled("cpu"):
        rows = inputs.reshape(-1, inputs.shape[-1])
        output_dim = len(weight)
        output_shape = (*inputs.shape[:-1], output_dim)
        if HAS_AVX_512 and inputs.numel() * output_dim >= ONEDNN_MIN_MULTIPLICATIONS:
            return F.linear(rows.to_mkldnn(), weight, bias).to_dense().view(output_shape)
        if not HAS_AVX_512 and weight.numel() >= LARGE_WEIGHT_ELEMENTS and len(rows) < output_dim:
            product = (weight @ rows.T).T.contiguous()
            return (product if bias is None else product.add_(bias)).view(output_shape)
    return F.linear(inputs, weight, bias)


class Linear(nn.Linear):
    """An `nn.Linear` that runs `apply_linear`."""

    @override
    def forward(self, input: Tensor) -> Tensor:
        return apply_linear(input, self.weight, self.bias)


class FeatureStandardizer(nn.Module):
    """Subtracts the training mean from features, and divides them by one common scale.

    The next linear layer could absorb both. But pooled ReLU features are all small and positive,
    and without standardization a captioner learns to use the image much more slowly.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, feature_dim: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(feature_dim))
        self.register_buffer("scale", torch.ones(()))

    def fit(self, moments: FeatureMoments) -> None:
        """Store the mean and scale of the training features."""
        self.mean.copy_(moments.mean)
        self.scale.fill_(moments.scale)

    @override
    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean).div_(self.scale)


class LSTMStep(NamedTuple):
    """The activations of one LSTM step, each [..., hidden_dim]."""

    candidate: Tensor  # Before its tanh.
    forget_term: Tensor  # forget gate * previous cell
    input_term: Tensor  # input gate * tanh(candidate)
    cell: Tensor  # forget_term + input_term
    hidden: Tensor  # output gate * tanh(cell)


def run_lstm_step(gates: Tensor, previous_cell: Tensor) -> tuple[LSTMStep, list[Tensor]]:
    """Return the step's activations, and tanh(cell) times each additional output gate.

    The last axis of `gates` concatenates the pre-activations of the input, forget and output
    gates, of any additional output gates, and of the candidate.
    """
    hidden_dim = previous_cell.shape[-1]
    gates, candidate = gates.split([gates.shape[-1] - hidden_dim, hidden_dim], -1)
    input_gate, forget_gate, *output_gates = gates.sigmoid().split(hidden_dim, -1)
    forget_term = forget_gate * previous_cell
    input_term = input_gate * candidate.tanh()
    cell = forget_term + input_term
    cell_activation = cell.tanh()
    hidden, *additional_outputs = (gate * cell_activation for gate in output_gates)
    return LSTMStep(candidate, forget_term, input_term, cell, hidden), additional_outputs


def project_tokens(embedding: nn.Embedding, projection: Linear, token_ids: Tensor) -> Tensor:
    """Return `projection(embedding(token_ids))`, computed once per unique token."""
    unique_ids, inverse_indices = token_ids.unique(return_inverse=True)
    return F.embedding(inverse_indices, projection(embedding(unique_ids)))


def create_attention_vector(attention_dim: int) -> nn.Parameter:
    """Return the weight vector of additive attention, initialized like a linear layer."""
    bound = attention_dim**-0.5
    return nn.Parameter(torch.empty(attention_dim).uniform_(-bound, bound))


def compute_attention_scores(weight: Tensor, query: Tensor, keys: Tensor) -> Tensor:
    """Return weight · tanh(key + query), up to a constant that cancels in a softmax.

    tanh(x) = 2 sigmoid(2x) - 1, and on the CPU sigmoid is ten times as fast as tanh.
    """
    return torch.add(2 * query, keys, alpha=2).sigmoid_() @ (2 * weight)
