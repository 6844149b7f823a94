# The perturbation sweep: one job for each component, block of seeds and test shard.


rule sweep:
    input:
        **TEST_SHARD_INPUTS,
    output:
        perturbed_path=to_study_path(paths.SWEEP_CAPTIONS),
    shell:
        RUN_JOB


rule score_sweep:
    input:
        JAVA,
        **SPICE_INPUTS,
        dataset_path=to_study_path(paths.DATASET),
        captions_path=to_study_path(paths.CAPTIONS),
        perturbed_paths=list_shards(
            paths.SWEEP_CAPTIONS, "test", component=settings.influence.components
        ),
    output:
        scores_path=to_study_path(paths.SWEEP_SCORES),
    shell:
        RUN_JOB


rule influence_tables:
    input:
        scores_paths=expand(to_study_path(paths.SWEEP_SCORES), block=list(layout.seed_blocks)),
        perturbed_paths=list_shards(
            paths.SWEEP_CAPTIONS,
            "test",
            component=settings.influence.components,
            block=list(layout.seed_blocks),
        ),
        by_dimension_path=to_study_path(paths.LATENTS_BY_DIMENSION),
        by_image_path=to_study_path(paths.LATENTS_BY_IMAGE),
    output:
        table_paths=list_table_outputs("influence_tables"),
    shell:
        RUN_JOB
