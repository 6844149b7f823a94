"""Save and load a trained captioner of any family, as one safetensors file.

The file's metadata identifies the model, and has the arguments that rebuild it:

| Model | Identified by | Other keys |
|---|---|---|
| stylish | `name` | `settings`, `styles`, `image`, `vocabulary`, `tokeniser`, `without`, `config` |
| custom | `class` | `folder`, `code`, `arguments`, `features` |
| Ada-LSTM | `settings.name` | `settings`, `width`, `features`, `vocabulary`, `tokeniser` |

`features` is the `made_with` attribute of the training shards.
"""

from pathlib import Path

import torch

from xicpipe.models.captioner import Captioner
from xicpipe.models.family import Metadata, import_family
from xicpipe.models.registry import CUSTOM_MODEL_SPEC
from xicpipe.storage.weights import read_weights, write_weights


def save_model(model: Captioner, metadata: Metadata, path: Path) -> None:
    """Write the weights, with the `metadata` that the model's family created."""
    write_weights(model, metadata, path)


def load_model(
    path: Path, device: torch.device | str = "cpu", working_directory: Path = Path()
) -> Captioner:
    """Return the stored captioner in evaluation mode, with frozen parameters.

    A custom model's source directory is relative to `working_directory`.
    """
    weights, metadata = read_weights(path)
    factory = import_family(_get_model_name(metadata)).create_factory(metadata, working_directory)
    torch.manual_seed(0)  # A custom `__init__` may draw values that are not in its state dict.
    model = factory()
    model.load_state_dict(weights)
    model.untrained_factory = factory
    return model.to(device).eval().requires_grad_(False)


def _get_model_name(metadata: Metadata) -> str:
    if "class" in metadata:
        return CUSTOM_MODEL_SPEC.name
    return metadata["name"] if "name" in metadata else metadata["settings"]["name"]
