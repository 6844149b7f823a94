"""Settings of the attribution methods."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, JsonValue, PositiveFloat

from xicpipe.attribution.registry import (
    list_option_keys,
    validate_builtin_name,
    validate_custom_name,
)
from xicpipe.base_config import (
    BaseConfig,
    Distinct,
    ImageCount,
    Precision,
    SampleCount,
    Seed,
)

BuiltinMethodName = Annotated[str, AfterValidator(validate_builtin_name)]
CustomMethodName = Annotated[str, AfterValidator(validate_custom_name)]


class MaskConfig(BaseConfig):
    """Configures how the mask-based methods perturb regions and score words."""

    perturbation: Literal["zero", "gaussian"] = "zero"
    """A masked region's vector v_k is set to zero, or has truncated Gaussian noise added."""
    sigma: PositiveFloat = 1.5
    """The `gaussian` perturbation has this standard deviation."""
    target: Literal["forced", "decoded"] = "forced"
    """A word's score is its teacher-forced log-probability, or its maximum in a new beam search."""
    precision: Precision = "float32"
    """The masked forward passes compute matrix products in this precision."""


class LimeConfig(BaseConfig):
    """Configures the four BU-LIME variants."""

    alpha: PositiveFloat = 1.0
    """The ridge regression uses this L2 penalty."""
    samples: SampleCount = 50
    """`lime_5` samples this many sets of regions."""
    object_sets: SampleCount = 1000
    """`lime_5_obj` and `lime_8_obj` enumerate up to this many sets of objects, then sample."""


class ShapConfig(BaseConfig):
    """Configures KernelSHAP."""

    samples: SampleCount = 512
    """`kernel_shap` evaluates this many coalitions. It is exact if that covers all of them."""


class LrpConfig(BaseConfig):
    """Configures layer-wise relevance propagation."""

    epsilon: PositiveFloat = 0.01
    """The ε-rule adds this stabilizer to each denominator."""


class GradientConfig(BaseConfig):
    """Configures the gradient-based methods."""

    steps: SampleCount = 32
    """`integrated_gradients` uses this many Gauss-Legendre quadrature points."""


class ExampleConfig(BaseConfig):
    """Selects the word whose LRP relevance is plotted by feature dimension."""

    image: str
    """This is the id of a test image."""
    word: str
    """This is a word of the caption that is generated for that image."""


class CustomMethodConfig(BaseConfig):
    """Locates and configures a user-defined attribution method."""

    folder: Path = Path()
    """This directory contains the module. Editing what it imports from there re-runs the method."""
    options: dict[str, JsonValue] = Field(default={})
    """These keyword arguments are passed to the module's `explain`."""


class AttributionConfig(BaseConfig):
    """Selects the attribution methods and sets their hyperparameters."""

    methods: Annotated[tuple[BuiltinMethodName, ...], Distinct] = (
        "lrp",
        "lime_1_2",
        "lime_5",
        "lime_5_obj",
        "lime_8_obj",
        "kernel_shap",
        "occlusion",
        "integrated_gradients",
        "gradient_x_input",
        "attention",
        "random",
    )
    """These built-in methods run. `random` always runs, since it is every table's baseline."""
    own: dict[CustomMethodName, CustomMethodConfig] = Field(default={})
    """These custom methods, keyed by module name, run in addition to `methods`."""
    images: ImageCount | None = None
    """If set, only this many test images are explained, starting from the first."""
    seed: Seed = 0
    """This seeds the sampled masks, their noise and the `random` method."""
    masks: MaskConfig = MaskConfig()
    lime: LimeConfig = LimeConfig()
    shap: ShapConfig = ShapConfig()
    lrp: LrpConfig = LrpConfig()
    gradients: GradientConfig = GradientConfig()
    example: ExampleConfig | None = None
    """LRP is plotted by dimension for this `image` and `word`, or for the first object word."""

    def get_method_options(self, method: str) -> dict[str, Any]:
        """Return the fields that the results of `method` depend on."""
        if method in self.own:
            return {"own": {method: self.own[method]}, "masks": self.masks, "seed": self.seed}
        return {key: getattr(self, key) for key in list_option_keys(method)}
