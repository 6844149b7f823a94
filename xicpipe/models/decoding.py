"""Batched beam search, with hooks on the per-step latents.

Shapes: n captions, m of them still active, K beams, W tracked tokens.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from xicpipe.errors import InputError
from xicpipe.models.captioner import Captioner, Tensors, Tokeniser, count_rows
from xicpipe.models.settings import DecodingConfig


class DecodePosition(NamedTuple):
    """The captions, step and beams that a per-step latent [m, K, D] belongs to."""

    active_rows: Tensor  # [m] indices into the n rows of the memory.
    step: int
    beam_mask: Tensor  # [m, K] false for a finished beam.


type LatentHook = Callable[[DecodePosition, Tensor], Tensor]


class BeamSearchResult(NamedTuple):
    """The best caption for each row of the memory."""

    token_ids: list[list[int]]  # Without the end token.
    log_probabilities: Tensor  # [n] the sum or mean over tokens, the end token included.
    tracked_log_probabilities: Tensor  # [n, W] the maximum over steps and beams.


@torch.no_grad()
def run_beam_search(
    model: Captioner,
    memory: Tensors,
    decoding: DecodingConfig,
    hooks: Mapping[str, LatentHook] | None = None,
    tracked_token_ids: Tensor | None = None,
) -> BeamSearchResult:
    """Find the caption with the highest summed or mean log-probability for each row of `memory`.

    `hooks` replace per-step latents, by name. For `tracked_token_ids` [n, W], the result also has
    the highest log-probability that the search assigned to each token.

    A summed log-probability never increases, so a caption is dropped from the batch as soon as no
    unfinished beam can exceed its best finished one.
    """
    decoder = model.create_decoder(memory)
    device = model.device
    end_id = model.tokeniser.end
    row_count = count_rows(memory)
    max_steps = decoding.max_words + 1
    rank_by_mean = decoding.rank == "mean"
    if tracked_token_ids is None:
        tracked_token_ids = torch.zeros(row_count, 0, dtype=torch.long, device=device)

    active_rows = torch.arange(row_count, device=device)
    beam_scores = _create_initial_scores(model, row_count)
    generated_ids = torch.full((row_count, 1, 1), model.tokeniser.start, device=device)
    best_ids = torch.full((row_count, max_steps), end_id, device=device)
    best_scores = beam_scores.new_full((row_count,), -torch.inf)
    tracked_scores = beam_scores.new_full(tracked_token_ids.shape, -torch.inf)

    for step in range(max_steps):
        position = DecodePosition(active_rows, step, beam_scores > -torch.inf)
        probes = {name: partial(hook, position) for name, hook in (hooks or {}).items()}
        last_ids = generated_ids[..., -1]
        log_probabilities = _normalize_logits(decoder.decode_step(last_ids, probes))
        _update_tracked_scores(tracked_scores, tracked_token_ids, log_probabilities, position)

        model.constrain(log_probabilities, last_ids, step == decoding.max_words - 1)
        beam_scores, beam_indices, next_ids = _extend_beams(
            model.tokeniser, log_probabilities, beam_scores, decoding, step
        )
        batch_indices = torch.arange(len(active_rows), device=device)
        prefixes = generated_ids[batch_indices[:, None], beam_indices]
        generated_ids = torch.cat([prefixes, next_ids[..., None]], 2)

        # Record each caption's best finished beam.
        is_finished = next_ids == end_id
        ranking_scores = beam_scores / (step + 1) if rank_by_mean else beam_scores
        top_scores, top_beams = ranking_scores.where(is_finished, -torch.inf).max(1)
        is_improved = top_scores > best_scores[active_rows]
        improved_rows = active_rows[is_improved]
        best_scores[improved_rows] = top_scores[is_improved]
        best_ids[improved_rows, : step + 1] = generated_ids[is_improved, top_beams[is_improved], 1:]

        # Drop the captions that cannot improve.
        beam_scores = beam_scores.masked_fill(is_finished, -torch.inf)
        score_upper_bound = beam_scores.amax(1) / (max_steps if rank_by_mean else 1)
        retained = batch_indices[score_upper_bound > best_scores[active_rows]]
        if len(retained) == 0:
            break
        decoder.reorder_beams(retained, beam_indices[retained])
        active_rows = active_rows[retained]
        beam_scores = beam_scores[retained]
        generated_ids = generated_ids[retained]

    token_ids = [row[: row.index(end_id)] for row in best_ids.tolist()]
    return BeamSearchResult(token_ids, best_scores, tracked_scores)


def _create_initial_scores(model: Captioner, row_count: int) -> Tensor:
    """Return zeros [n, 1] in float32, or in the weights' dtype if that is wider."""
    weight = next(model.parameters())
    return weight.new_zeros(row_count, 1, dtype=torch.promote_types(weight.dtype, torch.float32))


def _normalize_logits(logits: Tensor) -> Tensor:
    """Return log-probabilities, in float32 or wider even under autocast."""
    if not logits.sum().isfinite():  # `topk` would accept NaN and infinity without an error.
        raise InputError(
            "The captioner returned non-finite logits. Check its weights and features."
        )
    return logits.log_softmax(2, torch.promote_types(logits.dtype, torch.float32))


def _update_tracked_scores(
    tracked_scores: Tensor, token_ids: Tensor, log_probabilities: Tensor, position: DecodePosition
) -> None:
    """Raise `tracked_scores` [n, W], in place, to the maximum over this step's unfinished beams."""
    rows = position.active_rows
    beam_count = log_probabilities.shape[1]
    scores = log_probabilities.gather(2, token_ids[rows, None].expand(-1, beam_count, -1))
    scores = scores.masked_fill(~position.beam_mask[..., None], -torch.inf).amax(1)
    tracked_scores[rows] = tracked_scores[rows].maximum(scores)


def _extend_beams(
    tokenizer: Tokeniser,
    log_probabilities: Tensor,
    beam_scores: Tensor,
    decoding: DecodingConfig,
    step: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the score, source beam and token id of the best extensions, each [m, K].

    The banned tokens of `log_probabilities` are overwritten.
    """
    if step == decoding.max_words:  # At the length limit, the end token is the only candidate.
        candidate_scores = log_probabilities[..., tokenizer.end, None]
        candidate_ids = torch.full_like(beam_scores, tokenizer.end).long()[..., None]
    else:
        log_probabilities[..., list(tokenizer.banned)] = -torch.inf
        vocabulary_size = log_probabilities.shape[2]
        candidate_scores, candidate_ids = log_probabilities.topk(
            min(decoding.beam, vocabulary_size)
        )
    total_scores = (beam_scores[..., None] + candidate_scores).flatten(1)
    top_scores, top_indices = total_scores.topk(min(decoding.beam, total_scores.shape[1]))
    beam_indices = top_indices // candidate_scores.shape[2]
    return top_scores, beam_indices, candidate_ids.flatten(1).gather(1, top_indices)
