"""A resumable training loop that selects the epoch with the highest validation CIDEr."""

import copy
import logging
import time
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import batched, chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from xicpipe.errors import InputError
from xicpipe.metrics.ngram import CiderScorer
from xicpipe.models.captioner import Captioner, pad_sequences
from xicpipe.models.captioning import generate_captions
from xicpipe.models.inputs import InputLoader
from xicpipe.models.settings import DecodingConfig, TrainingConfig
from xicpipe.progress import track_progress
from xicpipe.runtime import Runtime
from xicpipe.storage.atomic import write_atomically
from xicpipe.text.language import check_language
from xicpipe.text.settings import TokenizerName
from xicpipe.text.tokenization import split_words

CHECKPOINT_FORMAT = 1
CHECKPOINT_INTERVAL_SECONDS = 300
MAX_SAMPLING_PROBABILITY = 0.25
HISTORY_COLUMNS = ["epoch", "loss", "val_cider", "kept"]

logger = logging.getLogger(__name__)


@dataclass
class TrainingProgress:
    """The position of the loop. The field names are keys of the stored training checkpoint."""

    losses: list[float] = field(default_factory=list)  # One per finished batch of this epoch.
    history: list[dict[str, float]] = field(default_factory=list)  # One per finished epoch.
    best_epoch: int = 0
    best_weights: dict[str, Tensor] = field(default_factory=dict)


def compute_schedule(config: TrainingConfig, elapsed_epochs: float) -> tuple[float, float]:
    """Return the learning rate and the probability of scheduled sampling."""
    elapsed_periods = elapsed_epochs // config.period
    if config.schedule == "linear":
        factor = 1 - elapsed_epochs / config.epochs
    else:
        factor = config.decay**elapsed_periods
    sampling_probability = min(config.sampling * elapsed_periods, MAX_SAMPLING_PROBABILITY)
    return config.learning_rate * factor, sampling_probability


class Trainer:
    """Trains a captioner, and resumes from `checkpoint_path` with identical results.

    The keys of `train_captions` are the sortable examples that `input_loader` accepts.
    """

    def __init__(
        self,
        model: Captioner,
        input_loader: InputLoader[Any],
        train_captions: Mapping[Any, Sequence[str]],
        config: TrainingConfig,
        checkpoint_path: Path,
        runtime: Runtime,
    ) -> None:
        self.model = model
        self.input_loader = input_loader
        self.config = config
        self.checkpoint_path = checkpoint_path
        self.runtime = runtime
        self._training_runtime = runtime.select_precision(config.precision)
        self._caption_ids = {
            example: [[*model.tokeniser.encode(text), model.tokeniser.end] for text in texts]
            for example, texts in train_captions.items()
        }
        self._optimizer = _create_optimizer(model, config)
        self._progress = TrainingProgress()
        self._last_save_time = time.monotonic()

    def fit(
        self,
        val_captions: Mapping[Any, Sequence[str]],
        decoding: DecodingConfig,
        tokenizer_name: TokenizerName = "ptb",
    ) -> pd.DataFrame:
        """Train, load the best epoch's weights, and return `HISTORY_COLUMNS` for each epoch."""
        check_language(chain.from_iterable(val_captions.values()), tokenizer_name)
        torch.manual_seed(self.config.seed)
        if self.checkpoint_path.exists():
            self._load_checkpoint()
        val_examples = list(val_captions)
        references = [
            [split_words(text, tokenizer_name) for text in texts] for texts in val_captions.values()
        ]
        cider_scorer = CiderScorer(references)
        while not self._should_stop():
            self._train_epoch()
            generated = generate_captions(
                self.model.eval(), self.input_loader, val_examples, decoding, self.runtime
            )
            predictions = [split_words(text, tokenizer_name) for text in generated.caption]
            scores = cider_scorer.score_captions(range(len(val_examples)), predictions)
            self._finish_epoch(float(scores.mean()))
        self.model.load_state_dict(self._progress.best_weights)
        history = pd.DataFrame(self._progress.history)
        history["kept"] = history.epoch == self._progress.best_epoch
        return history

    def train_batch(self, examples: Sequence[Any], sampling_probability: float = 0) -> float:
        """Run one optimizer step on all captions of `examples`, and return the loss."""
        device = self.model.device
        caption_groups = [self._caption_ids[example] for example in examples]
        row_indices = [row for row, group in enumerate(caption_groups) for _ in group]
        rows = torch.tensor(row_indices, device=device)
        token_ids, target_mask = pad_sequences(list(chain.from_iterable(caption_groups)), device)
        with self._training_runtime.get_autocast_context():
            memory = self.model.compute_memory(self.input_loader.load_inputs(examples))
            loss = self.model.loss(memory, rows, token_ids, target_mask, sampling_probability)
        if not loss.isfinite():
            raise InputError(
                f"The training loss is {loss.item()} at epoch {self._current_epoch}, step "
                f"{len(self._progress.losses) + 1}. "
                f"Lower `training.learning_rate`, which is {self.config.learning_rate}."
            )
        self._optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.config.clip)
        self._optimizer.step()
        return loss.item()

    @property
    def _current_epoch(self) -> int:
        """Return the 1-based number of the epoch in progress."""
        return len(self._progress.history) + 1

    def _should_stop(self) -> bool:
        last_epoch = min(self.config.epochs, self._progress.best_epoch + self.config.patience)
        return self._current_epoch > last_epoch

    def _train_epoch(self) -> None:
        """Train on the batches of the current epoch that have no recorded loss yet."""
        epoch = self._current_epoch
        losses = self._progress.losses
        self.model.train()
        examples = sorted(self._caption_ids)
        np.random.default_rng([self.config.seed, epoch]).shuffle(examples)
        batches = list(batched(examples, self.config.batch))
        for batch in track_progress(batches[len(losses) :], f"epoch {epoch}"):
            elapsed_epochs = epoch - 1 + len(losses) / len(batches)
            learning_rate, sampling_probability = compute_schedule(self.config, elapsed_epochs)
            for group in self._optimizer.param_groups:
                group["lr"] = learning_rate
            losses.append(self.train_batch(batch, sampling_probability))
            if time.monotonic() - self._last_save_time >= CHECKPOINT_INTERVAL_SECONDS:
                self._save_checkpoint()

    def _finish_epoch(self, val_cider: float) -> None:
        progress = self._progress
        epoch = self._current_epoch
        mean_loss = float(np.mean(progress.losses))
        logger.info("epoch %d: loss %.3f, validation CIDEr %.3f", epoch, mean_loss, val_cider)
        if all(val_cider > row["val_cider"] for row in progress.history):
            progress.best_epoch = epoch
            progress.best_weights = copy.deepcopy(self.model.state_dict())
        progress.history.append({"epoch": epoch, "loss": mean_loss, "val_cider": val_cider})
        progress.losses = []
        self._save_checkpoint()

    def _save_checkpoint(self) -> None:
        uses_cuda = self.model.device.type == "cuda"
        state = {
            "format": CHECKPOINT_FORMAT,
            "weights": self.model.state_dict(),
            "optimiser": self._optimizer.state_dict(),
            "progress": vars(self._progress),
            "random": torch.get_rng_state(),
            "cuda_random": torch.cuda.get_rng_state() if uses_cuda else None,
        }
        # With a path instead of a file object, torch.save hides the cause of a write error.
        with write_atomically(self.checkpoint_path) as path, path.open("wb") as file:
            torch.save(state, file)
        self._last_save_time = time.monotonic()

    def _load_checkpoint(self) -> None:
        if not _has_valid_checksums(self.checkpoint_path):
            raise InputError(f"{self.checkpoint_path} is corrupt. Delete it to restart training.")
        state = torch.load(self.checkpoint_path, map_location="cpu", weights_only=True)
        self.model.load_state_dict(state["weights"])
        self._optimizer.load_state_dict(state["optimiser"])
        self._progress = TrainingProgress(**state["progress"])
        torch.set_rng_state(state["random"])
        if state["cuda_random"] is not None and self.model.device.type == "cuda":
            torch.cuda.set_rng_state(state["cuda_random"])
        logger.info(
            "Resuming after %d epochs and %d batches",
            len(self._progress.history),
            len(self._progress.losses),
        )


def _create_optimizer(model: Captioner, config: TrainingConfig) -> torch.optim.AdamW:
    """Return AdamW, without weight decay on the vectors: biases and normalization weights."""
    matrices = [parameter for parameter in model.parameters() if parameter.ndim > 1]
    vectors = [parameter for parameter in model.parameters() if parameter.ndim <= 1]
    parameter_groups = [
        {"params": matrices, "weight_decay": config.weight_decay},
        {"params": vectors, "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(parameter_groups, config.learning_rate, fused=True)


def _has_valid_checksums(checkpoint_path: Path) -> bool:
    """Verify the ZIP checksums, which torch.save writes and torch.load ignores."""
    if not zipfile.is_zipfile(checkpoint_path):
        return False
    with zipfile.ZipFile(checkpoint_path) as archive:
        return archive.testzip() is None
