"""The steps that train or reuse the captioner, and run it without perturbation."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from xicpipe.provenance.record import get_record_path
from xicpipe.provenance.syntax import parse_custom_modules
from xicpipe.storage import paths
from xicpipe.workflow.external_inputs import require_file, require_source_study
from xicpipe.workflow.layout import StudyLayout
from xicpipe.workflow.stages.data import estimate_image_counts
from xicpipe.workflow.step import TORCH_MEMORY_MB, ResourceEstimate, Step, select_fields

SECONDS_PER_CAPTION = 0.005  # Ada-LSTM with hidden size 512 and beam 3
TRAINING_CAPTIONS_PER_IMAGE = 10  # One epoch on an image costs as much as decoding this many.


def iter_steps(layout: StudyLayout) -> Iterator[Step]:
    """Yield the stage's steps."""
    settings = layout.settings
    image_counts = estimate_image_counts(layout)
    if settings.model.from_:
        yield _create_reuse_step(layout, settings.model.from_)
    else:
        yield _create_training_step(layout)
    for name, script, split in [
        ("caption", "caption_images", "test"),
        ("measure_latents", "measure_latents", "train"),
    ]:
        yield Step(
            name,
            script,
            {"decoding": settings.decoding},
            imports=layout.list_model_modules(),
            resources=estimate_decoding(layout, image_counts[split]),
        )


def estimate_decoding(layout: StudyLayout, caption_count: float) -> ResourceEstimate:
    """Return the cost of decoding `caption_count` captions with the study's captioner."""
    settings = layout.settings
    relative_size = _estimate_relative_size(layout)
    seconds = caption_count * SECONDS_PER_CAPTION * relative_size * settings.decoding.beam / 3
    memory_mb = TORCH_MEMORY_MB + relative_size**0.5 * 2 * (settings.batch_size or 256)
    return ResourceEstimate(seconds, memory_mb, can_use_gpu=True)


def _create_training_step(layout: StudyLayout) -> Step:
    settings = layout.settings
    step_settings: dict[str, Any] = {"model": select_fields(settings.model, exclude={"from_"})}
    if layout.model_spec.requires_training:
        # Field by field, a default of 0 stays 0 and not 0.0, as in stored checkpoints' job hashes.
        step_settings["training"] = select_fields(settings.training)
        step_settings["decoding"] = settings.decoding
        step_settings["tokeniser"] = settings.tokeniser
    image_passes = estimate_image_counts(layout)["train"] * settings.training.epochs
    decoding_cost = estimate_decoding(layout, TRAINING_CAPTIONS_PER_IMAGE * image_passes)
    return Step(
        "train_captioner",
        "train_model",
        step_settings,
        imports=layout.list_model_modules(),
        resources=decoding_cost._replace(
            seconds=decoding_cost.seconds / settings.threads**0.5,
            memory_mb=decoding_cost.memory_mb + 500 * _estimate_relative_size(layout),
        ),
        threads=settings.threads,
        get_external_inputs=lambda: _get_custom_model_files(layout),
    )


def _create_reuse_step(layout: StudyLayout, source_study: Path) -> Step:
    def get_source_files() -> dict[str, Path]:
        files = {
            "source_weights_path": source_study / paths.CAPTIONER,
            "source_record_path": get_record_path(source_study, "train_captioner", {}),
            "source_dataset_path": source_study / paths.DATASET,
        }
        require_source_study("model", source_study, layout, list(files.values()))
        _get_custom_model_files(layout)  # Validate the custom module.
        return files

    model = layout.settings.model
    model_class = {"class": model.class_, "folder": model.folder} if model.name == "own" else {}
    return Step(
        "borrow_model",
        "reuse_model",
        {"kind": model_class, "inputs": source_study},
        get_external_inputs=get_source_files,
    )


def _get_custom_model_files(layout: StudyLayout) -> dict[str, list[Path]]:
    model = layout.settings.model
    if model.name != "own":
        return {}
    parse_custom_modules(model.folder, model.module_name)
    file_paths = [
        path if path.is_dir() else require_file(f"model.files.{key}", path)
        for key, path in model.files.items()
    ]
    if model.checkpoint:
        file_paths.append(require_file("model.checkpoint", model.checkpoint))
    return {"model_file_paths": file_paths}


def _estimate_relative_size(layout: StudyLayout) -> float:
    """Return the cost relative to hidden size 512. A custom model counts as the paper's 1,024."""
    return max(0.2, (getattr(layout.settings.model, "hidden", 1024) / 512) ** 2)
