"""The steps that provide the scorer's programs, and score the unperturbed captions."""

from collections.abc import Iterator
from pathlib import Path

from xicpipe.metrics.corenlp import JAR_NAMES, require_corenlp_jars
from xicpipe.metrics.java import find_java
from xicpipe.metrics.settings import find_unsupported_metrics
from xicpipe.workflow.layout import StudyLayout
from xicpipe.workflow.stages.data import count_test_images
from xicpipe.workflow.step import JAVA_MEMORY_MB, ResourceEstimate, Step, StepSettings

SPICE_MEMORY_MB = 9000  # its JVM's heap
SPICE_SECONDS_PER_CAPTION = 0.05  # an unmeasured estimate of the parser's time
REFERENCES_PER_IMAGE = 5


def iter_steps(layout: StudyLayout) -> Iterator[Step]:
    """Yield the stage's steps."""
    test_count = count_test_images(layout)
    yield Step("fetch_java", "fetch_java")
    yield Step("fetch_corenlp", "fetch_corenlp")
    if uses_spice(layout):
        base_cost = ResourceEstimate(0, JAVA_MEMORY_MB)
        yield Step(
            "parse_references",
            "parse_references",
            resources=_add_spice_cost(layout, base_cost, REFERENCES_PER_IMAGE * test_count),
            threads=layout.settings.threads,
            get_external_inputs=lambda: _get_corenlp_jars(layout),
        )
    yield create_scoring_step(
        layout,
        "score_captions",
        {"intervals": layout.settings.intervals},
        ResourceEstimate(test_count / 200, JAVA_MEMORY_MB),
        caption_count=test_count,
        result_version=2,
    )


def find_omitted_results(layout: StudyLayout) -> dict[str, str]:
    """Return the metrics that the study's language rules out, each with the reason."""
    return find_unsupported_metrics(layout.settings.tokeniser, layout.settings.scores.spice)


def create_scoring_step(
    layout: StudyLayout,
    name: str,
    settings: StepSettings,
    base_cost: ResourceEstimate,
    caption_count: float,
    result_version: int = 1,
) -> Step:
    """Return a step that scores `caption_count` distinct captions. `base_cost` excludes SPICE."""
    input_selection = {**settings.get("inputs", {}), "spice": uses_spice(layout)}
    return Step(
        name,
        name,
        {**settings, "tokeniser": layout.settings.tokeniser, "inputs": input_selection},
        resources=_add_spice_cost(layout, base_cost, caption_count),
        threads=layout.settings.threads if uses_spice(layout) else 1,
        get_external_inputs=lambda: _get_corenlp_jars(layout),
        result_version=result_version,
    )


def uses_spice(layout: StudyLayout) -> bool:
    """Return whether SPICE is requested and applicable: it parses only English."""
    return layout.settings.scores.spice and layout.settings.tokeniser == "ptb"


def needs_java_download(layout: StudyLayout) -> bool:
    """Return whether scoring needs Java, and the PATH has no suitable one."""
    return layout.settings.tokeniser == "ptb" and not find_java(uses_spice(layout))


def list_downloaded_jars(layout: StudyLayout) -> list[Path]:
    """Return the outputs of `fetch_corenlp`."""
    return [layout.downloads_directory / "corenlp" / name for name in JAR_NAMES]


def _get_corenlp_jars(layout: StudyLayout) -> dict[str, list[Path]]:
    if not uses_spice(layout):
        return {}
    directory = layout.settings.scores.corenlp
    return {
        "corenlp": require_corenlp_jars(directory) if directory else list_downloaded_jars(layout)
    }


def _add_spice_cost(
    layout: StudyLayout, base_cost: ResourceEstimate, caption_count: float
) -> ResourceEstimate:
    if not uses_spice(layout):
        return base_cost
    parse_seconds = caption_count * SPICE_SECONDS_PER_CAPTION / layout.settings.threads**0.5
    return ResourceEstimate(
        base_cost.seconds + parse_seconds, base_cost.memory_mb + SPICE_MEMORY_MB
    )
