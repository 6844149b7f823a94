"""Custom captioners, tested with examples/transformer.py."""

import os
import sys
from pathlib import Path
from typing import override

import pytest
import safetensors.torch
import torch

from examples import transformer
from examples.transformer import Transformer
from tests.conftest import FEATURE_DIM
from xicpipe.errors import InputError
from xicpipe.features.external_weights import load_external_weights
from xicpipe.models.captioner import Word, pad_sequences
from xicpipe.models.captioning import caption_images
from xicpipe.models.checkpoint import load_model, save_model
from xicpipe.models.custom import create_factory, create_metadata, import_captioner_class
from xicpipe.models.decoding import run_beam_search
from xicpipe.models.settings import CustomModelConfig, DecodingConfig
from xicpipe.models.validation import check_random_initialization, validate_captioner
from xicpipe.provenance.fingerprint import compute_fingerprint, format_custom_module
from xicpipe.runtime import Runtime

CAPTION = "A yellow triangle"
HINT = "Save the state dict."


def create_transformer(captioner_class=Transformer, seed=0):
    torch.manual_seed(seed)
    return captioner_class(**captioner_class.configure([CAPTION], FEATURE_DIM, size=16)).eval()


def test_word_spans_its_subword_tokens():
    tokenizer = create_transformer().tokeniser
    expected = [Word("a", 0, 1), Word("yellow", 1, 3), Word("triangle", 3, 5)]
    assert tokenizer.words(tokenizer.encode(CAPTION)) == expected


@torch.no_grad()
def test_example_is_valid_and_beam_scores_match_teacher_forcing(inputs):
    model = create_transformer()
    validate_captioner(model, inputs, CAPTION)
    end_id = model.tokeniser.end
    model.output[1].bias[end_id] = -9  # Longer captions reorder the beams more often.
    memory = model.compute_memory(inputs)
    result = run_beam_search(model, memory, DecodingConfig(max_words=6))
    token_ids, mask = pad_sequences([[*ids, end_id] for ids in result.token_ids], "cpu")
    assert mask.sum(1).max() > 3
    expected = model.forced(memory, torch.arange(len(token_ids)), token_ids, mask).sum(1)
    torch.testing.assert_close(result.log_probabilities, expected)


class IgnoresProbes(Transformer):
    @override
    def step(self, memory, state, tokens, probes):
        return super().step(memory, state, tokens, {})


class ReadsCopyOfLatent(Transformer):
    @override
    def embed(self, inputs):
        latents = super().embed(inputs)
        return latents | {"copy": latents["regions"]}

    @override
    def encode(self, latents):
        return latents | {"regions": latents["copy"]}


class IgnoresMask(Transformer):
    @override
    def encode(self, latents):
        return latents | {"mask": torch.ones_like(latents["mask"])}


class MixesImages(Transformer):
    @override
    def encode(self, latents):
        return latents | {"regions": latents["regions"].flip(0)}


class AlwaysAppliesDropout(Transformer):
    @override
    def logits(self, output):
        return self.output(torch.dropout(output, 0.5, True))


class ScalesForcedScores(Transformer):
    @override
    def forced(self, *arguments):
        return 2 * super().forced(*arguments)


class IgnoresTargetMask(Transformer):
    @override
    def forced(self, memory, rows, tokens, target_mask):
        return super().forced(memory, rows, tokens, target_mask | True)


class AlwaysSelectsFirstBeam(Transformer):
    @override
    def reorder(self, state, rows, beams):
        return super().reorder(state, rows, 0 * beams)


class BypassesLatents(Transformer):
    @override
    def embed(self, inputs):
        latents = super().embed(inputs)
        return latents | {"first_region": latents["regions"][:, :1]}

    @override
    def encode(self, latents):
        return latents | {"regions": latents["regions"] + latents["first_region"]}


class DropsMask(Transformer):
    @override
    def embed(self, inputs):
        return {"regions": super().embed(inputs)["regions"]}


class DeclaresStepLatentAsRegions(Transformer):
    regions = "words"


@pytest.mark.parametrize(
    ("captioner_class", "message"),
    [
        (IgnoresProbes, "`step` must probe it"),
        (ReadsCopyOfLatent, "`encode` must read it"),
        (IgnoresMask, "`mask` excludes"),
        (MixesImages, "other images in its batch"),
        (AlwaysAppliesDropout, "Disable dropout"),
        (ScalesForcedScores, "different scores"),
        (IgnoresTargetMask, "Check the use of `rows`"),
        (AlwaysSelectsFirstBeam, "Beams affect"),
        (BypassesLatents, "bypasses the declared `latents`"),
        (DropsMask, "must return the `mask`"),
        (DeclaresStepLatentAsRegions, "one of the per-image"),
    ],
)
def test_contract_violation_is_reported(inputs, captioner_class, message):
    with pytest.raises(InputError, match=message):
        validate_captioner(create_transformer(captioner_class), inputs, CAPTION)


def test_ada_lstm_passes_validation(model, inputs):
    validate_captioner(model, inputs, "a dog runs near the cat")


def test_word_with_a_space_is_rejected(store):
    model = create_transformer()
    model.tokeniser.words = lambda tokens: [Word("hot dog", 0, 1)]
    with pytest.raises(InputError, match="text without spaces"):
        caption_images(model, store, store.image_ids, DecodingConfig(), Runtime(batch_size=4))


def test_lrp_is_rejected_without_propagation_rules(inputs):
    with pytest.raises(InputError, match="Ada-LSTM only"):
        create_transformer().propagate_relevance(inputs, torch.ones(8, 1, dtype=torch.long), 0.01)


def test_constant_initialization_is_rejected_as_a_control():
    model = create_transformer()
    model.untrained_factory = create_transformer  # It seeds the generator itself.
    with pytest.raises(InputError, match="same weights for every seed"):
        check_random_initialization(model)


@pytest.mark.parametrize("file_name", ["weights.safetensors", "weights.pt"])
def test_external_weights_must_be_complete(tmp_path, file_name):
    path = tmp_path / file_name

    def save_weights(model):
        if path.suffix == ".pt":
            torch.save(model.state_dict(), path)
        else:
            safetensors.torch.save_model(model, path)

    model = create_transformer()
    trained_model = create_transformer(seed=1)
    save_weights(trained_model)
    load_external_weights(model, path, HINT)
    assert all(map(torch.equal, model.parameters(), trained_model.parameters()))

    del trained_model.blocks[1]
    save_weights(trained_model)
    with pytest.raises(InputError, match=r"blocks\.1"):
        load_external_weights(model, path, HINT)


@pytest.mark.parametrize("content", [b"", b"hello", b"epoch,loss"])
def test_file_without_weights_is_rejected(tmp_path, content):
    path = tmp_path / "weights.pt"
    path.write_bytes(content)
    with pytest.raises(InputError, match="not a valid weights file"):
        load_external_weights(create_transformer(), path, HINT)


def test_pickle_cannot_run_code(tmp_path):
    marker_path = tmp_path / "executed"

    class CreatesDirectoryOnLoad:
        def __reduce__(self):
            return os.mkdir, (str(marker_path),)

    torch.save(CreatesDirectoryOnLoad(), tmp_path / "weights.pt")
    with pytest.raises(InputError, match="not a valid weights file"):
        load_external_weights(create_transformer(), tmp_path / "weights.pt", HINT)
    assert not marker_path.exists()


@pytest.fixture
def config(tmp_path, monkeypatch):
    """Return the settings of a package `lab` that reaches the example by a relative import."""
    monkeypatch.setattr(sys, "path", sys.path.copy())
    sources = {
        "__init__": "",
        "base": Path(transformer.__file__).read_text(encoding="utf-8"),
        "mine": "from .base import Transformer as Mine",
        "unused": "",
    }
    (tmp_path / "lab").mkdir()
    for name, source in sources.items():
        (tmp_path / f"lab/{name}.py").write_text(source, encoding="utf-8")
    yield CustomModelConfig(**{"class": "lab.mine:Mine"}, folder=tmp_path, options={"size": 8})
    for name in [name for name in sys.modules if name.partition(".")[0] == "lab"]:
        del sys.modules[name]


def replace_text(path, old, new):
    path.write_text(path.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")


def test_fingerprint_follows_custom_imports(config):
    fingerprint = compute_fingerprint([format_custom_module(config.folder, "lab.mine")])
    expected_files = {"lab/__init__.py", "lab/mine.py", "lab/base.py"}
    assert {name for name in fingerprint if "lab" in name} == expected_files
    assert "xicpipe.models.captioner" in fingerprint


def test_checkpoint_loads_only_with_unchanged_source_code(config, tmp_path):
    source_path = tmp_path / "lab/base.py"
    weights_path = tmp_path / "model.safetensors"
    metadata = create_metadata(config, [CAPTION], FEATURE_DIM)
    model = create_factory(metadata, Path())()
    model.output[1].weight = model.embedding.weight  # Tied weights must be supported.
    save_model(model, metadata, weights_path)

    replace_text(source_path, "import re\n", "# A comment.\nimport re\n")
    assert torch.equal(load_model(weights_path).output[1].weight, model.embedding.weight)

    replace_text(source_path, "GELU", "SiLU")
    with pytest.raises(InputError, match=r"base\.py has changed"):
        load_model(weights_path)


def test_module_is_imported_again_after_an_edit(config, tmp_path):
    create_metadata(config, [CAPTION], FEATURE_DIM)
    replace_text(tmp_path / "lab/base.py", "LETTERS = 4", "LETTERS = 20")
    arguments = create_metadata(config, [CAPTION], FEATURE_DIM)["arguments"]
    assert arguments["pieces"] == ["a", "triangle", "yellow"]


def test_arguments_must_round_trip_through_json(config):
    config = config.model_copy(update={"options": {"size": {1: "a"}}})
    with pytest.raises(InputError, match="keys must be strings"):
        create_metadata(config, [CAPTION], FEATURE_DIM)


def test_invalid_class_module_or_option_is_reported(config):
    with pytest.raises(InputError, match="Did you mean `Mine`"):
        import_captioner_class("lab.mine:mine", config.folder)
    (config.folder / "os.py").touch()
    with pytest.raises(InputError, match=r"module os in .* is shadowed"):
        import_captioner_class("os:system", config.folder)
    with pytest.raises(InputError, match=r"Did you mean `.*mine\.py`"):
        compute_fingerprint([format_custom_module(config.folder, "lab.mien")])
    with pytest.raises(InputError, match="'layer'"):
        create_metadata(config.model_copy(update={"options": {"layer": 1}}), [CAPTION], FEATURE_DIM)
