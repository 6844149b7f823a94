"""The steps that export tables, draw figures and write the report's pages."""

from collections.abc import Iterator, Sequence
from typing import Any

from xicpipe.features.model_zoo import VISUAL_GENOME
from xicpipe.features.settings import FeaturesConfig
from xicpipe.report.settings import StudySummary
from xicpipe.table_specs import list_figures
from xicpipe.workflow.layout import StudyLayout
from xicpipe.workflow.stages.captioner import estimate_decoding
from xicpipe.workflow.step import ResourceEstimate, SettingWithDefault, Step

# These texts, and the reasons for omitted results, are settings of `write_report`. Editing one
# makes the report of every stored study stale.
DETECTOR_DESCRIPTIONS = {
    "detr": "DETR",
    "torchvision": "a Faster R-CNN trained on these pictures",
    "torchvision_coco": "torchvision's COCO Faster R-CNN",
    "detectron2": "a detectron2 Faster R-CNN",
    "imported": "imported features",
}
ABLATION_CAPTIONS_PER_METHOD = 150  # for one image of the explorer


def iter_steps(layout: StudyLayout, omitted_results: dict[str, str]) -> Iterator[Step]:
    """Yield the stage's steps. The report lists `omitted_results`, each with its reason."""
    settings = layout.settings
    yield Step("export", "export_table", result_version=2)
    for spec in list_figures():
        result_version = 2 if spec.table else 1
        yield Step(
            f"draw_{spec.name}", "draw_figure", {"figure": spec.name}, result_version=result_version
        )
    if stages := [stage for stage in ("influence", "attribution") if stage in settings.stages]:
        yield _create_explorer_step(layout, stages)
    summary = StudySummary(
        study=settings.study,
        data=settings.data.name,
        model=getattr(settings.model, "class_", settings.model.name),
        regions=_describe_regions(settings.features),
        ablation_sigma=settings.evaluation.ablation.sigma,
        omitted=omitted_results,
    )
    yield Step(
        "write_report",
        "write_report",
        # A record of 0.1.0 has no `tokeniser`. Its tables have one, and are compared instead.
        {
            "subject": summary,
            "tokeniser": SettingWithDefault(settings.tokeniser, settings.tokeniser),
        },
        resources=ResourceEstimate(60),
        result_version=2,
    )


def _create_explorer_step(layout: StudyLayout, stages: Sequence[str]) -> Step:
    """Return the step of the page that shows the results of `stages` image by image."""
    settings = layout.settings
    max_images = settings.report.photos
    stage_image_counts = [getattr(settings, stage).images or max_images for stage in stages]
    image_count = min(max_images, max(stage_image_counts))
    step_settings: dict[str, Any] = {"photos": image_count}
    caption_count = 0
    if "influence" in stages:
        step_settings["inputs"] = {"components": settings.influence.components}
    if "attribution" in stages:
        step_settings["methods"] = layout.methods
        step_settings["decoding"] = settings.decoding
        step_settings["ablation"] = settings.evaluation.ablation
        step_settings["seed"] = settings.evaluation.seed
        caption_count = image_count * ABLATION_CAPTIONS_PER_METHOD * len(layout.methods)
    return Step(
        "explorer",
        "write_explorer",
        step_settings,
        imports=layout.list_model_modules(),
        image_splits=["test"],
        resources=estimate_decoding(layout, caption_count),
    )


def _describe_regions(features: FeaturesConfig) -> str:
    if features.from_:
        return f"the study {features.from_.name}"
    if getattr(features.detector, "model", None) == VISUAL_GENOME:
        return "a Visual Genome Faster R-CNN"
    return DETECTOR_DESCRIPTIONS[features.detector.name]
