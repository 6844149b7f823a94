"""Settings of the evaluation of attribution methods, and of all confidence intervals."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat

from xicpipe.base_config import (
    BaseConfig,
    Distinct,
    ImageCount,
    RegionCount,
    Seed,
)

TopKValues = Annotated[tuple[RegionCount, ...], Distinct, Field(min_length=1)]
Magnitude = Literal["normal", "min", "max"]


class AblationConfig(BaseConfig):
    """Configures how many top-ranked regions are ablated, and what replaces them."""

    regions: TopKValues = (1, 3, 6, 9)
    """`feature_ablation` ablates the top k regions, for each of these k."""
    objects: TopKValues = (1, 3, 5)
    """`object_ablation` ablates the top k objects, for each of these k."""
    magnitudes: Annotated[tuple[Magnitude, ...], Distinct, Field(min_length=1)] = (
        "normal",
        "min",
        "max",
    )
    """An ablated vector v_k gets truncated Gaussian noise, or each dimension's min or max."""
    sigma: PositiveFloat = 1.5
    """The noise of the `normal` magnitude has this standard deviation."""


class EvaluationConfig(BaseConfig):
    """Configures the evaluation of the attribution methods."""

    seed: Seed = 0
    """This seeds tie-breaking, the ablation noise and the weight randomization check."""
    ablation: AblationConfig = AblationConfig()
    control_images: ImageCount = 100
    """The weight randomization check explains this many test images with random weights."""


class IntervalConfig(BaseConfig):
    """Configures the bootstrap behind every 95% confidence interval."""

    resamples: int = Field(default=1000, ge=100, le=100_000)
    """The images are resampled this many times."""
    seed: Seed = 0
    """This seeds the resampling."""
