"""The interface between `Study` and a captioner."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import pandas as pd
import torch

from xicpipe.attribution.batch import Batch
from xicpipe.attribution.engine import Replacement
from xicpipe.data.dataset import FACTUAL
from xicpipe.evaluation.settings import AblationConfig
from xicpipe.influence.latent_statistics import LatentStatistics
from xicpipe.study.images import ResolvedImage

# A sentinel for a latent whose range the study has not measured. Compare it by identity.
UNMEASURED_STATISTICS = LatentStatistics(*torch.empty(len(LatentStatistics._fields), 0))


class CaptionBackend(ABC):
    """A captioner with its inputs and decoding settings."""

    weights_name: str  # The checkpoint's path relative to the study.
    methods: Sequence[str]  # What `method="all"` expands to. The first is the default.
    unsupported_methods: Mapping[str, str]  # Method name -> reason.
    style: str = FACTUAL
    note: str = ""  # Displayed with each explanation.
    first_region_label: str | None = None  # Replaces the label of region 0 if it is set.

    @abstractmethod
    def generate_captions(self, images: Sequence[ResolvedImage]) -> list[str]:
        """Return the caption of each image."""

    @abstractmethod
    def create_batches(self, images: Sequence[ResolvedImage]) -> list[Batch]:
        """Return a batch of size 1 for each image and its caption.

        Batches that can be attributed together have the same `context` object.
        """

    @abstractmethod
    def create_replacements(
        self, batch: Batch, config: AblationConfig, seed: int
    ) -> dict[str, Replacement]:
        """Return the replacement of an ablated region for each magnitude that is available."""

    def find_object_words(self, batch: Batch) -> pd.DataFrame | None:
        """Return the words of the batch's caption that name an object class, if that is defined."""
        return None
