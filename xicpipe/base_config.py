"""The base class and shared field types of all settings models."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo, field_validator

Precision = Literal["float32", "bfloat16"]

# Positive integers with limits far above real use, so that a typo fails before any job runs.
RegionCount = Annotated[int, Field(ge=1, le=10_000)]
LayerWidth = Annotated[int, Field(ge=1, le=16_384)]
LayerCount = Annotated[int, Field(ge=1, le=256)]
SampleCount = Annotated[int, Field(ge=1, le=100_000)]
ImageCount = Annotated[int, Field(ge=1, le=10_000_000)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]

PRETRAINED_MODEL_KEYS = ("weights", "encoder")  # Their strings are a directory or a Hub id.


class BaseConfig(BaseModel):
    """One section of a study's settings. It is immutable, and rejects unknown keys.

    A `settings.py` module contains values and their validation, never logic that affects a result:
    each job records the values, so the module's code is excluded from fingerprints.
    """

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    @field_validator("*")
    @classmethod
    def _expand_home_directories(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, str) and info.field_name in PRETRAINED_MODEL_KEYS:
            return str(_expand_home(Path(value))) if value.startswith("~") else value
        return _expand_home(value)


def _expand_home(value: Any) -> Any:
    """Expand `~` in a path, or in each path of a tuple or dictionary."""
    if isinstance(value, Path):
        try:
            return value.expanduser()
        except RuntimeError:
            raise ValueError(f"{value.parts[0]} is not a home directory") from None
    if isinstance(value, tuple):
        return tuple(map(_expand_home, value))
    if isinstance(value, dict):
        return {key: _expand_home(child) for key, child in value.items()}
    return value


def _reject_duplicates(values: tuple) -> tuple:
    for value, count in Counter(values).items():
        if count > 1:
            raise ValueError(f"{value} is listed twice")
    return values


Distinct = AfterValidator(_reject_duplicates)
