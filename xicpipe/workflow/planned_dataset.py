"""The study's data set as it will be once `prepare` is up to date, computed while planning."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from xicpipe.data.dataset import FACTUAL, SPLITS, Dataset, Example, load_dataset
from xicpipe.data.splits import get_shard_index
from xicpipe.data.validation import validate_dataset
from xicpipe.errors import InputError
from xicpipe.provenance.hashing import FileDigest, is_file_unchanged
from xicpipe.text.language import check_language
from xicpipe.workflow.layout import StudyLayout
from xicpipe.workflow.step import Step, Wildcards

type ImageFiles = dict[str, str]  # image id -> path relative to the data directory


class PlannedDataset:
    """Answers which images each job will read, from `dataset.parquet` or from the data's files.

    `is_prepared` says that the record of `prepare` is up to date. `image_digests` are those that
    the study's records contain.
    """

    def __init__(
        self,
        layout: StudyLayout,
        prepare_step: Step,
        is_prepared: bool,
        image_digests: Iterable[FileDigest],
    ) -> None:
        self._layout = layout
        self._settings = prepare_step.get_settings({})
        self._external_inputs = prepare_step.get_external_inputs()
        self._external_inputs.pop("sidecar_paths", None)  # The reader lists them itself.
        if "captions_path" in self._settings:
            self._external_inputs["captions_path"] = Path(self._settings.pop("captions_path"))
        self._is_prepared = is_prepared and layout.dataset_path.exists()
        required_paths = [layout.data_directory, *self._external_inputs.values()]
        self._is_fetched = all(map(Path.exists, required_paths))
        self._image_digests = set(image_digests) if self._is_fetched else set()
        self.changed_images = {
            digest
            for digest in self._image_digests
            if not is_file_unchanged(layout.data_directory, digest)
        }

    @property
    def is_available(self) -> bool:
        """Whether the images can be listed, from the stored table or from the annotation files."""
        annotation_directory = self._external_inputs.get("download_directory", Path())
        has_annotations = self._layout.data_directory.exists() and annotation_directory.exists()
        return self._is_prepared or has_annotations

    @property
    def differs_from_table(self) -> bool:
        """Whether changes to the images alter the table, as when they move to a subdirectory."""
        return (
            self._is_prepared
            and self._must_reload
            and self._dataset.examples != self._stored_dataset.examples
        )

    @cached_property
    def splits_by_image(self) -> dict[str, str]:
        """The split of each image id."""
        return {example.image_id: example.split for example in self._dataset.examples}

    def list_job_images(self, step: Step, wildcards: Wildcards) -> ImageFiles:
        """Return the images that one job of `step` will read."""
        if "shard" in wildcards:
            return self._images_by_shard[wildcards["split"], int(wildcards["shard"])]
        return {
            image_id: file_name
            for (split, _), image_files in self._images_by_shard.items()
            if split in step.image_splits
            for image_id, file_name in image_files.items()
        }

    def validate_data(self) -> None:
        """Raise for invalid data now, before Snakemake deletes the outputs of a failing job."""
        data = self._layout.settings.data
        if not self._is_fetched or not (self._image_digests or data.folder or data.captions):
            return
        dataset = self._dataset
        # `prepare` decodes new images. If planning fails anyway, report their errors too.
        if dataset.errors or dataset.unresolved_images:
            skipped_files = {digest.file for digest in self._image_digests}
        else:
            skipped_files = set(dataset.image_files.values())
        changed_files = {digest.file for digest in self.changed_images}
        validate_dataset(dataset, self._layout.data_directory, skipped_files - changed_files)
        if data.name == "own" or (data.folder and not self._is_prepared):
            for split in SPLITS:
                examples = [example for example in dataset.examples if example.split == split]
                _validate_split(split, examples, self._layout)

    @property
    def _must_reload(self) -> bool:
        # With `max_gone`, a missing image is in no record, and may have been restored since.
        return bool(self.changed_images) or (self._is_fetched and "max_gone" in self._settings)

    @cached_property
    def _dataset(self) -> Dataset:
        if self._is_prepared and not self._must_reload:
            return self._stored_dataset
        if self._is_prepared:
            # A study keeps a stored split that ignores pixels. `check_splits` reports its leaks.
            dataset = self._load_dataset(compare_pixels=False)
            if dataset.examples == self._stored_dataset.examples:
                return dataset
        # Decoding is slow, and the exact split matters only for jobs that have already run.
        return self._load_dataset(compare_pixels=bool(self._image_digests))

    def _load_dataset(self, compare_pixels: bool) -> Dataset:
        return load_dataset(
            data_directory=self._layout.data_directory,
            compare_pixels=compare_pixels,
            **self._settings,
            **self._external_inputs,
        )

    @cached_property
    def _stored_dataset(self) -> Dataset:
        from xicpipe.storage.parquet import read_parquet  # Cluster jobs plan without pandas.

        rows = read_parquet(self._layout.dataset_path).to_numpy().tolist()
        return Dataset(list(map(Example._make, rows)))

    @cached_property
    def _images_by_shard(self) -> dict[tuple[str, int], ImageFiles]:
        shard_counts = self._layout.settings.features.shards.model_dump()
        images_by_shard: dict[tuple[str, int], ImageFiles] = defaultdict(dict)
        for image_id, file_name in self._dataset.image_files.items():
            split = self.splits_by_image[image_id]
            shard_index = get_shard_index(image_id, shard_counts[split])
            images_by_shard[split, shard_index][image_id] = file_name
        return images_by_shard


def _validate_split(split: str, examples: list[Example], layout: StudyLayout) -> None:
    """Check the captions against `stages` and `tokeniser`, on which `prepare` must not depend."""
    settings = layout.settings
    check_language((example.caption for example in examples), settings.tokeniser)
    styles = {example.style for example in examples}
    if "style" in layout.stages and len(styles) < 2:
        raise InputError(f"The {split} captions have one style. Remove `style` from `stages`.")
    if settings.stages != ("style",) and FACTUAL not in styles:
        raise InputError(
            f"The {split} split has no {FACTUAL} captions, which Ada-LSTM needs. Name the style "
            f"that it should learn, as in `data.factual: {min(styles)}`, or set `stages: [style]`."
        )
