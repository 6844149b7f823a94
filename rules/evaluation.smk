# The evaluation of the explanations of object words.

ANNOTATION_INPUTS = (
    {"scenes_directory": str(layout.data_directory)} if settings.data.name == "scenes" else {}
)


rule object_words:
    input:
        dataset_path=to_study_path(paths.DATASET),
        shard_paths=list_shards(paths.SHARD, "test"),
        captions_path=to_study_path(paths.CAPTIONS),
    output:
        object_words_path=to_study_path(paths.OBJECT_WORDS),
        coverage_path=to_study_path(paths.IMAGE_COVERAGE),
    shell:
        RUN_JOB


rule ablate:
    input:
        **TEST_SHARD_INPUTS,
        object_words_path=to_study_path(paths.OBJECT_WORDS),
        relevance_path=to_study_path(paths.RELEVANCE),
    output:
        observations_path=to_study_path(paths.ABLATIONS),
    shell:
        RUN_JOB


rule judge:
    input:
        **ANNOTATION_INPUTS,
        shard_paths=list_shards(paths.SHARD, "test"),
        object_words_path=to_study_path(paths.OBJECT_WORDS),
        relevance_paths=list_shards(paths.RELEVANCE, "test", method=layout.methods),
        details_paths=list_shards(paths.DETAILS, "test", method=layout.methods),
        random_weights_paths=list_shards(
            paths.REINITIALIZED_RELEVANCE, "test", method=layout.methods
        ),
        reseeded_paths=list_shards(
            paths.RESEEDED_RELEVANCE, "test", method={"lime_5"} & set(layout.methods)
        ),
    output:
        observations_path=to_study_path(paths.RANKING_SCORES),
    shell:
        RUN_JOB


if layout.has_object_words:

    rule attribution_tables:
        input:
            **ANNOTATION_INPUTS,
            observations_paths=[
                to_study_path(paths.RANKING_SCORES),
                *list_shards(paths.ABLATIONS, "test", method=layout.methods),
            ],
            object_words_path=to_study_path(paths.OBJECT_WORDS),
            coverage_path=to_study_path(paths.IMAGE_COVERAGE),
        output:
            table_paths=list_table_outputs("attribution_tables"),
        shell:
            RUN_JOB


rule cost_table:
    input:
        timings_paths=list_shards(paths.TIMINGS, "test", method=layout.methods),
    output:
        table_path=to_study_path(paths.get_table_path("cost")),
    shell:
        RUN_JOB
