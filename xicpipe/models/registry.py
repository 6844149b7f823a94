"""What the planner, the settings check and the API know of each model, without importing torch.

A package under `xicpipe.models` registers its models with a tuple `MODEL_SPECS` in its `spec.py`.
Model code is imported by name, so a job's fingerprint covers only the modules that its spec lists.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from xicpipe.errors import InputError, suggest_name
from xicpipe.models.settings import CustomModelConfig, ModelConfig

NO_LRP_REASON = "It has rules for Ada-LSTM only."


class CustomCode(NamedTuple):
    """A user's module, and the directory that it is imported from."""

    module_name: str
    directory: Path


@dataclass(frozen=True)
class ModelSpec:
    """The static description of one model."""

    name: str
    family: str
    """Models of one family share their code and their section of the settings."""
    module_name: str
    """The module that implements `family.ModelFamily`."""
    latent_names: tuple[str, ...] | None
    """The keys of `Captioner.latents`, or None if only the user's class knows them."""
    unsupported_methods: Mapping[str, str] = field(default_factory=dict)
    """The reason for each attribution method that cannot explain the model."""
    method_modules: Mapping[str, str] = field(default_factory=dict)
    """The module that the model imports by name for an attribution method, by method."""
    requires_training: bool = True
    custom_code: CustomCode | None = None

    def list_modules(self, method: str | None = None) -> list[str]:
        """Return the modules to fingerprint for a job that loads the model and runs `method`."""
        if method is not None and method in self.method_modules:
            return [self.module_name, self.method_modules[method]]
        return [self.module_name]


CUSTOM_MODEL_SPEC = ModelSpec(
    name="own",
    family="custom",
    module_name="xicpipe.models.custom",
    latent_names=None,
    unsupported_methods={"lrp": NO_LRP_REASON},
)


def get_model_spec(name: str) -> ModelSpec:
    """Return the spec for a value of `model.name` or of `style.models`."""
    specs = _load_model_specs()
    if name not in specs:
        raise InputError(f"Unknown model `{name}`.{suggest_name(name, specs)}")
    return specs[name]


def resolve_model_spec(config: ModelConfig) -> ModelSpec:
    """Return the spec for the `model` settings, completed with a custom model's values."""
    spec = get_model_spec(config.name)
    if isinstance(config, CustomModelConfig):
        custom_code = CustomCode(config.module_name, config.folder)
        return replace(spec, requires_training=config.checkpoint is None, custom_code=custom_code)
    return spec


@cache
def _load_model_specs() -> dict[str, ModelSpec]:
    specs = [CUSTOM_MODEL_SPEC]
    for path in sorted(Path(__file__).parent.glob("*/spec.py")):
        specs += import_module(f"xicpipe.models.{path.parent.name}.spec").MODEL_SPECS
    return {spec.name: spec for spec in specs}
