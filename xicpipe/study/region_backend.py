"""The study's captioner over detected regions: Ada-LSTM or a custom model."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import chdir
from functools import cached_property
from pathlib import Path
from typing import override

import numpy as np
import pandas as pd

from xicpipe.attribution.batch import AttributionContext, Batch
from xicpipe.attribution.engine import Replacement
from xicpipe.evaluation.ablation import create_replacements
from xicpipe.evaluation.object_words import Lexicon, find_object_words
from xicpipe.evaluation.settings import AblationConfig
from xicpipe.features.store import FeatureStore
from xicpipe.influence.latent_statistics import LatentStatistics, load_latent_statistics
from xicpipe.models.captioner import Captioner, decode_text
from xicpipe.models.captioning import caption_images
from xicpipe.models.checkpoint import load_model
from xicpipe.models.settings import DecodingConfig
from xicpipe.runtime import Runtime
from xicpipe.storage import paths
from xicpipe.storage.parquet import read_parquet
from xicpipe.study.backend import UNMEASURED_STATISTICS, CaptionBackend
from xicpipe.study.features import FeatureSource
from xicpipe.study.images import ResolvedImage
from xicpipe.study.reader import StudyReader


class RegionBackend(CaptionBackend):
    """Runs the captioner with the weights and decoding settings of the study's test captions."""

    weights_name = paths.CAPTIONER

    def __init__(self, reader: StudyReader, features: FeatureSource, runtime: Runtime) -> None:
        self._reader = reader
        self._features = features
        self._runtime = runtime
        captioning_record = reader.get_current_record(paths.CAPTIONS)
        self._decoding = DecodingConfig(**captioning_record.settings["decoding"])
        self._model = reader.load_custom_code(self._load_model)
        self.methods = reader.layout.methods
        self.unsupported_methods = reader.layout.method_restrictions

    @override
    def generate_captions(self, images: Sequence[ResolvedImage]) -> list[str]:
        captions = self._generate_token_ids(images, self._features.open_stores(images))
        return [decode_text(self._model.tokeniser, token_ids) for token_ids in captions]

    @override
    def create_batches(self, images: Sequence[ResolvedImage]) -> list[Batch]:
        stores = self._features.open_stores(images)
        contexts = {
            store: AttributionContext(
                self._model, store, self._latent_statistics, self._decoding, self._runtime
            )
            for store in stores
        }
        captions = self._generate_token_ids(images, stores)
        return [
            Batch(contexts[store], [image.image_id], [token_ids])
            for image, store, token_ids in zip(images, stores, captions, strict=True)
        ]

    @override
    def create_replacements(
        self, batch: Batch, config: AblationConfig, seed: int
    ) -> dict[str, Replacement]:
        if self._latent_statistics is UNMEASURED_STATISTICS:
            return {}
        return create_replacements(batch, config, seed)

    @override
    def find_object_words(self, batch: Batch) -> pd.DataFrame | None:
        if not self._reader.layout.has_object_words:
            return None
        (image_id,) = batch.image_ids
        caption = " ".join(word.text for word in batch.words[0])
        lexicon = Lexicon(batch.context.store.class_names)
        object_words, _ = find_object_words(
            lexicon, {image_id: caption}, {image_id: batch.labels[0]}, {image_id: []}
        )
        return object_words

    def _load_model(self, base_directory: Path) -> Captioner:
        """Load the checkpoint, with a custom model's code and files from `base_directory`."""
        weights_path = self._reader.get_verified_path(self.weights_name)
        record = self._reader.get_record(self.weights_name)
        model_files = set(map(Path, record.settings.get("model", {}).get("files", {}).values()))
        for name in record.inputs:
            if Path(name) in model_files:
                self._reader.find_input(record, name, base_directory)  # Verifies the hash.
        with chdir(base_directory):  # A custom model opens its files by relative paths.
            return load_model(weights_path, self._runtime.device, base_directory)

    def _generate_token_ids(
        self, images: Sequence[ResolvedImage], stores: Sequence[FeatureStore]
    ) -> list[list[int]]:
        """Decode each image's caption.

        A test image gets its stored caption, because rounding depends on the batch and could
        break a tie differently.
        """
        token_ids_by_image = {}
        pending_ids_by_store = defaultdict(list)
        for image, store in zip(images, stores, strict=True):
            if image.image_id in self._stored_token_ids:
                token_ids_by_image[image.image_id] = self._stored_token_ids[image.image_id].tolist()
            else:
                pending_ids_by_store[store].append(image.image_id)
        for store, image_ids in pending_ids_by_store.items():
            captions = caption_images(self._model, store, image_ids, self._decoding, self._runtime)
            token_ids_by_image.update(zip(image_ids, captions.tokens, strict=True))
        return [token_ids_by_image[image.image_id] for image in images]

    @cached_property
    def _stored_token_ids(self) -> dict[str, np.ndarray]:
        captions = read_parquet(self._reader.get_verified_path(paths.CAPTIONS))
        return dict(zip(captions.image_id, captions.tokens, strict=True))

    @cached_property
    def _latent_statistics(self) -> LatentStatistics:
        name = paths.LATENTS_BY_DIMENSION
        if name not in self._reader.records_by_output:  # Only the `train` target has run.
            return UNMEASURED_STATISTICS
        self._reader.get_current_record(name)  # Rejects the statistics of an earlier captioner.
        path = self._reader.get_verified_path(name)
        return load_latent_statistics(path, self._model.regions, self._model.device)
