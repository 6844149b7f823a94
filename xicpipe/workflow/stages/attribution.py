"""The steps that explain the captions and evaluate the explanations."""

from collections.abc import Iterator
from typing import Any

from xicpipe.provenance.syntax import parse_custom_modules
from xicpipe.table_specs import list_tables
from xicpipe.workflow.layout import NO_LABELS_REASON, StudyLayout
from xicpipe.workflow.stages.captioner import estimate_decoding
from xicpipe.workflow.stages.data import count_test_images
from xicpipe.workflow.step import (
    TABLE_MEMORY_MB,
    TORCH_MEMORY_MB,
    ResourceEstimate,
    Step,
    StepSettings,
    Wildcards,
)

NOT_ENGLISH_REASON = (
    "It judges the words that name a detector's class, and those names are English."
)
LABEL_DEPENDENT_RESULTS = ("correlation", "object_ablation", "pointing")
# The cost of one image, in decoded captions.
EXPLANATION_COST = {"decoded": 1000, "forced": 300}  # by `attribution.masks.target`
ABLATION_COST = 100


def iter_steps(layout: StudyLayout) -> Iterator[Step]:
    """Yield the stage's steps."""
    yield from _iter_explanation_steps(layout)
    yield from _iter_evaluation_steps(layout)


def find_omitted_results(layout: StudyLayout) -> dict[str, str]:
    """Return the methods, tables and metrics that this study cannot have, each with the reason."""
    return layout.unsupported_methods | _find_omitted_evaluations(layout)


def _find_omitted_evaluations(layout: StudyLayout) -> dict[str, str]:
    if not layout.has_object_words:
        return {spec.name: NOT_ENGLISH_REASON for spec in list_tables(rule="attribution_tables")}
    if not layout.settings.features.detector.has_labels:
        return dict.fromkeys(LABEL_DEPENDENT_RESULTS, NO_LABELS_REASON)
    return {}


def _iter_explanation_steps(layout: StudyLayout) -> Iterator[Step]:
    attribution = layout.settings.attribution
    evaluation = layout.settings.evaluation
    yield _create_method_step(layout, "attribute", "attribute_words", attribution.images)
    yield _create_method_step(
        layout,
        "reseed",
        "attribute_words",
        attribution.images,
        option_overrides={"seed": attribution.seed + 1},
    )
    yield _create_method_step(
        layout,
        "reinitialise",
        "attribute_with_random_weights",
        min(attribution.images or evaluation.control_images, evaluation.control_images),
        extra_settings={"reinitialise": evaluation.seed},
    )
    yield Step(
        "lrp_dimensions",
        "compute_lrp_dimensions",
        {"example": attribution.example, "lrp": attribution.lrp},
        imports=layout.list_model_modules("lrp"),
        resources=ResourceEstimate(0, TORCH_MEMORY_MB),
    )


def _create_method_step(
    layout: StudyLayout,
    name: str,
    script: str,
    max_images: int | None,
    option_overrides: StepSettings | None = None,
    extra_settings: StepSettings | None = None,
) -> Step:
    """Return a step with one job per attribution method and test shard."""
    attribution = layout.settings.attribution

    def get_job_settings(wildcards: Wildcards) -> StepSettings:
        options = attribution.get_method_options(wildcards["method"])
        return {
            "options": {**options, **(option_overrides or {})},
            "images": max_images,
            "decoding": layout.settings.decoding,
            **(extra_settings or {}),
        }

    def list_job_imports(wildcards: Wildcards) -> list[str]:
        method = wildcards["method"]
        return [layout.get_method_module(method), *layout.list_model_modules(method)]

    def validate_custom_methods() -> dict[str, Any]:
        for method, config in attribution.own.items():
            parse_custom_modules(config.folder, method)
        return {}

    images_per_job = count_test_images(layout, max_images) / len(layout.list_shards("test"))
    caption_count = images_per_job * EXPLANATION_COST[attribution.masks.target]
    return Step(
        name,
        script,
        get_job_settings,
        imports=list_job_imports,
        resources=estimate_decoding(layout, caption_count),
        get_external_inputs=validate_custom_methods,
    )


def _iter_evaluation_steps(layout: StudyLayout) -> Iterator[Step]:
    settings = layout.settings
    evaluation = settings.evaluation
    image_count = count_test_images(layout, settings.attribution.images)
    images_per_job = image_count / len(layout.list_shards("test"))
    explanation_count = image_count * len(layout.methods)
    yield Step("object_words", "find_object_words", {"images": settings.attribution.images})
    yield Step(
        "ablate",
        "ablate_regions",
        {"ablation": evaluation.ablation, "seed": evaluation.seed, "decoding": settings.decoding},
        imports=layout.list_model_modules(),
        resources=estimate_decoding(layout, ABLATION_COST * images_per_job),
    )
    yield Step(
        "judge",
        "evaluate_rankings",
        {"methods": layout.methods, "seed": evaluation.seed},
        resources=ResourceEstimate(
            explanation_count / 100, TORCH_MEMORY_MB + explanation_count / 30
        ),
    )
    table_settings = {"intervals": settings.intervals, "inputs": {"methods": layout.methods}}
    yield Step(
        "attribution_tables",
        "build_attribution_tables",
        {**table_settings, "without": sorted(_find_omitted_evaluations(layout))},
        resources=ResourceEstimate(
            explanation_count / 100, TABLE_MEMORY_MB + explanation_count / 10
        ),
        result_version=2,
    )
    yield Step("cost_table", "build_cost_table", table_settings, result_version=2)
