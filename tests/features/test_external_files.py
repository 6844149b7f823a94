"""Third-party weights files and name lists."""

import pickle
from collections import OrderedDict

import numpy as np
import pytest
import torch
from safetensors.torch import save_model
from torch import nn

from xicpipe.errors import InputError
from xicpipe.features.external_names import read_name_list
from xicpipe.features.external_weights import (
    load_external_weights,
    load_state_dict_strictly,
    read_external_weights,
)

HINT = "Check the file."


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_numpy_pickle_is_read(tmp_path, protocol):
    content = pickle.dumps({"model": OrderedDict(w=np.eye(2, dtype="f4"))}, protocol)
    path = tmp_path / "a.pkl"
    path.write_bytes(content.replace(b"cnumpy._core.", b"cnumpy.core."))  # NumPy 1's module name
    state_dict = read_external_weights(path, HINT, is_numpy_pickle=True)
    torch.testing.assert_close(state_dict, {"w": torch.eye(2)})


@pytest.mark.parametrize(("file_name", "save"), [("a.pkl", pickle.dump), ("a.pth", torch.save)])
def test_weights_that_would_run_code_are_rejected(tmp_path, file_name, save):
    marker_path = tmp_path / "marker"

    class MarkerFileCreator:
        def __reduce__(self):
            return open, (str(marker_path), "w")

    path = tmp_path / file_name
    with path.open("wb") as file:
        save({"model": {"w": MarkerFileCreator()}}, file)
    with pytest.raises(InputError, match="not a valid weights file"):
        read_external_weights(path, HINT, is_numpy_pickle=path.suffix == ".pkl")
    assert not marker_path.exists()


@pytest.mark.parametrize("content", [b"", b"<html>Not found</html>", pickle.dumps([1, 2])])
def test_file_without_weights_is_rejected(tmp_path, content):
    path = tmp_path / "a.pkl"
    path.write_bytes(content)
    with pytest.raises(InputError, match="not a valid weights file"):
        read_external_weights(path, HINT, is_numpy_pickle=True)


def test_missing_unexpected_and_misshapen_keys_are_reported_together():
    state_dict = {"weight": torch.ones(1, 2), "b": torch.ones(3)}
    message = r"1 missing, .* bias; 1 unexpected, .* b; 1 with a different shape"
    with pytest.raises(InputError, match=message):
        load_state_dict_strictly(nn.Linear(2, 3), state_dict, "a.pkl", HINT)


def test_file_can_set_a_non_persistent_buffer():
    model = nn.Linear(2, 3)
    model.register_buffer("anchors", torch.zeros(4), persistent=False)
    state_dict = {"weight": torch.ones(3, 2), "bias": torch.ones(3), "anchors": torch.ones(4)}
    load_state_dict_strictly(model, state_dict, "a.pkl", HINT)
    assert model(model.anchors[:2]).tolist() == [3, 3, 3]


def test_tied_weights_are_loaded_from_a_single_copy(tmp_path):
    def build_model(is_tied):
        model = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 5))
        if is_tied:
            model[1].weight = model[0].weight
        return model

    path = tmp_path / "a.safetensors"
    source_model = build_model(is_tied=True)
    save_model(source_model, path)
    model = build_model(is_tied=True)
    load_external_weights(model, path, HINT)
    torch.testing.assert_close(model.state_dict(), source_model.state_dict(), atol=0, rtol=0)
    with pytest.raises(InputError, match="1 missing"):
        load_external_weights(build_model(is_tied=False), path, HINT)


def test_name_list_requires_one_name_per_id(tmp_path):
    path = tmp_path / "names.txt"
    path.write_bytes(b"\xef\xbb\xbfdog\r\ngray,grey \r\n\r\n")
    assert read_name_list(path, expected_count=2) == ["dog", "gray,grey"]
    with pytest.raises(InputError, match="has 2 names, but the model has 400"):
        read_name_list(path, expected_count=400)
    path.write_text("dog\n\ncat")
    with pytest.raises(InputError, match="line 2: no name"):
        read_name_list(path)
