"""Settings of the captioner, its training and its decoding."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Discriminator,
    Field,
    JsonValue,
    NonNegativeFloat,
    PositiveFloat,
    Tag,
    model_validator,
)

from xicpipe.base_config import (
    BaseConfig,
    ImageCount,
    LayerWidth,
    Precision,
    SampleCount,
    Seed,
)


class AdaLSTMConfig(BaseConfig):
    """The hyperparameters of Ada-LSTM."""

    name: Literal["ada_lstm"] = "ada_lstm"
    hidden: LayerWidth = 1024
    """H is the dimension of the LSTMs, the regions v_k and the context vector."""
    embedding: LayerWidth = 512
    """E is the dimension of a word embedding and of the image vector g."""
    attention: LayerWidth = 256
    """The attention layer has this dimension."""
    dropout: float = Field(default=0.5, ge=0, lt=1)
    """This dropout rate applies before the output layer."""
    feature_dropout: float = Field(default=0.0, ge=0, lt=1)
    """This dropout rate applies to the regions v_k."""
    min_count: ImageCount = 4
    """A word is in the vocabulary if it occurs this many times in the training captions."""


class ReusableModelConfig(BaseConfig):
    """The key with which a study reuses the trained captioner of another study."""

    from_: Path | None = Field(default=None, alias="from")
    """The captioner of this study directory is verified by hash and copied, and none is trained."""


class ReusableAdaLSTMConfig(ReusableModelConfig, AdaLSTMConfig):
    """The `model` settings for Ada-LSTM."""


class CustomModelConfig(ReusableModelConfig):
    """The `model` settings for a user's captioner."""

    name: Literal["own"] = "own"
    class_: str = Field(alias="class", pattern=r"^\w+(\.\w+)*:\w+$")
    """This subclass of `Captioner`, in the form `module:Class`, replaces Ada-LSTM."""
    folder: Path = Path()
    """The module is imported from this directory. Editing its imports there re-runs the study."""
    options: dict[str, JsonValue] = Field(default={})
    """These keyword arguments are passed to `configure`."""
    files: dict[str, Path] = Field(default={})
    """These file or directory paths are also passed to `configure`. Their content is recorded."""
    checkpoint: Path | None = None
    """Trained weights, in a .safetensors file or a torch `state_dict`, replace training."""

    @model_validator(mode="after")
    def _validate_single_source(self) -> Self:
        if self.from_ and (self.checkpoint or self.options or self.files):
            raise ValueError("with `from`, set only `class` and `folder`")
        return self

    @property
    def module_name(self) -> str:
        """Return the `module` part of `module:Class`."""
        return self.class_.partition(":")[0]


def _get_model_tag(model: Any) -> str:
    """Select the member of `ModelConfig` for a dict or for a validated config."""
    if isinstance(model, dict):
        return "own" if "class" in model or model.get("name") == "own" else "ada_lstm"
    return getattr(model, "name", "ada_lstm")


ModelConfig = Annotated[
    Annotated[ReusableAdaLSTMConfig, Tag("ada_lstm")] | Annotated[CustomModelConfig, Tag("own")],
    Discriminator(_get_model_tag),
]


class TrainingConfig(BaseConfig):
    """The hyperparameters of the training loop."""

    seed: Seed = 0
    """This seed determines the initial weights, the order of examples and dropout."""
    epochs: SampleCount = 30
    """Training runs for up to this many epochs."""
    patience: SampleCount = 3
    """Training stops after this many epochs without a higher validation CIDEr."""
    batch: SampleCount = 16
    """A batch has this many examples. An example is an image in one style, with its captions."""
    learning_rate: PositiveFloat = 5e-4
    """Adam starts with this learning rate."""
    schedule: Literal["steps", "linear"] = "steps"
    """The learning rate is multiplied by `decay` after each `period`, or falls linearly to zero."""
    decay: float = Field(default=1.0, gt=0, le=1)
    """The learning rate is multiplied by this factor after each period."""
    period: SampleCount = 1
    """A period lasts this many epochs."""
    sampling: float = Field(default=0, ge=0, le=1)
    """The probability of scheduled sampling rises by this amount after each period, up to 0.25."""
    weight_decay: NonNegativeFloat = 0
    """Weight decay is decoupled, as in AdamW, and skips biases and normalization layers."""
    clip: PositiveFloat = 5.0
    """The gradient is clipped to this norm."""
    precision: Precision = "float32"
    """Training multiplies matrices in this precision. Weights and later stages use float32."""


class DecodingConfig(BaseConfig):
    """The parameters of beam search."""

    beam: int = Field(default=3, ge=1, le=100)
    """Beam search uses this many beams."""
    max_words: int = Field(default=20, ge=1, le=200)
    """A caption has up to this many tokens."""
    rank: Literal["sum", "mean"] = "sum"
    """Finished beams are ranked by their summed or their mean log-probability."""
