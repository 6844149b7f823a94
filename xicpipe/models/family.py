"""The functions through which training and checkpoint loading reach a family of models."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol, cast

import torch

from xicpipe.features.store import FeatureStore
from xicpipe.models.captioner import Captioner
from xicpipe.models.inputs import InputLoader
from xicpipe.models.registry import get_model_spec
from xicpipe.text.settings import TokenizerName

type Metadata = dict[str, Any]  # JSON values that are stored with the weights.


@dataclass(frozen=True)
class TrainingJob:
    """The settings and inputs from which a family creates a model."""

    model_name: str
    model_settings: dict[str, Any]
    tokenizer_name: TokenizerName
    seed: int
    device: torch.device
    dataset_path: Path
    store: FeatureStore  # The train and val shards.
    checkpoint_path: Path  # The training state, from which an interrupted job resumes.
    dense_caption_paths: Sequence[Path]
    pretrained_path: Path | None


@dataclass(frozen=True)
class TrainingSetup[ExampleT]:
    """An initialized model, and the data to train it on."""

    model: Captioner
    metadata: Metadata
    input_loader: InputLoader[ExampleT]
    train_captions: Mapping[ExampleT, Sequence[str]]
    val_captions: Mapping[ExampleT, Sequence[str]]
    requires_training: bool = True


class ModelFamily(Protocol):
    """The module-level functions of the module that `ModelSpec.module_name` names."""

    def prepare_training(self, job: TrainingJob) -> TrainingSetup[Any]:
        """Create a model on `job.device`, initialized from `job.seed` and the training data."""

    def create_factory(
        self, metadata: Metadata, working_directory: Path
    ) -> Callable[[], Captioner]:
        """Return a constructor of untrained models with the architecture in `metadata`.

        Relative paths in `metadata` start from `working_directory`.
        """


def import_family(model_name: str) -> ModelFamily:
    """Import the module that implements the model named `model_name`."""
    return cast(ModelFamily, import_module(get_model_spec(model_name).module_name))
