"""The steps that download or generate a data set, and list its images and captions."""

import hashlib
import json
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from xicpipe.data.captions.matching import walk_files
from xicpipe.data.dataset import SPLITS
from xicpipe.data.settings import DataConfig
from xicpipe.errors import InputError, suggest_name
from xicpipe.provenance.hashing import is_hidden
from xicpipe.provenance.record import Record, get_record_path
from xicpipe.workflow.external_inputs import get_optional_file, require_directory
from xicpipe.workflow.layout import StudyLayout
from xicpipe.workflow.step import TABLE_MEMORY_MB, ResourceEstimate, Step, StepSettings

SPLIT_SIZES = {  # images in train, val and test
    "flickr8k": (6000, 1000, 1000),
    "flickrstyle": (5500, 500, 1000),
    "flickr30k": (29_000, 1014, 1000),
    "coco2017": (110_000, 8287, 5000),
    "personality": (186_858, 5000, 10_000),
}
IMAGES_PER_SHARD = 1000  # the maximum that `xicpipe init` puts in one shard
VALIDATION_SECONDS_PER_IMAGE = 0.01  # from a network disk


def iter_steps(layout: StudyLayout) -> Iterator[Step]:
    """Yield the stage's steps."""
    data = layout.settings.data
    image_count = sum(estimate_image_counts(layout).values())
    memory_mb = TABLE_MEMORY_MB + image_count / 100
    yield Step("fetch_data", "fetch_dataset", {"checksums": data.checksums})
    yield Step(
        "fetch_photos",
        "fetch_images",
        {**_get_image_selection(data), "max_gone": data.max_gone},
        resources=ResourceEstimate(image_count / 50, memory_mb),
    )
    yield Step("draw_scenes", "draw_scenes", {"scenes": data.scenes})
    yield Step(
        "prepare",
        "prepare_dataset",
        {"name": data.name, **_get_image_selection(data), **_get_source_options(layout)},
        imports=[f"xicpipe.data.sources.{data.name}"],
        resources=ResourceEstimate(image_count * VALIDATION_SECONDS_PER_IMAGE, memory_mb),
        get_external_inputs=lambda: _get_dataset_inputs(layout),
    )
    source_study = layout.reused_model_study
    yield Step(
        "check_splits",
        "check_splits",
        {"source_study": source_study} if source_study else {},
        image_splits=layout.list_image_splits(),
        resources=ResourceEstimate(image_count * VALIDATION_SECONDS_PER_IMAGE, memory_mb),
    )


def estimate_image_counts(layout: StudyLayout) -> dict[str, int]:
    """Return the approximate number of images in each split, without reading the data."""
    data = layout.settings.data
    if data.name == "own":
        sizes = tuple(IMAGES_PER_SHARD * len(layout.list_shards(split)) for split in SPLITS)
    elif data.name == "scenes":
        sizes = tuple(getattr(data.scenes, split) for split in SPLITS)
    else:
        sizes = SPLIT_SIZES[data.name]
    return {
        split: min(size, getattr(data.limit, split) or size)
        for split, size in zip(SPLITS, sizes, strict=True)
    }


def count_test_images(layout: StudyLayout, max_images: int | None = None) -> int:
    """Return the approximate number of test images that a step limited to `max_images` uses."""
    test_count = estimate_image_counts(layout)["test"]
    return min(test_count, max_images or test_count)


def _get_image_selection(data: DataConfig) -> StepSettings:
    return {"limit": data.limit.model_dump(), "leave_out": sorted(data.leave_out)}


def _get_source_options(layout: StudyLayout) -> StepSettings:
    """Return the reader's options. Keys added after 0.1.0 are absent at their defaults."""
    data = layout.settings.data
    options: dict[str, Any] = data.model_dump(
        include={"image_column", "caption_column"}, exclude_none=True
    )
    if data.name == "own":
        options |= {"split": data.split, "factual": data.factual}
    if data.name == "personality" and data.folder:
        options["max_gone"] = data.max_gone
    if not data.has_images:
        options["has_images"] = False
    if data.captions and (layout.working_directory / data.captions).is_dir():
        options["captions_path"] = data.captions
    return options


def _get_caption_inputs(captions_path: Path | None) -> dict[str, Any]:
    """Return the caption file, or only the `.txt` files of a directory, which may hold results."""
    if captions_path is None or not captions_path.is_dir():
        return get_optional_file("captions_path", "data.captions", captions_path)
    file_names = [name for name in walk_files(captions_path) if name.lower().endswith(".txt")]
    return {"sidecar_paths": [captions_path / name for name in file_names if not is_hidden(name)]}


def _get_dataset_inputs(layout: StudyLayout) -> dict[str, Any]:
    data = layout.settings.data
    if data.folder:
        require_directory("data.folder", data.folder)
    if not data.has_images and layout.settings.features.detector.name != "imported":
        raise InputError(
            "`data.folder` is not set. Set it to the directory of the images, which only "
            "`features.detector.name: imported` does not need."
        )
    if layout.settings.stages == ("style",) and layout.style_restriction:
        raise InputError(f"`stages` has only `style`, which cannot run. {layout.style_restriction}")
    _validate_output_directories(layout)
    inputs = _get_caption_inputs(data.captions)
    source = import_module(f"xicpipe.data.sources.{data.name}")
    if data.name == "flickr30k" and not (layout.data_directory / source.SPLITS_FILE).exists():
        inputs["download_directory"] = layout.downloads_directory / data.name
    if data.name == "personality":
        if layout.settings.stages != ("style",):
            raise InputError("personality has no factual captions. Set `stages: [style]`.")
        if not data.folder:
            _require_accepted_terms(data, source.TERMS_URL)
            inputs["missing_list_path"] = _get_missing_list_path(layout, source.IMAGE_DIRECTORY)
    if "download_directory" in inputs or not data.folder:
        _validate_checksums(layout, [archive.name for archive in getattr(source, "ARCHIVES", ())])
    return inputs


def _validate_output_directories(layout: StudyLayout) -> None:
    data = layout.settings.data
    read_only_directory = data.folder.resolve() if data.folder else None
    # A user whose images are in the working directory expects the results there too.
    if data.name == "own" and Path.cwd().is_relative_to(layout.data_directory.resolve()):
        read_only_directory = None
    for directory in filter(None, dict(layout.settings.folders).values()):
        if read_only_directory and directory.resolve().is_relative_to(read_only_directory):
            raise InputError(f"{directory} is inside `data.folder`, which is never written to.")
        if {"{", "}"} & set(str(directory)):
            raise InputError(f"Snakemake cannot write to {directory}. Remove the braces.")


def _require_accepted_terms(data: DataConfig, terms_url: str) -> None:
    if not data.accept_yfcc_terms:
        raise InputError(
            f"The images of personality belong to YFCC100M. Read its terms at {terms_url}. "
            "If you accept them, set `data.accept_yfcc_terms: true`."
        )


def _get_missing_list_path(layout: StudyLayout, image_directory: str) -> Path:
    """Return the output of `fetch_photos`: one list per selection of the shared images."""
    selection = json.dumps(_get_image_selection(layout.settings.data))
    selection_hash = hashlib.sha256(selection.encode()).hexdigest()[:12]
    return layout.downloads_directory / image_directory / f"gone-{selection_hash}.txt"


def _validate_checksums(layout: StudyLayout, archive_names: list[str]) -> None:
    """Reject a shared download that another study fetched with different checksums."""
    data = layout.settings.data
    if unknown_names := sorted(data.checksums.keys() - archive_names):
        raise InputError(
            f"`data.checksums` names {unknown_names[0]}, which is not an archive of {data.name}."
            f"{suggest_name(unknown_names[0], archive_names)}"
        )
    directory = layout.downloads_directory / data.name
    record_path = get_record_path(layout.downloads_directory, "fetch_data", {"name": data.name})
    if not directory.is_dir() or not record_path.exists():
        return
    if Record.load_file(record_path).settings.get("checksums", {}) != data.checksums:
        raise InputError(
            f"{directory} was fetched with other `data.checksums`. "
            "Delete it, or give this study a different `folders.downloads`."
        )
