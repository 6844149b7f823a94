"""Train a captioner of any family, and write its weights and its per-epoch history."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from xicpipe.features.store import FeatureStore
from xicpipe.models.checkpoint import save_model
from xicpipe.models.family import TrainingJob, import_family
from xicpipe.models.settings import DecodingConfig, TrainingConfig
from xicpipe.models.training import HISTORY_COLUMNS, Trainer
from xicpipe.runtime import Runtime
from xicpipe.storage.parquet import write_parquet
from xicpipe.text.settings import TokenizerName

DEFAULT_TRAINING = TrainingConfig()
DEFAULT_DECODING = DecodingConfig()


def main(
    dataset_path: Path,
    feature_paths: list[Path],
    model: dict[str, Any],
    checkpoint: Path,
    runtime: Runtime,
    weights_path: Path,
    history_path: Path,
    name: str | None = None,
    training: TrainingConfig = DEFAULT_TRAINING,
    decoding: DecodingConfig = DEFAULT_DECODING,
    tokeniser: TokenizerName = "ptb",
    dense_caption_paths: Sequence[Path] = (),
    pretrained_path: Path | None = None,
    model_file_paths: Sequence[Path] = (),
) -> None:
    """Train the stylish captioner `name`, or else the captioner that `model["name"]` selects.

    A custom model with `model.checkpoint` is not trained, and receives no `training`, `decoding`
    or `tokeniser`. `model_file_paths` repeats the paths in `model`, as inputs of the rule, so that
    their content is recorded.
    """
    job = TrainingJob(
        model_name=name or model["name"],
        model_settings=model,
        tokenizer_name=tokeniser,
        seed=training.seed,
        device=runtime.device,
        dataset_path=dataset_path,
        store=FeatureStore(feature_paths),
        checkpoint_path=checkpoint,
        dense_caption_paths=dense_caption_paths,
        pretrained_path=pretrained_path,
    )
    setup = import_family(job.model_name).prepare_training(job)
    if setup.requires_training:
        trainer = Trainer(
            setup.model, setup.input_loader, setup.train_captions, training, checkpoint, runtime
        )
        history = trainer.fit(setup.val_captions, decoding, tokeniser)
    else:
        history = pd.DataFrame(columns=HISTORY_COLUMNS)
    write_parquet(history, history_path)
    save_model(setup.model, setup.metadata, weights_path)
