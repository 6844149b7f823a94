"""The input and the output of an attribution method.

Shapes: B images, W words, T tokens, V regions, D latent dimensions. W, T and V are padded to the
maximum in the batch.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from xicpipe.features.regions import get_merged_labels
from xicpipe.features.store import FeatureStore
from xicpipe.influence.latent_statistics import LatentStatistics
from xicpipe.models.captioner import Captioner, Tensors, Word, pad_sequences
from xicpipe.models.inputs import InputLoader, RegionInputLoader
from xicpipe.models.settings import DecodingConfig
from xicpipe.progress import track_progress
from xicpipe.runtime import Runtime

# Explaining one image takes roughly as much memory as decoding this many captions.
ROWS_PER_IMAGE = 8


@dataclass(frozen=True)
class AttributionContext:
    """Stores the captioner to explain, its inputs, and the settings common to all batches.

    `bounds` are those of the latent `model.regions`. They limit the noise that is added to it.
    """

    model: Captioner
    store: FeatureStore
    bounds: LatentStatistics
    decoding: DecodingConfig
    runtime: Runtime

    @cached_property
    def input_loader(self) -> InputLoader:
        """Return the loader that moves the features in `store` to the model's device."""
        return RegionInputLoader(self.store, self.model.device)

    def iter_batches(self, token_ids_by_image: Mapping[str, Sequence[int]]) -> Iterator["Batch"]:
        """Yield the non-empty captions in batches, sorted by length to minimize padding."""
        lengths = {image_id: len(token_ids) for image_id, token_ids in token_ids_by_image.items()}
        image_ids = [image_id for image_id, length in lengths.items() if length > 0]
        image_ids.sort(key=lambda image_id: lengths[image_id])
        images_per_batch = max(1, self.runtime.batch_size // ROWS_PER_IMAGE)
        chunks = itertools.batched(image_ids, images_per_batch)
        for chunk in track_progress(chunks, "attribution batches"):
            yield Batch(self, chunk, [token_ids_by_image[image_id] for image_id in chunk])


class Batch:
    """Stores B images with one caption each, as passed to a method's `explain`.

    Attributes:
        model: The captioner, in evaluation mode.
        inputs: The argument of `model.embed` for these images.
        tokens: [B, T] token ids of the captions.
        real: [B, T] attention mask, false at the padding of `tokens`.
        words: Each caption's words, with their token spans.
        counts: Each image's number of regions, without padding.
    """

    def __init__(
        self,
        context: AttributionContext,
        image_ids: Sequence[str],
        captions: Sequence[Sequence[int]],
    ) -> None:
        self.context = context
        self.model = context.model
        self.image_ids = image_ids
        self.inputs = context.input_loader.load_inputs(image_ids)
        self.tokens, self.real = pad_sequences(captions, self.model.device)
        self.words: list[list[Word]] = [
            self.model.tokeniser.words(token_ids) for token_ids in captions
        ]
        self.counts: list[int] = self.inputs["mask"].sum(1).tolist()

    def __len__(self) -> int:
        return len(self.image_ids)

    @cached_property
    def latents(self) -> Tensors:
        """Return the output of `model.embed`, without gradients."""
        with torch.no_grad():
            return self.model.embed(self.inputs)

    @property
    def regions(self) -> Tensor:
        """Return the latent [B, V, D] that is masked, ablated or differentiated."""
        return self.latents[self.model.regions]

    @cached_property
    def labels(self) -> list[np.ndarray]:
        """Return the class label of each image's regions, without padding. -1 is unlabeled."""
        return get_merged_labels(self.context.store, self.image_ids)

    @cached_property
    def spans(self) -> Tensor:
        """Return a mask [B, W, T] that is true at each word's tokens."""
        word_count = max(map(len, self.words))
        spans = torch.zeros(len(self), word_count, self.tokens.shape[1], dtype=torch.bool)
        for image_index, words in enumerate(self.words):
            for position, word in enumerate(words):
                spans[image_index, position, word.start : word.stop] = True
        return spans.to(self.model.device)

    @property
    def relevance_shape(self) -> tuple[int, int, int]:
        """Return (B, W, V), the shape of `Explanation.relevance`."""
        return len(self), self.spans.shape[1], self.regions.shape[1]

    def sum_by_word(self, token_values: Tensor) -> Tensor:
        """Sum `token_values` [B, T, X] over each word's tokens, to [B, W, X]."""
        return self.spans.to(token_values.dtype) @ token_values

    def word_sums(self, rows: Tensor, by_token: Tensor) -> Tensor:
        """Sum the scores `by_token` [n, T] over each word's tokens, to [n, W].

        `rows` [n] contains the batch index of the image that each row of scores belongs to.
        """
        return (self.spans[rows] * by_token[:, None]).sum(2)

    def memory(self, rows: Tensor, regions: Tensor) -> Tensors:
        """Encode the images at batch indices `rows` [n], with `regions` [n, V, D] substituted."""
        region_latent = self.model.regions
        other_latents = {
            name: latent[rows] for name, latent in self.latents.items() if name != region_latent
        }
        return self.model.encode({**other_latents, region_latent: regions})


@dataclass
class Explanation:
    """Stores a method's result for one batch. Values at padded positions are ignored.

    Attributes:
        relevance: [B, W, V]. A positive value means that the region supports the word.
        details: Named diagnostics, each [B, W], such as LIME's R².
        preceding: [B, W, 1 + W] relevance of the start token, then of each caption word.
    """

    relevance: Tensor
    details: Tensors = field(default_factory=dict)
    preceding: Tensor | None = None


type ExplainFunction = Callable[[Batch], Explanation]
