"""Settings of the style stage."""

from pathlib import Path
from typing import Annotated, Literal, get_args

from pydantic import Field

from xicpipe.base_config import (
    BaseConfig,
    Distinct,
    ImageCount,
    SampleCount,
    Seed,
)
from xicpipe.features.settings import GridConfig
from xicpipe.models.stylish.settings import ThreeMConfig, TwoMTConfig

StylishModelName = Literal["3m", "3m_no_style", "3m_no_dense", "3m_no_image", "2mt"]


class ErrorTreeConfig(BaseConfig):
    """The settings of the error trees and of their evaluation."""

    tree: Path | None = None
    """This YAML file replaces the built-in tree and check table."""
    planted: SampleCount = 300
    """Up to this many errors are injected per source and split."""
    seed: Seed = 0
    """This seed determines the injected errors and the `random` and `learned` predictors."""
    examples: ImageCount | None = None
    """The report shows up to this many low-scoring examples."""


class StyleConfig(BaseConfig):
    """The `style` settings."""

    models: Annotated[tuple[StylishModelName, ...], Distinct, Field(min_length=1)] = get_args(
        StylishModelName
    )
    """These models are trained. `3m` and `2mt` also get error trees."""
    grid: GridConfig = GridConfig()
    densecap: Path | None = None
    """This is DenseCap's results.json. Without it, dense captions are composed from the regions."""
    three_m: ThreeMConfig = ThreeMConfig()
    two_mt: TwoMTConfig = TwoMTConfig()
    error_trees: ErrorTreeConfig = ErrorTreeConfig()
