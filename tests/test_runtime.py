"""Runtime selection: bfloat16, which is emulated here if the CPU lacks it, and batch sizes."""

from types import SimpleNamespace

import pytest
import torch

from xicpipe.attribution.runner import load_method
from xicpipe.errors import InputError
from xicpipe.influence.sweep import PerturbationSweep
from xicpipe.models.captioning import caption_images
from xicpipe.models.inputs import RegionInputLoader
from xicpipe.models.settings import DecodingConfig
from xicpipe.runtime import Runtime, create_runtime
from xicpipe.workflow.job import describe_runtime


def set_bfloat16_support(monkeypatch, is_supported):
    monkeypatch.setattr("xicpipe.runtime.supports_bfloat16", lambda _: is_supported)


@pytest.mark.parametrize("is_supported", [True, False])
def test_masks_use_bfloat16_only_if_the_device_supports_it(batch, monkeypatch, is_supported):
    set_bfloat16_support(monkeypatch, is_supported)
    full, reduced = (
        load_method("occlusion", {"masks": {"precision": precision}, "seed": 0})(batch).relevance
        for precision in ("float32", "bfloat16")
    )
    assert torch.equal(full, reduced) != is_supported
    assert (full - reduced).norm() < 0.1 * full.norm()


@pytest.mark.parametrize("component", ["VF", "CT", "HT"])
def test_bfloat16_sweep_draws_the_same_noise(model, store, bounds, monkeypatch, component):
    set_bfloat16_support(monkeypatch, True)
    runtime = Runtime(batch_size=50)
    baseline = caption_images(model, store, store.image_ids, DecodingConfig(), runtime)
    captions = dict(zip(baseline.image_id, baseline.caption, strict=True))
    loader = RegionInputLoader(store, runtime.device)
    full, reduced = (
        PerturbationSweep(
            model, component, bounds, DecodingConfig(), runtime.select_precision(precision)
        ).generate_captions(loader, captions, {"absolute": [0.1]}, [1, 2, 3])
        for precision in ("float32", "bfloat16")
    )
    assert (full.caption == reduced.caption).mean() > 0.8
    assert reduced.noise_sum_of_squares[reduced.sigma == 0].sum() == 0
    full_power, reduced_power = (
        rows.noise_sum_of_squares.sum() / rows.noise_count.sum() for rows in (full, reduced)
    )
    assert reduced_power == pytest.approx(full_power, rel=0.1)


@pytest.mark.parametrize(
    ("precision", "is_supported", "device", "dtype"),
    [
        ("bfloat16", False, "cpu, in float32 for lack of bfloat16", "float32"),
        ("bfloat16", True, "cpu", "bfloat16"),
        ("float32", True, "cpu", "float32"),
    ],
)
def test_record_has_the_precision_in_use(monkeypatch, precision, is_supported, device, dtype):
    set_bfloat16_support(monkeypatch, is_supported)
    fields = describe_runtime(Runtime(), {"training": {"precision": precision}})
    assert fields["device"] == device
    assert fields["runtime"]["dtype"] == dtype
    assert fields["runtime"]["allow_tf32"] is False


@pytest.mark.parametrize(
    ("gigabytes", "requested", "expected"),
    [(2, None, 256), (12, None, 1024), (80, None, 6656), (140, None, 8192), (80, 7, 7)],
)
def test_batch_size_scales_with_gpu_memory(monkeypatch, gigabytes, requested, expected):
    properties = SimpleNamespace(total_memory=gigabytes << 30)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: properties)
    assert create_runtime("cuda", requested).batch_size == expected
    assert create_runtime("cpu").batch_size == 256


def test_cuda_without_a_gpu_is_rejected(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert create_runtime("auto").device.type == "cpu"
    with pytest.raises(InputError, match="finds no GPU"):
        create_runtime("cuda")
