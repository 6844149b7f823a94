"""Load a captioner's input tensors for a batch of examples."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import torch

from xicpipe.features.store import FeatureStore
from xicpipe.models.captioner import Tensors


class InputLoader[ExampleT](Protocol):
    """A source of model inputs. An example is an image id, or a stylish captioner's `Request`."""

    def load_inputs(self, examples: Sequence[ExampleT], /) -> Tensors:
        """Return the argument of `Captioner.compute_memory`, on the model's device."""


@dataclass(frozen=True)
class RegionInputLoader:
    """The `InputLoader` of captioners that read region features."""

    store: FeatureStore
    device: torch.device | str

    def load_inputs(self, image_ids: Sequence[str]) -> Tensors:
        """Return `features` [n, V, feature_dim] and the `mask` [n, V] of valid regions."""
        features, mask = self.store.read_features(image_ids)
        return {
            "features": torch.from_numpy(features).to(self.device),
            "mask": torch.from_numpy(mask).to(self.device),
        }
