"""Model inputs for any image: read from the study's files, or computed as the study did."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from xicpipe.errors import InputError
from xicpipe.features.extraction import Detector, extract_features
from xicpipe.features.loader import load_recorded_detector
from xicpipe.features.store import FeatureStore
from xicpipe.models.stylish.examples import read_dense_captions
from xicpipe.provenance.record import Record
from xicpipe.runtime import Runtime
from xicpipe.storage import paths
from xicpipe.study.images import ImageResolver, ResolvedImage
from xicpipe.study.reader import StudyReader
from xicpipe.style.dense_captions.compose import compose_dense_captions


class FeatureSource:
    """Region or grid features: from the shards, or from the detector that wrote the shards."""

    def __init__(self, reader: StudyReader, shard_pattern: str, runtime: Runtime) -> None:
        """Serve the shards of `shard_pattern`, which is `paths.SHARD` or `paths.GRID_SHARD`."""
        self._reader = reader
        self._shard_pattern = shard_pattern
        self._runtime = runtime
        self._image_ids_by_shard: dict[str, set[str]] = {}

    def open_stores(self, images: Sequence[ResolvedImage]) -> list[FeatureStore]:
        """Return, for each image, a store that contains its id. Images of one shard share one.

        Stores are not cached between calls, because h5py would then fail to open the same file
        for the user.
        """
        new_paths = {
            image.image_id: image.path for image in images if image.path and image.split is None
        }
        store_by_id: dict[str, FeatureStore] = {}
        if new_paths:
            store_by_id = dict.fromkeys(new_paths, self._extract_features(new_paths))
        store_by_shard: dict[str, FeatureStore] = {}
        for image in images:
            if image.split is not None:
                name = self._find_shard(image.split, image)
                if name not in store_by_shard:
                    store_by_shard[name] = FeatureStore([self._reader.get_verified_path(name)])
                store_by_id[image.image_id] = store_by_shard[name]
        return [store_by_id[image.image_id] for image in images]

    def _list_shards(self, split: str) -> list[str]:
        return self._reader.list_outputs(paths.to_glob(self._shard_pattern, split=split))

    def _find_shard(self, split: str, image: ResolvedImage) -> str:
        for name in self._list_shards(split):
            if name not in self._image_ids_by_shard:
                store = FeatureStore([self._reader.directory / name])
                self._image_ids_by_shard[name] = set(store.image_ids)
            if image.image_id in self._image_ids_by_shard[name]:
                return name
        raise InputError(f"No {split} shard contains {image.name}. Run the `features` target.")

    def _extract_features(self, image_paths: Mapping[str, Path]) -> FeatureStore:
        # The store's open file handle outlives the directory.
        with TemporaryDirectory(ignore_cleanup_errors=True) as directory:
            shard_path = Path(directory, "features.h5")
            extract_features(self._detector, image_paths, "", shard_path)
            return FeatureStore([shard_path])

    @cached_property
    def _detector(self) -> Detector:
        """Load the detector from the record of the newest test shard."""
        reader = self._reader
        default_name = self._shard_pattern.format(split="test", shard="000")
        record = reader.get_current_record(next(iter(self._list_shards("test")), default_name))
        if record.step == "borrow_features":
            reader, record = reader.find_source_shard(record)
        if record.step not in ("extract", "extract_grid"):
            raise InputError(
                "This study's features were imported, so it has no detector for new images. "
                "Pass one of the study's images."
            )
        input_paths = [reader.find_input(record, name) for name in record.inputs]
        return load_recorded_detector(record.settings, input_paths, self._runtime)


class DenseCaptionSource:
    """Dense captions of the type, imported or composed, that a captioning job read."""

    def __init__(
        self,
        reader: StudyReader,
        captioning_record: Record,
        images: ImageResolver,
        region_features: FeatureSource,
    ) -> None:
        self._reader = reader
        self._images = images
        self._region_features = region_features
        self._is_imported = paths.IMPORTED_DENSE_CAPTIONS in captioning_record.inputs

    def load_captions(self, image: ResolvedImage) -> Sequence[str]:
        """Return the stored dense captions or, for a new image, compose them from its regions."""
        if image.split is not None:
            return self._stored_captions[image.image_id]
        if self._is_imported:
            raise InputError(
                f"This study's dense captions were imported from DenseCap, and {image.name} has "
                "none. Pass one of the study's images, or omit `style` and `model`."
            )
        (store,) = self._region_features.open_stores([image])
        pixels = self._images.load_pixels(image)
        assert pixels is not None  # A new image always has a file.
        return compose_dense_captions(store, image.image_id, pixels)

    @cached_property
    def _stored_captions(self) -> dict[str, list[str]]:
        pattern = (
            paths.IMPORTED_DENSE_CAPTIONS if self._is_imported else paths.COMPOSED_DENSE_CAPTIONS
        )
        names = self._reader.list_outputs(paths.to_glob(pattern))
        # The newest file is read last, so that it takes precedence.
        file_paths = [self._reader.get_verified_path(name) for name in reversed(names)]
        return read_dense_captions(file_paths)
