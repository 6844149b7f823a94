"""The interface of a captioner. Decoding, training, noise and ablation use nothing else.

Users subclass `Captioner` and may rename the parameters of its hooks, so call them positionally.

Shapes: n captions, K beams, T tokens, V regions, D values of a latent.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from xicpipe.errors import InputError

Tensors = dict[str, Tensor]  # Each value is [n, ...].
State = tuple[Tensor, ...]  # Each element is [n, K, ...].
Probes = Mapping[str, Callable[[Tensor], Tensor]]  # Each replaces a per-step latent [n, K, D].

# Larger logit tensors make the allocator request new pages from the kernel, which is slow.
LOGIT_CHUNK_ROWS = 640


class Latent(NamedTuple):
    """A named activation that can be measured and perturbed."""

    per: Literal["image", "step"]
    range: Literal["dimension", "global"] | tuple[float, float]  # The bounds of noisy values.


class Word(NamedTuple):
    """A word of a caption, whose token ids are `tokens[start:stop]`."""

    text: str
    start: int
    stop: int


class Tokeniser(Protocol):
    """The conversion between text and token ids."""

    start: int
    end: int
    banned: Sequence[int]  # Token ids that are never generated.

    def encode(self, text: str) -> list[int]:
        """Return the token ids of `text`, without the start and end tokens."""

    def words(self, tokens: Sequence[int]) -> list[Word]:
        """Group token ids into words, in order."""


class Decoder(Protocol):
    """The incremental decoding of one batch. It stores the memory and the recurrent state."""

    def decode_step(self, token_ids: Tensor, probes: Probes) -> Tensor:
        """Consume `token_ids` [n, K] and return the next token's logits [n, K, vocabulary]."""

    def reorder_beams(self, rows: Tensor, beam_indices: Tensor) -> None:
        """Retain the captions in `rows` [m], ascending, and continue from `beam_indices` [m, K]."""


class Relevance(NamedTuple):
    """The layer-wise relevance of each token's logit, for n captions.

    Relevance is conserved: `logits == regions.sum(2) + input_tokens.sum(2) + absorbed`.
    """

    logits: Tensor  # [n, T]
    regions: Tensor  # [n, T, V]
    input_tokens: Tensor  # [n, T, T] of each step's input token; the start token is first.
    absorbed: Tensor  # [n, T] by biases and by the stabilizer.
    # Maps a span of tokens to the relevance [n, V, feature_dim] of each input feature.
    compute_feature_relevance: Callable[[slice], Tensor]


class Captioner(nn.Module, ABC):
    """The base class of all captioning models; see docs/own-model.md."""

    latents: ClassVar[Mapping[str, Latent]]
    regions: ClassVar[str]  # The name of the per-image latent [n, V, D] that methods explain.
    tokeniser: Tokeniser
    # Builds a newly initialized model of the same architecture. `load_model` sets it.
    untrained_factory: "Callable[[], Captioner] | None" = None

    @classmethod
    def configure(cls, captions: Sequence[str], width: int, **options: Any) -> dict[str, Any]:
        """Return the JSON-serializable keyword arguments of a custom class's `__init__`.

        `captions` are the training captions, `width` is the feature dimension of a region, and
        `options` are the settings `model.options` and `model.files`.
        """
        return {"width": width, **options}

    @abstractmethod
    def embed(self, inputs: Tensors) -> Tensors:
        """Return the per-image latents by name, the regions' `mask` and other `encode` inputs."""

    @abstractmethod
    def encode(self, latents: Tensors) -> Tensors:
        """Return the memory: the tensors that are constant across decoding steps."""

    @abstractmethod
    def start(self, memory: Tensors) -> State:
        """Return the state before the first token, with K = 1."""

    @abstractmethod
    def step(
        self, memory: Tensors, state: State, tokens: Tensor, probes: Probes
    ) -> tuple[Tensor, State]:
        """Consume `tokens` [n, K] and return the input [n, K, D] of `logits` and the next state."""

    @abstractmethod
    def logits(self, output: Tensor) -> Tensor:
        """Project the output of `step` onto the vocabulary, along the last axis."""

    def attention(self, memory: Tensors, tokens: Tensor) -> Tensor:
        """Return the attention weights [n, T, V] on the regions for teacher-forced `tokens`."""
        raise InputError(
            f"{type(self).__name__} has no attention weights. "
            "Remove `attention` from `attribution.methods`."
        )

    def reorder(self, state: State, rows: Tensor, beams: Tensor) -> State:
        """Return the state of `beams` [m, K] of the captions in `rows` [m]."""
        return tuple(tensor[rows[:, None], beams] for tensor in state)

    def constrain(self, log_probabilities: Tensor, last_tokens: Tensor, is_final: bool) -> None:
        """Set to -inf, in place, the tokens that must not follow `last_tokens` [n, K].

        `is_final` is true at the last step before the length limit forces the end token.
        """

    def forced(
        self, memory: Tensors, rows: Tensor, tokens: Tensor, wanted: Tensor, sampling: float = 0
    ) -> Tensor:
        """Return teacher-forced log-probabilities [n, T] of the target tokens, and 0 elsewhere.

        `wanted` [n, T] is the mask of target tokens. Caption i reads row `rows[i]` of `memory`,
        and is decoded only up to its last target. `sampling` is the probability of scheduled
        sampling, which replaces an input token with a sample from the previous step.
        """
        target_mask = wanted
        result = torch.zeros(tokens.shape, device=tokens.device)
        if not target_mask.any():
            return result
        token_count = tokens.shape[1]
        lengths = (target_mask * torch.arange(1, token_count + 1, device=tokens.device)).amax(1)
        # With the longest caption first, the active captions are a prefix of the batch.
        lengths, order = lengths.sort(descending=True, stable=True)
        memory = select_rows(memory, rows[order])
        input_ids = self.shifted(tokens[order])
        state = self.start(memory)
        last_output = torch.empty(0)
        target_outputs = []
        flat_indices = []
        for step in range(int(lengths[0])):
            active_count = int((lengths > step).sum())
            if active_count < len(state[0]):
                memory = select_rows(memory, slice(active_count))
                state = tuple(tensor[:active_count] for tensor in state)
            step_ids = input_ids[:active_count, step]
            if step > 0 and sampling:
                step_ids = self._sample_input_ids(step_ids, last_output, sampling)
            output, state = self.step(memory, state, step_ids[:, None], {})
            last_output = output[:, 0]
            active_rows = order[:active_count]
            is_target = target_mask[active_rows, step]
            target_outputs.append(last_output[is_target])
            flat_indices.append(active_rows[is_target] * token_count + step)

        target_indices = torch.cat(flat_indices)
        chunk_rows = max(LOGIT_CHUNK_ROWS, len(tokens))
        output_chunks = torch.cat(target_outputs).split(chunk_rows)
        target_chunks = tokens.take(target_indices).split(chunk_rows)
        losses = [
            F.cross_entropy(self.logits(outputs), target_ids, reduction="none")
            for outputs, target_ids in zip(output_chunks, target_chunks, strict=True)
        ]
        log_probabilities = -torch.cat(losses)
        return result.to(log_probabilities.dtype).put(target_indices, log_probabilities)

    def loss(
        self, memory: Tensors, rows: Tensor, tokens: Tensor, wanted: Tensor, sampling: float = 0
    ) -> Tensor:
        """Return the mean cross-entropy per target token. The arguments are those of `forced`."""
        return -self.forced(memory, rows, tokens, wanted, sampling).sum() / wanted.sum()

    def shifted(self, tokens: Tensor) -> Tensor:
        """Return the input ids [n, T] that predict `tokens`: shifted right by the start token."""
        return F.pad(tokens, (1, 0), value=self.tokeniser.start)[:, :-1]

    def compute_memory(self, inputs: Tensors) -> Tensors:
        """Return the unperturbed memory for the tensors of an `InputLoader`."""
        return self.encode(self.embed(inputs))

    def create_decoder(self, memory: Tensors) -> Decoder:
        """Return a decoder at the start of one caption for each row of `memory`."""
        return StepDecoder(self, memory)

    def propagate_relevance(self, inputs: Tensors, token_ids: Tensor, epsilon: float) -> Relevance:
        """Compute ε-LRP for the logit of each teacher-forced token in `token_ids` [n, T]."""
        raise InputError(
            f"`lrp` has rules for Ada-LSTM only, not for {type(self).__name__}. "
            "Choose another method."
        )

    @contextmanager
    def randomize_weights(self, seed: int) -> Iterator[None]:
        """Replace the parameters with a new random initialization until the context exits.

        Buffers, such as the feature mean, retain their trained values.
        """
        if self.untrained_factory is None:
            raise RuntimeError("`randomize_weights` requires a model from `load_model`.")
        trained_weights = {name: value.detach().clone() for name, value in self.named_parameters()}
        torch.manual_seed(seed)
        self.load_state_dict(dict(self.untrained_factory().named_parameters()), strict=False)
        try:
            yield
        finally:
            self.load_state_dict(trained_weights, strict=False)

    @property
    def device(self) -> torch.device:
        """Return the device of the parameters."""
        return next(self.parameters()).device

    @torch.no_grad()
    def _sample_input_ids(
        self, input_ids: Tensor, last_output: Tensor, probability: float
    ) -> Tensor:
        """Replace each of `input_ids`, with `probability`, by a sample from the previous step."""
        is_sampled = torch.rand(len(input_ids), device=input_ids.device) < probability
        distributions = self.logits(last_output[: len(input_ids)][is_sampled]).float().softmax(1)
        # Autocast cached the weights that it cast under no_grad, and would train without them.
        torch.clear_autocast_cache()
        return input_ids.masked_scatter(is_sampled, distributions.multinomial(1))


class StepDecoder:
    """The default `Decoder`, built on the hooks `start`, `step`, `logits` and `reorder`."""

    def __init__(self, model: Captioner, memory: Tensors) -> None:
        self._model = model
        self._memory = memory
        self._state = model.start(memory)

    def decode_step(self, token_ids: Tensor, probes: Probes) -> Tensor:
        """Consume `token_ids` [n, K] and return the next token's logits [n, K, vocabulary]."""
        output, self._state = self._model.step(self._memory, self._state, token_ids, probes)
        return self._model.logits(output)

    def reorder_beams(self, rows: Tensor, beam_indices: Tensor) -> None:
        """Retain the captions in `rows` [m], ascending, and continue from `beam_indices` [m, K]."""
        if len(rows) < count_rows(self._memory):
            self._memory = select_rows(self._memory, rows)
        self._state = self._model.reorder(self._state, rows, beam_indices)


def count_rows(tensors: Tensors) -> int:
    """Return n, the size of the first axis of every tensor."""
    return len(next(iter(tensors.values())))


def select_rows(tensors: Tensors, rows: Tensor | slice) -> Tensors:
    """Index the first axis of every tensor."""
    if isinstance(rows, slice):
        return {name: tensor[rows] for name, tensor in tensors.items()}
    return {name: tensor.index_select(0, rows) for name, tensor in tensors.items()}


def get_latent_mask(latents: Tensors, name: str) -> Tensor:
    """Return the mask [n, R] of the valid rows of a per-image latent [n, R, D].

    Only a latent with one row per region has padding.
    """
    region_mask = latents["mask"]
    shape = latents[name].shape[:2]
    return region_mask if shape == region_mask.shape else region_mask.new_ones(shape)


def pad_sequences(
    sequences: Sequence[Sequence[int]], device: torch.device | str
) -> tuple[Tensor, Tensor]:
    """Return zero-padded token ids [n, T], with T >= 1, and the mask [n, T] of valid tokens."""
    lengths = torch.tensor([len(sequence) for sequence in sequences])
    max_length = max(1, int(lengths.max()))
    token_ids = torch.tensor([[*row, *[0] * (max_length - len(row))] for row in sequences])
    mask = torch.arange(max_length) < lengths[:, None]
    return token_ids.to(device), mask.to(device)


def decode_text(tokenizer: Tokeniser, token_ids: Sequence[int]) -> str:
    """Return the words of `token_ids`, joined by spaces."""
    return " ".join(word.text for word in tokenizer.words(token_ids))
