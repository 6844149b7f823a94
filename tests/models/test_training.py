"""The training loop: convergence, early stopping, schedules and resumption."""

import pytest
import torch

from tests.conftest import FEATURE_DIM, VOCABULARY_WORDS
from xicpipe.errors import InputError
from xicpipe.metrics.ngram import CiderScorer
from xicpipe.models import training
from xicpipe.models.ada_lstm.model import AdaLSTM
from xicpipe.models.captioning import caption_images
from xicpipe.models.inputs import RegionInputLoader
from xicpipe.models.settings import AdaLSTMConfig, DecodingConfig, TrainingConfig
from xicpipe.models.stylish.settings import ThreeMTrainingConfig, TwoMTTrainingConfig
from xicpipe.models.training import Trainer, compute_schedule
from xicpipe.models.vocabulary import Vocabulary, build_vocabulary
from xicpipe.runtime import Runtime

TEXTS = ["a dog runs near the cat", "the ball and a dog", "a hot dog and a tree", "the cat runs"]
DECODING = DecodingConfig()


def create_model(vocabulary, dropout):
    torch.manual_seed(0)
    config = AdaLSTMConfig(hidden=32, embedding=16, attention=8, dropout=dropout)
    return AdaLSTM(config, vocabulary, FEATURE_DIM)


@pytest.fixture
def captions(store):
    return {image_id: [text] * 2 for image_id, text in zip(store.image_ids, TEXTS * 2, strict=True)}


@pytest.fixture
def create_trainer(store, captions, tmp_path):
    def create_trainer(checkpoint_name="state.pt", **options):
        config = TrainingConfig(**{"learning_rate": 0.01, "batch": 3, "patience": 99} | options)
        model = create_model(Vocabulary(VOCABULARY_WORDS), dropout=0.1)
        input_loader = RegionInputLoader(store, "cpu")
        return Trainer(model, input_loader, captions, config, tmp_path / checkpoint_name, Runtime())

    return create_trainer


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_model_learns_the_caption_of_each_image(create_trainer, captions, store, precision):
    trainer = create_trainer(epochs=25, precision=precision)
    trainer.fit(captions, DECODING)
    result = caption_images(trainer.model, store, store.image_ids, DECODING, Runtime(batch_size=3))
    assert list(result.caption) == TEXTS * 2


def test_early_stopping_restores_the_best_epoch(create_trainer, captions, monkeypatch):
    trainer = create_trainer(patience=2)
    cider_by_epoch = iter([0.1, 0.5, 0.5, 0.2, 0.9])
    weights_by_epoch = []

    def score_captions(self, image_indices, predictions):
        weights_by_epoch.append(trainer.model.output.weight.detach().clone())
        return torch.tensor(next(cider_by_epoch))

    monkeypatch.setattr(CiderScorer, "score_captions", score_captions)
    history = trainer.fit(captions, DECODING)
    assert list(history.columns) == training.HISTORY_COLUMNS
    assert list(history.kept) == [False, True, False, False]
    assert torch.equal(trainer.model.output.weight, weights_by_epoch[1])


@pytest.mark.parametrize("completed_batches", [3, 4, 8])
def test_resumed_run_equals_uninterrupted_run(
    create_trainer, captions, monkeypatch, completed_batches
):
    options = {"epochs": 4, "decay": 0.5, "sampling": 0.1}
    uninterrupted = create_trainer("uninterrupted.pt", **options)
    expected_history = uninterrupted.fit(captions, DECODING)

    train_batch = Trainer.train_batch
    calls = []

    def train_batch_or_interrupt(self, examples, sampling_probability):
        calls.append(examples)
        if len(calls) == completed_batches + 1:
            raise KeyboardInterrupt
        return train_batch(self, examples, sampling_probability)

    monkeypatch.setattr(training, "CHECKPOINT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(Trainer, "train_batch", train_batch_or_interrupt)
    with pytest.raises(KeyboardInterrupt):
        create_trainer(**options).fit(captions, DECODING)
    resumed = create_trainer(**options)
    assert resumed.fit(captions, DECODING).equals(expected_history)
    assert len(calls) == 4 * 3 + 1  # Four epochs of three batches, and the interrupted call.
    torch.testing.assert_close(
        resumed.model.state_dict(), uninterrupted.model.state_dict(), atol=0, rtol=0
    )


def test_default_schedules_match_the_papers():
    schedule = [compute_schedule(ThreeMTrainingConfig(), epochs) for epochs in (0, 4.9, 5, 29, 99)]
    learning_rates, sampling_probabilities = zip(*schedule, strict=True)
    assert learning_rates[:4] == pytest.approx([5e-4, 5e-4, 4e-4, 5e-4 * 0.8**5])
    assert sampling_probabilities == pytest.approx([0, 0, 0.05, 0.25, 0.25])
    assert compute_schedule(TwoMTTrainingConfig(), 10) == pytest.approx((2e-5, 0))


def test_corrupt_checkpoint_is_rejected(create_trainer, captions):
    trainer = create_trainer(epochs=1)
    trainer.fit(captions, DECODING)
    content = bytearray(trainer.checkpoint_path.read_bytes())
    content[content.index(trainer.model.output.weight.detach().numpy().tobytes())] ^= 1
    trainer.checkpoint_path.write_bytes(content)
    with pytest.raises(InputError, match="is corrupt"):
        trainer.fit(captions, DECODING)


def test_non_finite_loss_reports_the_step_and_learning_rate(create_trainer, captions):
    trainer = create_trainer()
    trainer.model.output.bias.data.fill_(torch.nan)
    with pytest.raises(InputError, match=r"nan at epoch 1, step 1\..*0\.01"):
        trainer.fit(captions, DECODING)


def test_validation_cider_uses_the_configured_tokenizer(store, tmp_path):
    texts = ["一只狗在跑。", "猫在睡觉。"]
    model = create_model(build_vocabulary(texts, 1, "characters"), dropout=0)
    captions = {image_id: [text] for image_id, text in zip(store.image_ids, texts * 4, strict=True)}
    config = TrainingConfig(epochs=20, patience=99, learning_rate=0.02)
    input_loader = RegionInputLoader(store, "cpu")
    trainer = Trainer(model, input_loader, captions, config, tmp_path / "state.pt", Runtime())
    with pytest.raises(InputError, match="`characters`"):
        trainer.fit(captions, DECODING)
    assert trainer.fit(captions, DECODING, "characters").val_cider.max() == pytest.approx(10)
