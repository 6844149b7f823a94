"""The steps that extract, import or reuse a study's region features."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from xicpipe.errors import InputError
from xicpipe.features.model_zoo import (
    ATTRIBUTES_URL,
    CLASSES_URL,
    VISUAL_GENOME,
    WEIGHTS_URLS,
    get_file_name,
)
from xicpipe.features.settings import (
    Detectron2Config,
    FasterRCNNConfig,
    FeaturesConfig,
    ImportedConfig,
    TorchvisionCocoConfig,
)
from xicpipe.provenance.manifest import StudyManifest
from xicpipe.provenance.record import get_record_path
from xicpipe.storage import paths
from xicpipe.workflow.external_inputs import (
    require_directory,
    require_file,
    require_source_study,
    resolve_model_directory,
)
from xicpipe.workflow.layout import StudyLayout
from xicpipe.workflow.resources import GPU_SPEEDUP
from xicpipe.workflow.stages.data import estimate_image_counts
from xicpipe.workflow.step import (
    TABLE_MEMORY_MB,
    TORCH_MEMORY_MB,
    ResourceEstimate,
    Step,
    StepSettings,
    Wildcards,
)

# On one core at the default sizes. detectron2's C4 models run res5 once for every proposal.
CPU_SECONDS_PER_IMAGE = {"torchvision": 0.01, "detr": 0.5, "torchvision_coco": 10, "detectron2": 60}
GPU_SECONDS_PER_IMAGE = 0.5
FASTER_RCNN_MEMORY_MB = 1500


def iter_steps(layout: StudyLayout) -> Iterator[Step]:
    """Yield the stage's steps."""
    features = layout.settings.features
    detector = features.detector
    source_study = features.from_
    image_counts = estimate_image_counts(layout)
    total_count = sum(image_counts.values())
    train_count = image_counts["train"]
    yield Step("fetch_model", "fetch_model")
    yield Step("fetch_detector", "fetch_detector")
    if detector.name == "torchvision":
        yield Step(
            "train_detector",
            "train_detector",
            {"steps": detector.steps, "seed": detector.seed},
            image_splits=["train"],
            resources=ResourceEstimate(120, TORCH_MEMORY_MB + train_count / 10, can_use_gpu=True),
            threads=layout.settings.threads,
        )
    if source_study:
        yield Step(
            "borrow_features",
            "reuse_features",
            {"shards": features.shards, "inputs": source_study},
            image_splits=layout.list_image_splits(),
            resources=ResourceEstimate(total_count / 100, TABLE_MEMORY_MB + train_count / 100),
            get_external_inputs=lambda: _get_source_shards(layout, source_study),
        )
    elif detector.name == "imported":
        yield Step(
            "import_features",
            "import_features",
            {"detector": detector, "shards": features.shards},
            image_splits=layout.list_image_splits(),
            resources=ResourceEstimate(total_count / 20, TORCH_MEMORY_MB + train_count / 100),
            get_external_inputs=lambda: _get_imported_files(layout, detector),
        )
    else:
        yield create_shard_step(
            layout,
            "extract",
            "extract_features",
            {"detector": detector},
            _estimate_extraction(layout),
            imports=[detector.backend],
            get_external_inputs=lambda: _get_detector_files(layout),
            conda_package="detectron2" if detector.name == "detectron2" else None,
        )


def find_omitted_results(layout: StudyLayout) -> dict[str, str]:
    """Return the results that need the missing images or boxes, each with the reason."""
    reasons = {}
    if {"influence", "attribution"} & set(layout.stages) and not layout.has_images:
        reasons["images in the explorer"] = "`data.folder` is not set, so the study has no images."
    if "attribution" in layout.stages and not layout.has_boxes:
        reasons["heatmaps"] = (
            "They need bounding boxes, and these features have none, so regions are shown as "
            "tiles. `features.detector.boxes` can name a directory of boxes."
        )
    if "style" in layout.settings.stages and layout.style_restriction:
        reasons["the style stage"] = layout.style_restriction
    return reasons


def create_shard_step(
    layout: StudyLayout,
    name: str,
    script: str,
    settings: StepSettings,
    per_image: ResourceEstimate,
    **step_options: Any,
) -> Step:
    """Return a step with one job per shard. `per_image` holds the seconds for one image."""

    def get_job_settings(wildcards: Wildcards) -> StepSettings:
        return {**settings, "shards": len(layout.list_shards(wildcards["split"]))}

    def estimate_job(wildcards: Wildcards) -> ResourceEstimate:
        split = wildcards["split"]
        image_count = estimate_image_counts(layout)[split] / len(layout.list_shards(split))
        return per_image._replace(seconds=image_count * per_image.seconds)

    return Step(
        name,
        script,
        get_job_settings,
        image_splits=["{split}"],
        resources=estimate_job,
        **step_options,
    )


def _estimate_extraction(layout: StudyLayout) -> ResourceEstimate:
    detector = layout.settings.features.detector
    seconds = CPU_SECONDS_PER_IMAGE[detector.name]
    if layout.settings.device == "cuda":  # Detectors gain far more than `GPU_SPEEDUP`.
        seconds = min(seconds, GPU_SECONDS_PER_IMAGE * GPU_SPEEDUP)
    extra_memory_mb = FASTER_RCNN_MEMORY_MB if isinstance(detector, FasterRCNNConfig) else 0
    return ResourceEstimate(seconds, TORCH_MEMORY_MB + extra_memory_mb, can_use_gpu=True)


def _get_detector_files(layout: StudyLayout) -> dict[str, Path]:
    """Return the detector's files. Their order is stored in each shard's `made_with`."""
    detector = layout.settings.features.detector
    if detector.name == "detr":
        return {
            "weights_path": resolve_model_directory(layout, detector.weights),
            "encoder_path": resolve_model_directory(layout, detector.encoder),
        }
    if not isinstance(detector, Detectron2Config | TorchvisionCocoConfig):
        return {}
    weights_url = WEIGHTS_URLS[detector.model]
    files = {"weights_path": _resolve_detector_file(layout, "weights", weights_url)}
    if detector.name == "detectron2" and detector.model == VISUAL_GENOME:
        files |= _get_label_files(layout)
    return files


def _get_label_files(layout: StudyLayout) -> dict[str, Path]:
    return {
        "classes_path": _resolve_detector_file(layout, "classes", CLASSES_URL),
        "attributes_path": _resolve_detector_file(layout, "attributes", ATTRIBUTES_URL),
    }


def _resolve_detector_file(layout: StudyLayout, key: str, url: str) -> Path:
    """Return the file that `features.detector.<key>` names, or else the download of `url`."""
    if local_path := getattr(layout.settings.features.detector, key):
        return require_file(f"features.detector.{key}", local_path)
    return layout.downloads_directory / "detectors" / get_file_name(url)


def _get_imported_files(layout: StudyLayout, detector: ImportedConfig) -> dict[str, Any]:
    require_path = require_directory if detector.layout == "npz" else require_file
    return {
        "feature_paths": [require_path("features.detector.files", path) for path in detector.files],
        "box_paths": [
            require_path("features.detector.boxes", path) for path in layout.box_directories
        ],
        **(_get_label_files(layout) if detector.has_labels else {}),
    }


def _get_source_shards(layout: StudyLayout, source_study: Path) -> dict[str, list[Path]]:
    manifest_path = source_study / paths.MANIFEST
    require_source_study("features", source_study, layout, [manifest_path])
    source_settings = StudyManifest.load_file(manifest_path).settings
    source_features = FeaturesConfig.model_validate(source_settings["features"])
    # List the shards from the settings, because files of an earlier shard count may remain.
    jobs = [
        {"split": split, "shard": f"{index:03}"}
        for split, shard_count in source_features.shards
        for index in range(shard_count)
    ]
    shard_paths = [source_study / paths.SHARD.format_map(job) for job in jobs]
    if source_features.detector.name == "imported":
        record_paths = [get_record_path(source_study, "import_features", {})]
    else:
        record_paths = [get_record_path(source_study, "extract", job) for job in jobs]
    require_source_study("features", source_study, layout, [*shard_paths, *record_paths])
    has_labels = source_features.detector.has_labels
    if has_labels != layout.settings.features.detector.has_labels:
        raise InputError(
            f"The regions of {source_study} have {'' if has_labels else 'no '}labels, unlike those "
            "of this study's `features.detector`. Copy that setting from the source study."
        )
    return {"source_shard_paths": shard_paths, "source_record_paths": record_paths}
