"""The steps of the perturbation sweep."""

from collections.abc import Iterator

from xicpipe.workflow.layout import SEEDS_PER_JOB, StudyLayout
from xicpipe.workflow.stages.captioner import estimate_decoding
from xicpipe.workflow.stages.data import count_test_images
from xicpipe.workflow.stages.scores import create_scoring_step
from xicpipe.workflow.step import (
    JAVA_MEMORY_MB,
    TABLE_MEMORY_MB,
    ResourceEstimate,
    Step,
    StepSettings,
    Wildcards,
)


def iter_steps(layout: StudyLayout) -> Iterator[Step]:
    """Yield the stage's steps."""
    settings = layout.settings
    influence = settings.influence
    seed_blocks = layout.seed_blocks
    image_count = count_test_images(layout, influence.images)
    sigma_count = sum(map(len, influence.get_sigmas("VF").values()))
    captions_per_component = image_count * SEEDS_PER_JOB * sigma_count  # in one seed block
    captions_per_block = captions_per_component * len(influence.components)

    def get_sweep_settings(wildcards: Wildcards) -> StepSettings:
        return {
            "sigmas": influence.get_sigmas(wildcards["component"]),
            "seeds": seed_blocks.get(wildcards["block"]),
            "images": influence.images,
            "decoding": settings.decoding,
            "precision": influence.precision,
        }

    test_shard_count = len(layout.list_shards("test"))
    yield Step(
        "sweep",
        "run_sweep",
        get_sweep_settings,
        imports=layout.list_model_modules(),
        resources=estimate_decoding(layout, captions_per_component / test_shard_count),
    )
    yield create_scoring_step(
        layout,
        "score_sweep",
        {"inputs": {"components": influence.components}},
        ResourceEstimate(captions_per_block / 500, JAVA_MEMORY_MB + captions_per_block / 500),
        caption_count=captions_per_block / 2,  # About half are duplicates.
    )
    table_memory_mb = TABLE_MEMORY_MB + captions_per_component * len(seed_blocks) / 500
    yield Step(
        "influence_tables",
        "build_influence_tables",
        {
            "components": influence.components,
            "intervals": settings.intervals,
            "inputs": {"first_seed": influence.first_seed, "seeds": influence.seeds},
        },
        resources=ResourceEstimate(image_count / 10, table_memory_mb),
        result_version=2,
    )
