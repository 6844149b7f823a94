"""3M: two UpDown decoders, over the image and over its dense captions, with summed states.

The names of the layer attributes are stored `state_dict` keys.

Shapes: n captions, K beams, hidden dimension H.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, override

import torch
from torch import Tensor, nn

from xicpipe.models.captioner import Probes, State, Tensors, count_rows
from xicpipe.models.family import Metadata, TrainingJob, TrainingSetup
from xicpipe.models.layers import (
    Linear,
    compute_attention_scores,
    create_attention_vector,
    project_tokens,
    run_lstm_step,
)
from xicpipe.models.stylish.base import (
    DENSE_CAPTION_COUNT,
    StyleCorpus,
    StylishCaptioner,
    Truncation,
    create_metadata,
)
from xicpipe.models.stylish.examples import Request
from xicpipe.models.stylish.inputs import prepare_stylish_training
from xicpipe.models.stylish.settings import ThreeMModelConfig
from xicpipe.models.vocabulary import Vocabulary, build_vocabulary

# No English caption ends on an article, a preposition or a form of "be". Model-labelled.
INVALID_FINAL_WORDS = (
    *("a", "an", "the", "am", "is", "are", "was", "were", "be", "been", "being"),
    *("about", "above", "across", "after", "against", "along", "among", "around", "at", "before"),
    *("behind", "below", "beside", "between", "by", "during", "for", "from", "in", "into", "near"),
    *("of", "on", "onto", "over", "through", "to", "toward", "towards", "under", "upon", "with"),
)


class UpDownBranch(nn.Module):
    """An UpDown decoder (Anderson et al. 2018), which reads a summary and attends to values."""

    def __init__(self, config: ThreeMModelConfig, summary_dim: int) -> None:
        super().__init__()
        gate_dim = 4 * config.hidden
        # The attention LSTM's weight matrix is split by input, so constant terms are computed once.
        self.from_state = Linear(2 * config.hidden, gate_dim, bias=False)  # [language; attention]
        self.from_summary = Linear(summary_dim, gate_dim)
        self.from_word = Linear(config.embedding, gate_dim, bias=False)
        self.from_style = Linear(config.embedding, gate_dim, bias=False)
        self.key = Linear(config.hidden, config.attention, bias=False)
        self.query = Linear(config.hidden, config.attention, bias=False)
        self.energy = create_attention_vector(config.attention)
        self.language = Linear(3 * config.hidden, gate_dim)  # [context; attention; language]

    @override
    def forward(
        self, input_term: Tensor, values: Tensor, keys: Tensor, mask: Tensor, state: State
    ) -> State:
        """Return the next state. `input_term` is the attention LSTM's gates without the state."""
        attention_hidden, attention_cell, language_hidden, language_cell = state
        gates = input_term + self.from_state(torch.cat([language_hidden, attention_hidden], 2))
        attention_lstm, _ = run_lstm_step(gates, attention_cell)
        query = self.query(attention_lstm.hidden)
        scores = compute_attention_scores(self.energy, query[:, :, None], keys[:, None])
        # Empty dense captions mask every value. The context must then be zero, and not NaN.
        weights = scores.where(mask[:, None], torch.finfo(scores.dtype).min).softmax(2)
        context = (weights * mask[:, None]) @ values
        language_input = torch.cat([context, attention_lstm.hidden, language_hidden], 2)
        language_lstm, _ = run_lstm_step(self.language(language_input), language_cell)
        return attention_lstm.hidden, attention_lstm.cell, language_lstm.hidden, language_lstm.cell


class ThreeM(StylishCaptioner):
    """3M, or its ablation without the `omitted_input`: "style", "dense" or "image"."""

    invalid_final_mask: Tensor  # [vocabulary] true for a token that cannot end a caption.

    def __init__(
        self,
        config: ThreeMModelConfig,
        vocabulary: Vocabulary,
        styles: Sequence[str],
        image_shape: Sequence[int],
        omitted_input: str | None = None,
    ) -> None:
        super().__init__(vocabulary, styles, image_shape)
        self.hidden_dim = config.hidden
        self.embedding = nn.Embedding(len(vocabulary), config.embedding)
        self.dropout = nn.Dropout(config.dropout)
        self.branches = nn.ModuleDict()
        self.style = None
        if omitted_input != "style":
            self.style = nn.Sequential(
                nn.Embedding(len(styles), config.embedding),
                Linear(config.embedding, config.embedding),
            )
        if omitted_input != "image":
            self.pooled = Linear(image_shape[1], config.hidden)
            self.spatial = Linear(image_shape[1], config.hidden)
            self.branches["grid"] = UpDownBranch(config, config.hidden)
        if omitted_input != "dense":
            self.dense_word = Linear(config.embedding, 4 * config.hidden)
            self.dense_state = Linear(config.hidden, 4 * config.hidden, bias=False)
            self.branches["dense"] = UpDownBranch(config, DENSE_CAPTION_COUNT * config.hidden)
        self.output = Linear(config.hidden, len(vocabulary))

        invalid_words = INVALID_FINAL_WORDS if vocabulary.tokenizer_name == "ptb" else ()
        invalid_final_mask = torch.zeros(len(vocabulary), dtype=torch.bool)
        invalid_final_mask[[vocabulary.start, *vocabulary.encode_words(invalid_words)]] = True
        self.register_buffer("invalid_final_mask", invalid_final_mask, persistent=False)

    @torch.no_grad()
    def initialize_biases(self, captions: Sequence[str]) -> None:
        """Set the output and forget-gate biases. With the defaults, training stalls for epochs."""
        # Start from the unigram distribution, or the LSTMs saturate while they learn it.
        token_ids = []
        for text in captions:
            token_ids += [*self.tokeniser.encode(text), self.tokeniser.end]
        counts = torch.tensor(token_ids).bincount(minlength=len(self.tokeniser)) + 1
        self.output.bias.copy_((counts / counts.sum()).log())
        # The branches' cell states are summed, so their forget gates must sum to 1/2, as one
        # LSTM's does.
        forget_rows = slice(self.hidden_dim, 2 * self.hidden_dim)
        for branch in self._get_branches().values():
            for layer in (branch.from_summary, branch.language):
                layer.bias[forget_rows] -= math.log(2 * len(self.branches) - 1)

    @override
    def embed(self, inputs: Tensors) -> Tensors:
        latents = {}
        if "grid" in self.branches:
            image = self.standardise(inputs["image"])
            latents["grid_summary"] = self.dropout(self.pooled(image[:, 0]).relu())
            latents["grid"] = self.dropout(self.spatial(image[:, 1:]).relu())
            latents["grid_mask"] = torch.ones_like(image[:, 1:, 0], dtype=torch.bool)
            latents["mask"] = latents["grid_mask"]
        if "dense" in self.branches:
            latents |= self._embed_dense_captions(inputs["dense"], inputs["dense_mask"])
        return latents

    @override
    def encode(self, latents: Tensors) -> Tensors:
        memory = {}
        for name, branch in self._get_branches().items():
            memory[name] = latents[name]
            memory[f"{name}_mask"] = latents[f"{name}_mask"]
            memory[f"{name}_keys"] = branch.key(latents[name])
            memory[f"{name}_term"] = branch.from_summary(latents[f"{name}_summary"])[:, None]
        return memory

    @override
    def apply_style(self, memory: Tensors, style_indices: Tensor) -> Tensors:
        if self.style is None:
            return memory
        style_vectors = self.style(style_indices)[:, None]
        return memory | {
            f"{name}_term": memory[f"{name}_term"] + branch.from_style(style_vectors)
            for name, branch in self._get_branches().items()
        }

    @override
    def start(self, memory: Tensors) -> State:
        return (self.mean_image.new_zeros(count_rows(memory), 1, self.hidden_dim),) * 4

    @override
    def step(
        self, memory: Tensors, state: State, tokens: Tensor, probes: Probes
    ) -> tuple[Tensor, State]:
        branch_states = []
        for name, branch in self._get_branches().items():
            word_term = project_tokens(self.embedding, branch.from_word, tokens)
            input_term = memory[f"{name}_term"] + word_term
            keys = memory[f"{name}_keys"]
            mask = memory[f"{name}_mask"]
            branch_states.append(branch(input_term, memory[name], keys, mask, state))
        outputs = [self.dropout(language_hidden) for _, _, language_hidden, _ in branch_states]
        next_state = tuple(map(_sum_tensors, zip(*branch_states, strict=True)))
        return _sum_tensors(outputs), next_state

    @override
    def logits(self, output: Tensor) -> Tensor:
        return self.output(output)

    @override
    def constrain(self, log_probabilities: Tensor, last_tokens: Tensor, is_final: bool) -> None:
        """Forbid an immediate repetition, and a caption that ends on `INVALID_FINAL_WORDS`."""
        log_probabilities.scatter_(2, last_tokens[..., None], -torch.inf)
        end_scores = log_probabilities[..., self.tokeniser.end]
        end_scores.masked_fill_(self.invalid_final_mask[last_tokens], -torch.inf)
        if is_final:
            log_probabilities.masked_fill_(self.invalid_final_mask, -torch.inf)

    def _get_branches(self) -> dict[str, UpDownBranch]:
        """Return `self.branches` with its value type, which `nn.ModuleDict` erases."""
        return {
            name: branch
            for name, branch in self.branches.items()
            if isinstance(branch, UpDownBranch)
        }

    @override
    def count_truncated_texts(self, corpus: StyleCorpus) -> list[Truncation]:
        return super().count_truncated_texts(corpus) if "dense" in self.branches else []

    def _embed_dense_captions(self, token_ids: Tensor, mask: Tensor) -> Tensors:
        """Run an LSTM over each dense caption of `token_ids` [n, DENSE_CAPTION_COUNT, L].

        The values are all cell states, and the summary concatenates the last hidden states.
        """
        word_terms = project_tokens(self.embedding, self.dense_word, token_ids)
        hidden = cell = self.mean_image.new_zeros(*token_ids.shape[:2], self.hidden_dim)
        cells = []
        for word_term, is_valid in zip(word_terms.unbind(2), mask.unbind(2), strict=True):
            lstm, _ = run_lstm_step(word_term + self.dense_state(hidden), cell)
            hidden = lstm.hidden.where(is_valid[..., None], hidden)
            cell = lstm.cell
            cells.append(cell)
        return {
            "dense": torch.stack(cells, 2).flatten(1, 2),
            "dense_mask": mask.flatten(1),
            "dense_summary": hidden.flatten(1),
        }


def create_model(
    name: str, settings: dict[str, Any], corpus: StyleCorpus, image_shape: Sequence[int]
) -> tuple[ThreeM, Metadata]:
    """Return an untrained model and its metadata. `name` is "3m" or "3m_no_<input>"."""
    config = ThreeMModelConfig.model_validate(settings)
    omitted_input = name.partition("_no_")[2] or None
    vocabulary = build_vocabulary(
        corpus.captions, config.min_count, corpus.tokenizer_name, corpus.dense_captions
    )
    model = ThreeM(config, vocabulary, corpus.styles, image_shape, omitted_input)
    model.initialize_biases(corpus.captions)
    return model, create_metadata(model, name, settings) | {"without": omitted_input}


def prepare_training(job: TrainingJob) -> TrainingSetup[Request]:
    """Create the model named in `job`, with its training data."""
    return prepare_stylish_training(job, partial(create_model, job.model_name, job.model_settings))


def create_factory(metadata: Metadata, working_directory: Path) -> Callable[[], ThreeM]:
    """Return a constructor of untrained models with the architecture in `metadata`."""
    config = ThreeMModelConfig.model_validate(metadata["settings"])
    vocabulary = Vocabulary(metadata["vocabulary"], metadata["tokeniser"])
    return partial(
        ThreeM, config, vocabulary, metadata["styles"], metadata["image"], metadata["without"]
    )


def _sum_tensors(tensors: Sequence[Tensor]) -> Tensor:
    """Sum without the copy that the built-in start value of 0 would cause."""
    return sum(tensors[1:], tensors[0])
