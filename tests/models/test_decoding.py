"""Ada-LSTM's beam search, teacher forcing, checkpoints and vocabulary."""

import numpy as np
import pytest
import torch

from tests.conftest import FEATURE_DIM
from tests.reference_model import END_ID, ReferenceAdaLSTM
from xicpipe.errors import InputError
from xicpipe.models.ada_lstm.model import AdaLSTM, create_metadata
from xicpipe.models.captioner import decode_text, pad_sequences
from xicpipe.models.checkpoint import load_model, save_model
from xicpipe.models.decoding import run_beam_search
from xicpipe.models.settings import DecodingConfig
from xicpipe.models.validation import check_random_initialization
from xicpipe.models.vocabulary import build_vocabulary
from xicpipe.text.tokenization import split_words


@pytest.fixture
def memory(model, inputs):
    return model.compute_memory(inputs)


@pytest.fixture
def weights_path(model, tmp_path):
    path = tmp_path / "model.safetensors"
    save_model(model, create_metadata(model, "test"), path)
    return path


@pytest.mark.parametrize("beam_count", [1, 2, 3, 5, 20])
@pytest.mark.parametrize("end_bias", [-5, 0, 4])
def test_batched_search_matches_the_reference(model, memory, images, beam_count, end_bias):
    model.output.bias[END_ID] += end_bias
    all_token_ids = torch.arange(len(model.tokeniser)).expand(len(images), -1)
    decoding = DecodingConfig(beam=beam_count, max_words=7)
    result = run_beam_search(model, memory, decoding, tracked_token_ids=all_token_ids)
    for row, (features, _) in enumerate(images.values()):
        token_ids, score, maxima = ReferenceAdaLSTM(model, features).search_beams(beam_count, 7)
        assert result.token_ids[row] == token_ids
        assert result.log_probabilities[row] == pytest.approx(score, abs=1e-4)
        np.testing.assert_allclose(result.tracked_log_probabilities[row], maxima, atol=1e-4)


def test_finished_captions_are_dropped_from_the_batch(model, memory):
    batch_sizes = []

    def log_batch_size(position, values):
        batch_sizes.append(len(values))
        return values

    result = run_beam_search(model, memory, DecodingConfig(), {"CT": log_batch_size})
    assert len({len(token_ids) for token_ids in result.token_ids}) > 2
    assert batch_sizes == sorted(batch_sizes, reverse=True)
    assert batch_sizes[-1] < batch_sizes[0]


def test_unknown_token_is_never_generated(model, memory):
    model.output.bias[model.tokeniser.unknown] += 50
    model.output.bias[END_ID] -= 50
    result = run_beam_search(model, memory, DecodingConfig(beam=1, max_words=4))
    for token_ids in result.token_ids:
        assert len(token_ids) == 4
        assert model.tokeniser.unknown not in token_ids


@pytest.mark.parametrize("invalid_value", [torch.nan, torch.inf])
def test_non_finite_logits_are_rejected(model, memory, invalid_value):
    model.output.bias[5] = invalid_value
    with pytest.raises(InputError, match="non-finite"):
        run_beam_search(model, memory, DecodingConfig())


def test_teacher_forcing_matches_the_reference(model, memory, images, token_ids_by_image):
    token_ids, mask = pad_sequences(list(token_ids_by_image.values()), "cpu")
    target_mask = mask & (torch.arange(token_ids.shape[1]) != 1)
    actual = model.forced(memory, torch.arange(len(images)), token_ids, target_mask)
    for row, (image_id, caption_ids) in enumerate(token_ids_by_image.items()):
        features, _ = images[image_id]
        expected = np.zeros(token_ids.shape[1])
        expected[: len(caption_ids)] = ReferenceAdaLSTM(model, features).score_tokens(caption_ids)
        np.testing.assert_allclose(actual[row], expected * target_mask[row].numpy(), atol=1e-4)


def test_captions_are_invariant_to_region_order_and_padding(model, memory, inputs):
    order = torch.randperm(8, generator=torch.Generator().manual_seed(1))
    features = inputs["features"].where(inputs["mask"][..., None], 99)
    shuffled_inputs = {"features": features[:, order], "mask": inputs["mask"][:, order]}
    expected = run_beam_search(model, memory, DecodingConfig())
    actual = run_beam_search(model, model.compute_memory(shuffled_inputs), DecodingConfig())
    assert actual.token_ids == expected.token_ids
    torch.testing.assert_close(actual.log_probabilities, expected.log_probabilities)


def test_checkpoint_round_trips_and_truncation_is_rejected(model, weights_path):
    loaded = load_model(weights_path)
    assert loaded.config == model.config
    assert loaded.tokeniser.entries == model.tokeniser.entries
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), atol=0, rtol=0)
    weights_path.write_bytes(weights_path.read_bytes()[:-9])
    with pytest.raises(InputError, match="cannot be read"):
        load_model(weights_path)


def test_randomize_weights_replaces_parameters_only_and_restores_them(model, weights_path):
    loaded = load_model(weights_path)
    check_random_initialization(loaded)
    torch.manual_seed(7)
    untrained = AdaLSTM(model.config, model.tokeniser, FEATURE_DIM)
    with loaded.randomize_weights(7):
        assert all(map(torch.equal, loaded.parameters(), untrained.parameters()))
        assert all(map(torch.equal, loaded.buffers(), model.buffers()))
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), atol=0, rtol=0)


def test_vocabulary_has_only_words_that_reach_min_count():
    words = split_words("A dog 's T-shirt, the man’s <end>.")
    assert words == ["a", "dog", "'s", "t-shirt", "the", "man's", "end"]
    vocabulary = build_vocabulary(["A dog.", "a cat", "A DOG"], min_count=2)
    assert decode_text(vocabulary, vocabulary.encode("a cat dog")) == "a <unknown> dog"
    with pytest.raises(InputError, match="min_count"):
        build_vocabulary(["a dog"], min_count=2)
