# Explanations and their controls: one job for each method and test shard.


rule attribute:
    input:
        **TEST_SHARD_INPUTS,
    output:
        relevance_path=to_study_path(paths.RELEVANCE),
        details_path=to_study_path(paths.DETAILS),
        timings_path=to_study_path(paths.TIMINGS),
    shell:
        RUN_JOB


# The same method with another seed, to measure its stability.
rule reseed:
    input:
        **TEST_SHARD_INPUTS,
    output:
        relevance_path=to_study_path(paths.RESEEDED_RELEVANCE),
    shell:
        RUN_JOB


# The same method on a captioner with random weights, as a sanity check.
rule reinitialise:
    input:
        **TEST_SHARD_INPUTS,
    output:
        relevance_path=to_study_path(paths.REINITIALIZED_RELEVANCE),
    shell:
        RUN_JOB


rule lrp_dimensions:
    input:
        shard_paths=list_shards(paths.SHARD, "test"),
        weights_path=to_study_path(paths.CAPTIONER),
        captions_path=to_study_path(paths.CAPTIONS),
        object_words_path=to_study_path(paths.OBJECT_WORDS),
    output:
        dimensions_path=to_study_path(paths.LRP_DIMENSIONS),
    shell:
        RUN_JOB
