"""2MT: a BERT over [caption | style and dense captions | image vectors].

The context, which is all but the caption, never attends to the caption. Its keys and values are
therefore computed once, as the memory. A token is predicted at a mask token that attends to the
context, the preceding tokens and itself. The weights are in modules of transformers, but the
forward passes are implemented here, because those of transformers cannot cache the context.

Shapes: n captions, K beams, T tokens, Q query positions, C context positions, hidden dimension H,
h heads of dimension d.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, override

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import BertConfig, BertModel
from transformers.models.bert.modeling_bert import BertPredictionHeadTransform

from xicpipe.models.captioner import Probes, State, Tensors, pad_sequences, select_rows
from xicpipe.models.layers import Linear, apply_linear
from xicpipe.models.stylish.base import (
    MAX_CONTEXT_TOKENS,
    StyleCorpus,
    StylishCaptioner,
    Truncation,
    count_truncated,
)
from xicpipe.models.stylish.settings import TwoMTModelConfig
from xicpipe.models.vocabulary import Vocabulary

MAX_CAPTION_POSITIONS = 48  # Training truncates longer captions. The context's positions follow.
LENGTH_BUCKET_COUNT = 4  # Without bucketing by length, half of a batch would be padding.


class CaptionAttention(NamedTuple):
    """The caption positions that one layer's queries attend to, in addition to the context."""

    keys: Tensor  # [n, K, h, t, d]
    values: Tensor  # [n, K, h, t, d]
    mask: Tensor  # [Q, t]


class TwoMT(StylishCaptioner):
    """The 2MT captioner. The names of its layer attributes are stored `state_dict` keys."""

    style_token_ids: Tensor
    style_mask: Tensor

    def __init__(
        self,
        config: TwoMTModelConfig,
        vocabulary: Vocabulary,
        styles: Sequence[str],
        image_shape: Sequence[int],
        bert_options: dict[str, Any],
    ) -> None:
        """`bert_options` are keyword arguments of `BertConfig`."""
        super().__init__(vocabulary, styles, image_shape)
        self.config = config
        self.bert_options = bert_options
        self.mask_token_id = len(vocabulary)  # It has an embedding, but no logit.
        bert_config = BertConfig(**bert_options, vocab_size=len(vocabulary) + 1, pad_token_id=None)
        self.head_count = bert_config.num_attention_heads
        self.bert: Any = BertModel(bert_config, add_pooling_layer=False)
        self.head: Any = BertPredictionHeadTransform(bert_config)
        self.output_bias = nn.Parameter(torch.zeros(len(vocabulary)))
        self.project = Linear(image_shape[1], bert_config.hidden_size)
        self.dropout = nn.Dropout(config.dropout)
        encoded_styles = [vocabulary.encode_context(style)[:MAX_CONTEXT_TOKENS] for style in styles]
        style_token_ids, style_mask = pad_sequences(encoded_styles, self.device)
        self.register_buffer("style_token_ids", style_token_ids, persistent=False)
        self.register_buffer("style_mask", style_mask, persistent=False)

    @override
    def embed(self, inputs: Tensors) -> Tensors:
        grid = self.dropout(self.project(self.standardise(inputs["image"])))
        return {
            "grid": grid,
            "mask": torch.ones_like(grid[..., 0], dtype=torch.bool),
            "dense": inputs["dense"],
            "dense_mask": inputs["dense_mask"],
        }

    @override
    def encode(self, latents: Tensors) -> Tensors:
        return latents  # Every layer depends on the style, so `apply_style` runs them.

    @override
    def apply_style(self, memory: Tensors, style_indices: Tensor) -> Tensors:
        """Return the context's mask, and its keys and values [n, h, C, d] in each layer."""
        hidden, mask = self.embed_context(memory, style_indices)
        hidden = hidden[:, None]
        cache = {"mask": mask}
        layers = self.bert.encoder.layer
        for index, layer in enumerate(layers):
            keys, values = self._compute_keys_and_values(layer, hidden)
            cache[f"keys{index}"] = keys[:, 0]
            cache[f"values{index}"] = values[:, 0]
            if index + 1 < len(layers):  # The last layer's output is unused.
                hidden = self._run_layer(index, hidden, cache)
        return cache

    @override
    def start(self, memory: Tensors) -> State:
        """Return an empty cache: each layer's caption keys and values [n, K, h, t, d], t = 0."""
        return (memory["keys0"][:, None, :, :0],) * (2 * len(self.bert.encoder.layer))

    @override
    def step(
        self, memory: Tensors, state: State, tokens: Tensor, probes: Probes
    ) -> tuple[Tensor, State]:
        position = state[0].shape[3]
        input_ids = torch.stack([tokens, torch.full_like(tokens, self.mask_token_id)], 2)
        hidden = self._embed_tokens(input_ids, position)
        attention_mask = _create_causal_mask(position + 2, hidden.device)[position:]
        output, cache = self._run_caption(memory, hidden, attention_mask, state, output_count=1)
        # The mask token's keys and values are not cached.
        return output[:, :, 0], tuple(tensor[:, :, :, :-1] for tensor in cache)

    @override
    def logits(self, output: Tensor) -> Tensor:
        hidden = self.head.transform_act_fn(_run_linear(self.head.dense, output))
        hidden = self.head.LayerNorm(hidden)
        word_embeddings = self.bert.embeddings.word_embeddings.weight[:-1]
        return apply_linear(hidden, word_embeddings, self.output_bias)

    @override
    def forced(
        self, memory: Tensors, rows: Tensor, tokens: Tensor, wanted: Tensor, sampling: float = 0
    ) -> Tensor:
        """Score all positions in one pass, over T input tokens followed by T mask tokens."""
        token_count = tokens.shape[1]
        device = tokens.device
        mask_stream = self._embed_tokens(torch.full_like(tokens, self.mask_token_id), 1)
        hidden = torch.cat([self._embed_tokens(self.shifted(tokens), 0), mask_stream], 1)
        causal = _create_causal_mask(token_count, device)
        identity = torch.eye(token_count, dtype=torch.bool, device=device)
        attention_mask = torch.cat(
            [F.pad(causal, (0, token_count)), torch.cat([causal, identity], 1)]
        )
        first_targets = torch.arange(token_count, device=device).repeat(2)
        output = self._run_buckets(memory, rows, hidden, attention_mask, first_targets, wanted)
        return self._score_targets(output, tokens, wanted)

    @override
    def loss(
        self, memory: Tensors, rows: Tensor, tokens: Tensor, wanted: Tensor, sampling: float = 0
    ) -> Tensor:
        """Return the cross-entropy of every token, or of a few randomly masked ones."""
        token_ids = tokens[:, : MAX_CAPTION_POSITIONS - 1]
        target_mask = wanted[:, : MAX_CAPTION_POSITIONS - 1]
        if self.config.objective == "every":
            return super().loss(memory, rows, token_ids, target_mask)
        is_masked = self._sample_masked_positions(target_mask)
        masked_ids = token_ids.where(~is_masked, self.mask_token_id)
        hidden = self._embed_tokens(F.pad(masked_ids, (1, 0), value=self.tokeniser.start), 0)
        token_count = token_ids.shape[1]
        attention_mask = _create_causal_mask(token_count + 1, hidden.device)
        first_targets = torch.arange(-1, token_count, device=hidden.device)
        output = self._run_buckets(memory, rows, hidden, attention_mask, first_targets, is_masked)
        return -self._score_targets(output, token_ids, is_masked).sum() / is_masked.sum()

    @override
    def count_truncated_texts(self, corpus: StyleCorpus) -> list[Truncation]:
        tokenizer = self.tokeniser
        max_caption_tokens = MAX_CAPTION_POSITIONS - 1  # The start token takes one position.
        return [
            count_truncated(
                "training captions", corpus.captions, tokenizer.encode, max_caption_tokens
            ),
            count_truncated(
                "style names", corpus.styles, tokenizer.encode_context, MAX_CONTEXT_TOKENS
            ),
            *super().count_truncated_texts(corpus),
        ]

    def embed_context(self, latents: Tensors, style_indices: Tensor) -> tuple[Tensor, Tensor]:
        """Return the context's embeddings [n, C, H] and mask. Each text has separate positions."""
        texts = [self.style_token_ids[style_indices], *latents["dense"].unbind(1)]
        embeddings = [
            self._embed_tokens(ids, MAX_CAPTION_POSITIONS + index * MAX_CONTEXT_TOKENS, segment=1)
            for index, ids in enumerate(texts)
        ]
        masks = [self.style_mask[style_indices], latents["dense_mask"].flatten(1), latents["mask"]]
        return torch.cat([*embeddings, latents["grid"]], 1), torch.cat(masks, 1)

    def _embed_tokens(self, token_ids: Tensor, first_position: int, segment: int = 0) -> Tensor:
        """Embed `token_ids` [..., Q] at consecutive positions from `first_position`."""
        tables = self.bert.embeddings
        end_position = first_position + token_ids.shape[-1]
        positions = tables.position_embeddings.weight[first_position:end_position]
        words = tables.word_embeddings(token_ids)
        hidden = words + (positions + tables.token_type_embeddings.weight[segment])
        return self.dropout(tables.LayerNorm(hidden))

    def _sample_masked_positions(self, target_mask: Tensor) -> Tensor:
        """Select a random `mask_share` of each caption's targets: from 1 to `max_masked`."""
        counts = (target_mask.sum(1) * self.config.mask_share).round()
        counts = counts.clamp(1, self.config.max_masked)
        # Padding gets a sort key above every random one, so it is never selected.
        sort_keys = torch.rand(target_mask.shape, device=target_mask.device).where(target_mask, 2)
        return sort_keys.argsort(1).argsort(1) < counts[:, None]

    def _score_targets(self, output: Tensor, token_ids: Tensor, target_mask: Tensor) -> Tensor:
        """Return log-probabilities [n, T] of the tokens in `target_mask`, and 0 elsewhere."""
        logits = self.logits(output[target_mask])
        scores = -F.cross_entropy(logits, token_ids[target_mask], reduction="none")
        return scores.new_zeros(token_ids.shape).masked_scatter(target_mask, scores)

    def _run_buckets(
        self,
        memory: Tensors,
        rows: Tensor,
        hidden: Tensor,
        attention_mask: Tensor,
        first_targets: Tensor,
        target_mask: Tensor,
    ) -> Tensor:
        """Return the output [n, T, H] of the last T positions of `hidden` [n, Q, H].

        Captions are bucketed by their last target in `target_mask` [n, T], and a bucket runs only
        the positions that its targets depend on. `first_targets` [Q] is, for each position, the
        index of the first token whose output depends on it.
        """
        token_count = target_mask.shape[1]
        last_targets = (target_mask * torch.arange(token_count, device=hidden.device)).amax(1)
        last_targets, order = last_targets.sort(stable=True)
        outputs = []
        for bucket, bucket_last_targets in zip(
            order.chunk(LENGTH_BUCKET_COUNT), last_targets.chunk(LENGTH_BUCKET_COUNT), strict=True
        ):
            bucket_memory = select_rows(memory, rows[bucket])
            output_count = int(bucket_last_targets[-1]) + 1
            is_required = first_targets < output_count
            output, _ = self._run_caption(
                bucket_memory,
                hidden[bucket][:, None, is_required],
                attention_mask[is_required][:, is_required],
                self.start(bucket_memory),
                output_count,
            )
            outputs.append(F.pad(output[:, 0], (0, 0, 0, token_count - output_count)))
        return torch.cat(outputs)[order.argsort()]

    def _run_caption(
        self,
        memory: Tensors,
        hidden: Tensor,
        attention_mask: Tensor,
        cache: State,
        output_count: int,
    ) -> tuple[Tensor, State]:
        """Run all layers on caption positions `hidden` [n, K, Q, H].

        Return the output of the last `output_count` positions, and `cache` extended by all Q.
        """
        layers = self.bert.encoder.layer
        next_cache: list[Tensor] = []
        for index, layer in enumerate(layers):
            new_keys, new_values = self._compute_keys_and_values(layer, hidden)
            keys = torch.cat([cache[2 * index], new_keys], 3)
            values = torch.cat([cache[2 * index + 1], new_values], 3)
            next_cache += [keys, values]
            if index + 1 == len(layers):
                hidden = hidden[:, :, -output_count:]
                attention_mask = attention_mask[-output_count:]
            caption = CaptionAttention(keys, values, attention_mask)
            hidden = self._run_layer(index, hidden, memory, caption)
        return hidden, tuple(next_cache)

    def _run_layer(
        self, index: int, hidden: Tensor, memory: Tensors, caption: CaptionAttention | None = None
    ) -> Tensor:
        """Run one BERT layer on `hidden` [n, K, Q, H], attending to the context and `caption`."""
        layer = self.bert.encoder.layer[index]
        queries = self._project_heads(layer.attention.self.query, hidden)
        head_dim = queries.shape[4]
        # The context's keys and values are broadcast over the beams, and never copied.
        scores = torch.einsum("nkhqd,nhcd->nkhqc", queries, memory[f"keys{index}"])
        scores = scores.where(memory["mask"][:, None, None, None], -torch.inf)
        context_length = scores.shape[4]
        if caption is not None:
            caption_scores = (queries @ caption.keys.mT).where(caption.mask, -torch.inf)
            scores = torch.cat([scores, caption_scores], 4)
        weights = (scores * head_dim**-0.5).softmax(4)
        context_weights = weights[..., :context_length]
        attended = torch.einsum("nkhqc,nhcd->nkhqd", context_weights, memory[f"values{index}"])
        if caption is not None:
            attended = attended + weights[..., context_length:] @ caption.values
        attended = attended.transpose(2, 3).flatten(3)
        hidden = self._add_residual(layer.attention.output, attended, hidden)
        intermediate = _run_linear(layer.intermediate.dense, hidden)
        intermediate = layer.intermediate.intermediate_act_fn(intermediate)
        return self._add_residual(layer.output, intermediate, hidden)

    def _compute_keys_and_values(self, layer: Any, hidden: Tensor) -> tuple[Tensor, Tensor]:
        attention = layer.attention.self
        keys = self._project_heads(attention.key, hidden)
        return keys, self._project_heads(attention.value, hidden)

    def _project_heads(self, projection: nn.Linear, hidden: Tensor) -> Tensor:
        """Project `hidden` [n, K, Q, H] and split it into heads [n, K, h, Q, d]."""
        heads = _run_linear(projection, hidden).unflatten(3, (self.head_count, -1))
        return heads.transpose(2, 3).contiguous()

    def _add_residual(self, output_block: Any, hidden: Tensor, residual: Tensor) -> Tensor:
        projected = self.dropout(_run_linear(output_block.dense, hidden))
        return output_block.LayerNorm(projected + residual)


def _run_linear(layer: nn.Linear, inputs: Tensor) -> Tensor:
    """Run a linear layer of transformers with the faster `apply_linear`."""
    return apply_linear(inputs, layer.weight, layer.bias)


def _create_causal_mask(length: int, device: torch.device) -> Tensor:
    return torch.ones(length, length, dtype=torch.bool, device=device).tril()
