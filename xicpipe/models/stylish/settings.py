"""Settings of the stylish captioners."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from xicpipe.base_config import (
    BaseConfig,
    ImageCount,
    LayerCount,
    LayerWidth,
    SampleCount,
)
from xicpipe.models.settings import DecodingConfig, TrainingConfig


class ThreeMModelConfig(BaseConfig):
    """The architecture of 3M."""

    hidden: LayerWidth = 2048
    """H is the dimension of every LSTM and of the image vectors."""
    embedding: LayerWidth = 1024
    """E is the dimension of a word embedding and of the style vector."""
    attention: LayerWidth = 512
    """The attention layers have this dimension."""
    dropout: float = Field(default=0.5, ge=0, lt=1)
    """This dropout rate applies to the image vectors and to each branch's output."""
    min_count: ImageCount = 4
    """A word is in the vocabulary if it occurs this many times in captions and dense captions."""


class TwoMTModelConfig(BaseConfig):
    """The architecture and the training objective of 2MT."""

    weights: str | None = "google-bert/bert-base-uncased"
    """Training starts from this BERT, a Hugging Face id or a directory, or at random with null."""
    layers: LayerCount = 12
    """The model has this many layers, which are the first layers of a pretrained BERT."""
    hidden: LayerWidth = 768
    """A randomly initialized model has this hidden dimension."""
    heads: LayerCount = 12
    """A randomly initialized model has this many attention heads."""
    dropout: float = Field(default=0.1, ge=0, lt=1)
    """This dropout rate applies to the inputs and before each residual sum."""
    objective: Literal["masked", "every"] = "masked"
    """Training predicts a few masked tokens, or every token through a parallel stream of masks."""
    mask_share: float = Field(default=0.15, gt=0, le=1)
    """The `masked` objective masks this fraction of a caption's tokens."""
    max_masked: LayerCount = 3
    """The `masked` objective masks up to this many tokens per caption."""

    @model_validator(mode="after")
    def _validate_head_count(self) -> Self:
        if self.hidden % self.heads:
            raise ValueError(
                f"`hidden` ({self.hidden}) must be a multiple of `heads` ({self.heads})"
            )
        return self


class ThreeMTrainingConfig(TrainingConfig):
    """The training defaults of 3M."""

    batch: SampleCount = 128
    patience: SampleCount = 30
    decay: float = Field(default=0.8, gt=0, le=1)
    period: SampleCount = 5
    sampling: float = Field(default=0.05, ge=0, le=1)


class TwoMTTrainingConfig(TrainingConfig):
    """The training defaults of 2MT, whose parallel pass cannot use scheduled sampling."""

    batch: SampleCount = 128
    patience: SampleCount = 30
    learning_rate: PositiveFloat = 3e-5
    schedule: Literal["steps", "linear"] = "linear"
    weight_decay: NonNegativeFloat = 0.05
    sampling: float = Field(default=0, ge=0, le=0)


class StylishDecodingConfig(DecodingConfig):
    """The decoding defaults of the stylish captioners."""

    beam: int = Field(default=5, ge=1, le=100)
    max_words: int = Field(default=16, ge=1, le=40)
    rank: Literal["sum", "mean"] = "mean"


class ThreeMConfig(BaseConfig):
    """The settings of 3M and of its ablations."""

    model: ThreeMModelConfig = ThreeMModelConfig()
    training: ThreeMTrainingConfig = ThreeMTrainingConfig()
    decoding: StylishDecodingConfig = StylishDecodingConfig()


class TwoMTConfig(BaseConfig):
    """The settings of 2MT."""

    model: TwoMTModelConfig = TwoMTModelConfig()
    training: TwoMTTrainingConfig = TwoMTTrainingConfig()
    decoding: StylishDecodingConfig = StylishDecodingConfig()
