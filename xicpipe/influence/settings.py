"""Settings of the perturbation sweep."""

from typing import Annotated, Literal, get_args

from pydantic import Field, PositiveFloat

from xicpipe.base_config import (
    BaseConfig,
    Distinct,
    ImageCount,
    Precision,
)

Component = Annotated[str, Field(pattern=r"^\w+$")]
Components = Annotated[tuple[Component, ...], Distinct, Field(min_length=1)]
Scale = Literal["absolute", "relative"]
Sigmas = Annotated[tuple[PositiveFloat, ...], Distinct, Field(min_length=1)]

DEFAULT_COMPONENTS = ("VF", "CT", "WE", "HT")  # The latents of the default model, Ada-LSTM.
DEFAULT_SIGMAS = (0.1875, 0.375, 0.75, 1.5)
DEFAULT_HT_SIGMAS = (0.046875, 0.09375, 0.1875, 0.375)


class InfluenceConfig(BaseConfig):
    """The `influence` section of a study's settings."""

    components: Components = DEFAULT_COMPONENTS
    """These latents receive noise, one at a time. A custom captioner must list its latents."""
    seeds: int = Field(default=30, ge=1, le=10_000)
    """Run this many noise seeds. Raising it runs only the new seeds, in blocks of ten."""
    first_seed: int = Field(default=1, ge=1, le=10**9)
    """Number the seeds from this value, to add seeds to those of a frozen study."""
    scales: Annotated[tuple[Scale, ...], Distinct, Field(min_length=1)] = get_args(Scale)
    """Sweep σ in each of these units."""
    absolute: dict[Component, Sigmas] = Field(default={})
    """Set σ per latent, in its units. The default is 0.1875, 0.375, 0.75 and 1.5, over 4 for HT."""
    relative: Sigmas = (0.25, 0.5, 1, 2)
    """Set σ in units of each dimension's standard deviation on the training images."""
    images: ImageCount | None = None
    """Use only this many test images, from the start of the split."""
    precision: Precision = "float32"
    """Run the decoder's matrix products in this dtype. bfloat16 changes some captions at σ = 0."""

    def get_sigmas(self, component: str) -> dict[str, tuple[float, ...]]:
        """Return the σ values of `component` for each selected scale."""
        default_sigmas = DEFAULT_HT_SIGMAS if component == "HT" else DEFAULT_SIGMAS
        sigmas_by_scale = {
            "absolute": self.absolute.get(component, default_sigmas),
            "relative": self.relative,
        }
        return {scale: sigmas for scale, sigmas in sigmas_by_scale.items() if scale in self.scales}
