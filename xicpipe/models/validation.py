"""Detect errors in a custom captioner that would produce incorrect tables without an exception.

Shapes: n images, K beams, T tokens.
"""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from xicpipe.errors import InputError
from xicpipe.models.captioner import Captioner, Probes, Tensors, pad_sequences, select_rows

TOLERANCE_NATS = 1e-3


@torch.no_grad()
def validate_captioner(model: Captioner, inputs: Tensors, caption: str) -> None:
    """Raise InputError if `model` violates the contract in docs/own-model.md.

    `inputs` has at least two images, and `caption` is any training caption. The model is left in
    evaluation mode.
    """
    model.eval()
    # Each group of checks assumes that the previous one passed.
    _raise_violations(model, _check_declarations(model, inputs))
    _raise_violations(model, _check_data_flow(model, inputs, caption))
    _raise_violations(model, _check_batched_hooks(model, inputs, caption))


def check_random_initialization(model: Captioner) -> None:
    """Raise InputError if `randomize_weights` produces the same weights for different seeds."""
    with model.randomize_weights(0):
        first_weights = [parameter.clone() for parameter in model.parameters()]
    with model.randomize_weights(1):
        is_constant = all(map(torch.equal, first_weights, model.parameters()))
    if is_constant:
        raise InputError(
            f"{type(model).__name__}.__init__ creates the same weights for every seed, so it "
            "cannot serve as an untrained control. Load trained weights through `model.checkpoint`."
        )


def _raise_violations(model: Captioner, violations: Iterable[str]) -> None:
    messages = list(violations)
    if messages:
        heading = f"{type(model).__name__} violates the contract in docs/own-model.md:"
        raise InputError("\n  ".join([heading, *messages]))


def _check_declarations(model: Captioner, inputs: Tensors) -> Iterator[str]:
    """Yield a message for each mismatch between the class attributes and the output of `embed`."""
    for attribute in ("latents", "regions", "tokeniser"):
        if not hasattr(model, attribute):
            yield f"The attribute `{attribute}` is missing."
            return
    latents = model.embed(inputs)
    per_image_names = [name for name, latent in model.latents.items() if latent.per == "image"]
    if "mask" not in latents:
        yield "`embed` must return the `mask`."
    for name in per_image_names:
        if name not in latents or latents[name].ndim != 3:
            yield f"`embed` must return the latent {name}, with shape [images, rows, values]."
        elif name == model.regions and latents[name].shape[:2] != inputs["mask"].shape:
            yield f"The latent {name} must have one row for each region."
    if model.regions not in per_image_names:
        yield f"`regions` is {model.regions!r}, but must name one of the per-image `latents`."


def _check_data_flow(model: Captioner, inputs: Tensors, caption: str) -> Iterator[str]:
    """Yield a message for each incorrect dependency of the scores on the inputs and latents."""
    latents = model.embed(inputs)
    caption_ids = [*model.tokeniser.encode(caption), model.tokeniser.end]
    token_ids, _ = pad_sequences([caption_ids] * len(inputs["mask"]), model.device)
    baseline = _score_stepwise(model, token_ids, latents)
    if not _is_close(baseline, _score_stepwise(model, token_ids, model.embed(inputs))):
        yield "The scores differ between calls. Disable dropout when `training` is false."
        return

    first_image_latents = model.embed(select_rows(inputs, slice(1)))
    if not _is_close(baseline[:1], _score_stepwise(model, token_ids[:1], first_image_latents)):
        yield "An image's scores depend on the other images in its batch."

    for name, latent in model.latents.items():
        if latent.per == "image":
            noisy_latents = {**latents, name: _add_noise(latents[name])}
            scores = _score_stepwise(model, token_ids, noisy_latents)
            requirement = "`encode` must read it"
        else:
            scores = _score_stepwise(model, token_ids, latents, {name: _add_noise})
            requirement = "`step` must probe it"
        if torch.equal(baseline, scores):
            yield f"Noise in the latent {name} has no effect: {requirement}."

    # Perturb the features but restore the declared latents. No score should change.
    perturbed = model.embed({**inputs, "features": _add_noise(inputs["features"])})
    declared = {name: value for name, value in latents.items() if name in model.latents}
    if not _is_close(baseline, _score_stepwise(model, token_ids, perturbed | declared)):
        yield (
            "An image input bypasses the declared `latents`, so noise, masks and ablation would "
            f"miss it. Compute that input in `encode`, from {model.regions}."
        )

    if not _is_padding_ignored(model, inputs, token_ids):
        yield "Regions that the `mask` excludes change the scores."


def _check_batched_hooks(model: Captioner, inputs: Tensors, caption: str) -> Iterator[str]:
    """Compare teacher forcing and multi-beam decoding with a single-beam loop over `step`."""
    latents = model.embed(inputs)
    end_id = model.tokeniser.end
    caption_ids = model.tokeniser.encode(caption)
    reversed_ids = caption_ids[::-1]

    rows = torch.tensor([1, 0, 1], device=model.device)
    captions = [[*caption_ids, end_id], reversed_ids, [*caption_ids[:1], end_id]]
    token_ids, target_mask = pad_sequences(captions, model.device)
    target_mask[0, 0] = False
    expected = _score_stepwise(model, token_ids, select_rows(latents, rows)) * target_mask
    if not _is_close(expected, model.forced(model.encode(latents), rows, token_ids, target_mask)):
        yield (
            "`forced` and a loop over `step` return different scores. "
            "Check the use of `rows` and `wanted`."
        )

    beams = [caption_ids, reversed_ids, caption_ids[1:] + caption_ids[:1]]
    token_ids, _ = pad_sequences([[*beam, end_id] for beam in beams], model.device)
    actual = _score_rotating_beams(model, latents, token_ids)
    image_count = len(latents["mask"])
    beam_scores = [
        _score_stepwise(model, ids.expand(image_count, -1), latents) for ids in token_ids
    ]
    if not _is_close(actual, torch.stack(beam_scores, 1)):
        yield "Beams affect each other, or `reorder` does not return the requested beams' states."


def _is_padding_ignored(model: Captioner, inputs: Tensors, token_ids: Tensor) -> bool:
    """Return whether the scores are independent of the values of masked regions."""
    mask = inputs["mask"].clone()
    mask[:, 1:] = False
    scores = []
    for fill_value in (0.0, 3.0):
        features = inputs["features"].where(mask[..., None], fill_value)
        latents = model.embed({"features": features, "mask": mask})
        scores.append(_score_stepwise(model, token_ids, latents))
    return _is_close(*scores)


def _score_rotating_beams(model: Captioner, latents: Tensors, token_ids: Tensor) -> Tensor:
    """Return log-probabilities [n, K, T] of `token_ids` [K, T], rotating the beams at each step."""
    beam_count, step_count = token_ids.shape
    image_count = len(latents["mask"])
    rows = torch.arange(image_count, device=model.device)
    beams = torch.arange(beam_count, device=model.device)
    input_ids = model.shifted(token_ids)
    decoder = model.create_decoder(model.encode(latents))
    decoder.reorder_beams(rows, rows.new_zeros(image_count, beam_count))
    scores = []
    for step in range(step_count):
        logits = decoder.decode_step(input_ids[:, step].roll(step).expand(image_count, -1), {})
        scores.append(logits.log_softmax(2).roll(-step, 1)[:, beams, token_ids[:, step]])
        decoder.reorder_beams(rows, beams.roll(1).expand(image_count, -1))
    return torch.stack(scores, 2)


def _score_stepwise(
    model: Captioner, token_ids: Tensor, latents: Tensors, probes: Probes | None = None
) -> Tensor:
    """Return log-probabilities [n, T] of `token_ids`, from a single-beam loop over `step`."""
    memory = model.encode(latents)
    state = model.start(memory)
    scores = []
    for input_ids, target_ids in zip(model.shifted(token_ids).T, token_ids.T, strict=True):
        output, state = model.step(memory, state, input_ids[:, None], probes or {})
        scores.append(model.logits(output)[:, 0].log_softmax(1).gather(1, target_ids[:, None]))
    return torch.cat(scores, 1)


def _add_noise(values: Tensor) -> Tensor:
    return values + torch.randn_like(values)


def _is_close(first: Tensor, second: Tensor) -> bool:
    return torch.allclose(first, second, rtol=0, atol=TOLERANCE_NATS)
