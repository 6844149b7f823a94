"""The model specs, and the separation of the model families' fingerprints."""

from typing import get_args

import pytest

from xicpipe.errors import InputError
from xicpipe.models.ada_lstm.model import AdaLSTM
from xicpipe.models.registry import get_model_spec, resolve_model_spec
from xicpipe.models.settings import CustomModelConfig
from xicpipe.models.stylish.base import StylishCaptioner
from xicpipe.provenance.fingerprint import SCRIPT_PACKAGE, compute_fingerprint
from xicpipe.style.settings import StylishModelName

LRP_MODULE = "xicpipe.models.ada_lstm.lrp"
FAMILY_MODULES = {
    "ada_lstm": "xicpipe.models.ada_lstm.model",
    "own": "xicpipe.models.custom",
    "3m": "xicpipe.models.stylish.three_m",
    "2mt": "xicpipe.models.stylish.two_mt",
}


def test_latent_names_match_the_classes():
    assert get_model_spec("ada_lstm").latent_names == tuple(AdaLSTM.latents)
    for name in get_args(StylishModelName):
        assert get_model_spec(name).latent_names == tuple(StylishCaptioner.latents)


@pytest.mark.parametrize("script", ["train_model", "caption_images", "caption_styles"])
@pytest.mark.parametrize("name", FAMILY_MODULES)
def test_fingerprint_excludes_other_families_and_lrp(script, name):
    modules = [f"{SCRIPT_PACKAGE}.{script}", *get_model_spec(name).list_modules()]
    fingerprint = compute_fingerprint(modules)
    assert fingerprint.keys() & {*FAMILY_MODULES.values(), LRP_MODULE} == {FAMILY_MODULES[name]}


def test_only_the_lrp_method_fingerprints_the_lrp_module():
    spec = get_model_spec("ada_lstm")
    assert LRP_MODULE in spec.list_modules("lrp")
    assert LRP_MODULE not in spec.list_modules("occlusion")


def test_custom_spec_depends_on_the_settings(tmp_path):
    config = CustomModelConfig(**{"class": "lab.mine:Mine"}, folder=tmp_path)
    spec = resolve_model_spec(config)
    assert spec.custom_code == ("lab.mine", tmp_path)
    assert spec.requires_training
    assert "lrp" in spec.unsupported_methods
    pretrained_config = config.model_copy(update={"checkpoint": tmp_path / "weights.pt"})
    assert not resolve_model_spec(pretrained_config).requires_training


def test_unknown_model_name_is_rejected():
    with pytest.raises(InputError, match="Did you mean `ada_lstm`"):
        get_model_spec("adalstm")
