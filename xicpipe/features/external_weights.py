"""Load third-party weights strictly: no code in the file runs, and every key must match."""

import pickle
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, override

import numpy as np
import torch
from torch import Tensor, nn

from xicpipe.errors import InputError

DETECTOR_HINT = (
    "Check `features.detector.model`. If the file is a download, delete it and run `fetch`."
)
# All the globals that a pickled dictionary of NumPy arrays refers to.
ALLOWED_PICKLE_GLOBALS = {
    "collections.OrderedDict",
    "_codecs.encode",
    "numpy.dtype",
    "numpy.ndarray",
    "numpy._core.multiarray._reconstruct",
    "numpy._core.numeric._frombuffer",
}


def load_external_weights(model: nn.Module, path: Path, hint: str) -> None:
    """Load a safetensors or torch file into `model`. `hint` ends every error message."""
    load_state_dict_strictly(model, read_external_weights(path, hint), path, hint)


def read_external_weights(
    path: Path, hint: str, *, is_numpy_pickle: bool = False
) -> dict[str, Tensor]:
    """Return the state dict in a safetensors file, a torch file or a pickle of NumPy arrays.

    The state dict may be nested under the key `model`, as detectron2 stores it.
    """
    try:
        contents = _read_file(path, is_numpy_pickle)
        return {
            key: torch.tensor(value) if isinstance(value, np.ndarray) else value.detach()
            for key, value in contents.get("model", contents).items()
        }
    except OSError:
        raise
    except Exception as error:  # A corrupt pickle can raise any exception.
        first_sentence = str(error).partition("\n")[0].partition(". ")[0]
        raise InputError(f"{path} is not a valid weights file ({first_sentence}). {hint}") from None


def _read_file(path: Path, is_numpy_pickle: bool) -> Any:
    if path.suffix == ".safetensors":
        from safetensors.torch import load_file  # The detectron2 environment lacks safetensors.

        return load_file(path)
    with path.open("rb") as file:
        if is_numpy_pickle:
            return _ArrayUnpickler(file, encoding="latin1").load()
        return torch.load(file, "cpu", weights_only=True)


class _ArrayUnpickler(pickle.Unpickler):
    """An unpickler that can construct only NumPy arrays and dictionaries."""

    @override
    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core.", "numpy._core.")  # NumPy 1 wrote `numpy.core`.
        if f"{module}.{name}" not in ALLOWED_PICKLE_GLOBALS:
            raise pickle.UnpicklingError(f"it calls {module}.{name}, which is not allowed")
        return super().find_class(module, name)


def load_state_dict_strictly(
    model: nn.Module, state_dict: Mapping[str, Tensor], path: Path, hint: str
) -> None:
    """Load `state_dict`, read from `path`, and reject missing, unexpected or misshapen keys.

    The file may omit batch normalization counters, may store tied weights once, and may set
    non-persistent buffers, such as a detector's anchors.
    """
    model_state = model.state_dict()
    model_tensors = dict(model.named_buffers()) | model_state
    misshapen_keys = {
        key
        for key in state_dict.keys() & model_tensors.keys()
        if not nn.parameter.is_lazy(model_tensors[key])
        and state_dict[key].shape != model_tensors[key].shape
    }
    loadable_state: Any = OrderedDict(
        (key, value) for key, value in state_dict.items() if key not in misshapen_keys
    )
    # Without the modules' versions, their upgrade hooks would fill in missing statistics.
    loadable_state._metadata = getattr(model_state, "_metadata", None)
    result = model.load_state_dict(loadable_state, strict=False)

    loaded_tensors = [model_state[key] for key in state_dict.keys() & model_state.keys()]
    missing_keys = {
        key
        for key in set(result.missing_keys) - misshapen_keys
        if not _is_batch_counter(key) and not _is_tied_to_any(model_state[key], loaded_tensors)
    }
    unexpected_keys = {
        key
        for key in result.unexpected_keys
        if not _is_batch_counter(key) and key not in model_tensors
    }
    keys_by_error = {
        "missing": missing_keys,
        "unexpected": unexpected_keys,
        "with a different shape": misshapen_keys,
    }
    errors = [
        f"{len(keys)} {error}, such as {min(keys)}" for error, keys in keys_by_error.items() if keys
    ]
    if errors:
        raise InputError(
            f"The weights in {path} do not match the model: {'; '.join(errors)}. {hint}"
        )
    for key in (state_dict.keys() & model_tensors.keys()) - model_state.keys():
        model_tensors[key].copy_(state_dict[key])


def _is_batch_counter(key: str) -> bool:
    return key.endswith(".num_batches_tracked")


def _is_tied_to_any(tensor: Tensor, loaded_tensors: list[Tensor]) -> bool:
    """Return whether one of `loaded_tensors` spans the entire storage of `tensor`."""
    if nn.parameter.is_lazy(tensor):
        return False
    storage = tensor.untyped_storage()
    return any(
        loaded.data_ptr() == storage.data_ptr() and loaded.nbytes == storage.nbytes()
        for loaded in loaded_tensors
    )
