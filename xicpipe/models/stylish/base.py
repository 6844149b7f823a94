"""The base class of the stylish captioners.

`embed` takes `image` [n, 1 + cells, feature_dim], which is the pooled vector followed by the grid,
and the dense captions as token ids `dense` [n, DENSE_CAPTION_COUNT, L] with their `dense_mask`.
The style is applied after `encode`, so that an image is encoded once for all its styles.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, override

import torch
from torch import Tensor

from xicpipe.errors import InputError
from xicpipe.features.moments import FeatureMoments
from xicpipe.models.captioner import Captioner, Latent, Tensors, select_rows
from xicpipe.models.checkpoint import load_model
from xicpipe.models.family import Metadata
from xicpipe.models.layers import FeatureStandardizer
from xicpipe.models.vocabulary import Vocabulary
from xicpipe.text.settings import TokenizerName

DENSE_CAPTION_COUNT = 5
MAX_CONTEXT_TOKENS = 16  # Longer dense captions and style names are truncated.


class StyleCorpus(NamedTuple):
    """The training texts from which a vocabulary is built."""

    captions: Sequence[str]
    dense_captions: Sequence[str]
    styles: Sequence[str]
    tokenizer_name: TokenizerName = "ptb"


class Truncation(NamedTuple):
    """How many training texts of one type are cut to `max_tokens`."""

    text_type: str
    truncated_count: int
    total_count: int
    max_tokens: int


def count_truncated(
    text_type: str, texts: Sequence[str], encode: Callable[[str], list[int]], max_tokens: int
) -> Truncation:
    """Count the `texts` that `encode` turns into more than `max_tokens` tokens."""
    truncated_count = sum(len(encode(text)) > max_tokens for text in texts)
    return Truncation(text_type, truncated_count, len(texts), max_tokens)


class StylishCaptioner(Captioner):
    """A captioner that is conditioned on grid features, dense captions and one of `styles`."""

    latents: ClassVar = {"grid": Latent("image", "dimension")}
    regions = "grid"
    tokeniser: Vocabulary
    mean_image: Tensor

    def __init__(
        self, vocabulary: Vocabulary, styles: Sequence[str], image_shape: Sequence[int]
    ) -> None:
        """`image_shape` is (1 + cells, feature_dim)."""
        super().__init__()
        self.tokeniser = vocabulary
        self.styles = list(styles)
        self.register_buffer("mean_image", torch.zeros(*image_shape))
        self.standardise = FeatureStandardizer(image_shape[1])

    @abstractmethod
    def apply_style(self, memory: Tensors, style_indices: Tensor) -> Tensors:
        """Condition the output of `encode` on `style_indices` [n], which index `self.styles`."""

    @override
    def compute_memory(self, inputs: Tensors) -> Tensors:
        """Return one row per request, for the deduplicated inputs of a `StyleInputLoader`."""
        memory = select_rows(self.encode(self.embed(inputs)), inputs["request_rows"])
        return self.apply_style(memory, inputs["style_indices"])

    def count_truncated_texts(self, corpus: StyleCorpus) -> list[Truncation]:
        """Count the texts of `corpus` that exceed a token limit, for each input of the model."""
        encode = self.tokeniser.encode_context
        return [
            count_truncated("dense captions", corpus.dense_captions, encode, MAX_CONTEXT_TOKENS)
        ]

    def set_feature_moments(self, moments: FeatureMoments) -> None:
        """Store the mean image and the standardization of the training features."""
        self.standardise.fit(moments)
        self.mean_image.copy_(moments.mean_image)


def create_metadata(model: StylishCaptioner, name: str, settings: dict[str, Any]) -> Metadata:
    """Return the checkpoint metadata that all stylish captioners have."""
    return {
        "name": name,
        "settings": settings,
        "styles": model.styles,
        "image": list(model.mean_image.shape),
        "vocabulary": model.tokeniser.entries,
        "tokeniser": model.tokeniser.tokenizer_name,
    }


def load_stylish_model(path: Path, device: torch.device | str = "cpu") -> StylishCaptioner:
    """Call `load_model`, and require that the result is a stylish captioner."""
    model = load_model(path, device)
    if not isinstance(model, StylishCaptioner):
        raise InputError(f"{path} contains a {type(model).__name__}, not a stylish captioner.")
    return model
