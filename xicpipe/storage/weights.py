"""Store a network as one safetensors file, with the metadata that is needed to rebuild it."""

import json
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn

from xicpipe.errors import InputError

FORMAT_VERSION = 1
METADATA_KEY = "xicpipe"


def write_weights(model: nn.Module, metadata: dict[str, Any], path: Path) -> None:
    """Write the model's `state_dict` and the JSON-serializable `metadata`."""
    # Use one key: safetensors writes several in random order, which would vary the file's hash.
    header = {METADATA_KEY: json.dumps({"format": FORMAT_VERSION, **metadata})}
    # Copy each tensor, because safetensors rejects tied and transposed weights.
    state_dict = {name: tensor.contiguous().clone() for name, tensor in model.state_dict().items()}
    path.write_bytes(save(state_dict, header))  # `save_file` ignores the umask.


def read_weights(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return the `state_dict` and the metadata that `write_weights` stored."""
    try:
        with safe_open(path, "pt") as file:
            metadata = json.loads((file.metadata() or {}).get(METADATA_KEY, "{}"))
    except SafetensorError as error:
        raise InputError(f"{path} cannot be read ({error}). Delete it to recompute it.") from None
    if metadata.get("format") != FORMAT_VERSION:
        raise InputError(f"{path} contains no weights written by this or an earlier xicpipe.")
    return load_file(path), metadata
