"""The steps of the stylish captioners and their error trees."""

from collections.abc import Iterator
from pathlib import Path

from xicpipe.models.registry import get_model_spec
from xicpipe.workflow.external_inputs import get_optional_file, resolve_model_directory
from xicpipe.workflow.layout import StudyLayout
from xicpipe.workflow.stages.captioner import TRAINING_CAPTIONS_PER_IMAGE
from xicpipe.workflow.stages.data import count_test_images, estimate_image_counts
from xicpipe.workflow.stages.features import create_shard_step
from xicpipe.workflow.stages.scores import create_scoring_step
from xicpipe.workflow.step import (
    JAVA_MEMORY_MB,
    TORCH_MEMORY_MB,
    ResourceEstimate,
    Step,
    select_fields,
)

# Captions decoded for each test image.
CAPTIONS_PER_IMAGE = 3
ERROR_CASE_CAPTIONS_PER_IMAGE = 30


def iter_steps(layout: StudyLayout) -> Iterator[Step]:
    """Yield the stage's steps."""
    style = layout.settings.style
    error_trees = style.error_trees
    test_count = count_test_images(layout)
    dense_source = "densecap" if style.densecap else "composed"
    table_settings = {"dense_source": dense_source, "intervals": layout.settings.intervals}
    yield from _iter_input_steps(layout)
    for name in style.models:
        yield from _iter_model_steps(layout, name)
    yield create_scoring_step(
        layout,
        "score_styles",
        {**table_settings, "inputs": {"models": style.models}},
        ResourceEstimate(test_count / 10, JAVA_MEMORY_MB),
        caption_count=CAPTIONS_PER_IMAGE * test_count * len(style.models),
        result_version=2,
    )
    yield Step(
        "diagnose",
        "diagnose_cases",
        {
            "dense_source": dense_source,
            "seed": error_trees.seed,
            "examples": error_trees.examples,
            "inputs": {"tree": error_trees.tree},
        },
        image_splits=["test"],
        resources=ResourceEstimate(test_count / 20, TORCH_MEMORY_MB),
        get_external_inputs=lambda: get_optional_file(
            "tree", "style.error_trees.tree", error_trees.tree
        ),
    )
    yield Step(
        "error_tree_tables",
        "build_error_tree_tables",
        {**table_settings, "models": layout.diagnosed_models},
        result_version=2,
    )


def find_omitted_results(layout: StudyLayout) -> dict[str, str]:
    """Return what the error trees lack in a language other than English, with the reason."""
    settings = layout.settings
    if settings.tokeniser == "ptb" or not layout.diagnosed_models:
        return {}
    reason = f"They are English, and the tokeniser is `{settings.tokeniser}`, so every word counts."
    if not settings.style.densecap:
        reason += (
            " Composed dense captions are English too, so the tree will find few shared words. "
            "`style.densecap` can give dense captions in your language."
        )
    return {"the error trees' stop words": reason}


def _iter_input_steps(layout: StudyLayout) -> Iterator[Step]:
    style = layout.settings.style
    grid = style.grid
    yield create_shard_step(
        layout,
        "extract_grid",
        "extract_grid",
        {"grid": grid, "backend": grid.backend},
        ResourceEstimate(0.125, TORCH_MEMORY_MB, can_use_gpu=True),
        imports=[grid.backend],
        get_external_inputs=lambda: _get_optional_model(layout, "weights_path", grid.encoder),
    )
    yield create_shard_step(
        layout, "compose_dense", "compose_dense_captions", {}, ResourceEstimate(0.02)
    )
    yield Step(
        "import_dense",
        "import_dense_captions",
        {"inputs": {"densecap": style.densecap}},
        get_external_inputs=lambda: get_optional_file(
            "densecap_path", "style.densecap", style.densecap
        ),
    )


def _iter_model_steps(layout: StudyLayout, name: str) -> Iterator[Step]:
    settings = layout.settings
    spec = get_model_spec(name)
    config = getattr(settings.style, spec.family)
    pretrained_name = settings.style.two_mt.model.weights if name == "2mt" else None
    image_counts = estimate_image_counts(layout)
    caption_seconds = _estimate_caption_seconds(layout, name)

    def estimate_inference(captions_per_image: int) -> ResourceEstimate:
        seconds = image_counts["test"] * captions_per_image * caption_seconds
        return ResourceEstimate(seconds, 2 * TORCH_MEMORY_MB, can_use_gpu=True)

    epoch_seconds = image_counts["train"] * TRAINING_CAPTIONS_PER_IMAGE * caption_seconds
    yield Step(
        f"train_stylish_{name}",
        "train_model",
        {"name": name, **select_fields(config), "tokeniser": settings.tokeniser},
        imports=spec.list_modules(),
        resources=ResourceEstimate(
            seconds=epoch_seconds * config.training.epochs / settings.threads**0.5,
            memory_mb=10_000 if pretrained_name else 6000,
            can_use_gpu=True,
        ),
        threads=settings.threads,
        get_external_inputs=lambda: _get_optional_model(layout, "pretrained_path", pretrained_name),
    )
    yield Step(
        f"caption_styles_{name}",
        "caption_styles",
        {"name": name, "decoding": config.decoding},
        imports=spec.list_modules(),
        resources=estimate_inference(CAPTIONS_PER_IMAGE),
    )
    yield Step(
        f"collect_cases_{name}",
        "collect_cases",
        {
            "planted": settings.style.error_trees.planted,
            "seed": settings.style.error_trees.seed,
            "tokeniser": settings.tokeniser,
            "decoding": config.decoding,
        },
        imports=spec.list_modules(),
        resources=estimate_inference(ERROR_CASE_CAPTIONS_PER_IMAGE),
    )


def _get_optional_model(layout: StudyLayout, parameter: str, name: str | None) -> dict[str, Path]:
    return {parameter: resolve_model_directory(layout, name)} if name else {}


def _estimate_caption_seconds(layout: StudyLayout, name: str) -> float:
    style = layout.settings.style
    if name == "2mt":
        return 0.02 * style.two_mt.model.layers * max(0.05, (style.two_mt.model.hidden / 768) ** 2)
    return 0.006 * max(0.3, (style.three_m.model.hidden / 256) ** 2)
