# The data set. Downloads and users' files are inputs of the step, not of the rule.


rule draw_scenes:
    output:
        output_directory=directory(to_study_path(paths.SCENES)),
    shell:
        RUN_JOB


rule prepare:
    input:
        GENERATED_IMAGES,
    output:
        dataset_path=to_study_path(paths.DATASET),
    shell:
        RUN_JOB


def get_split_check_inputs():
    """Return the features of a study without images, and the files of a reused captioner."""
    inputs = {}
    if not layout.has_images:
        inputs["shard_paths"] = list_shards(paths.SHARD, *SPLITS)
    if layout.reused_model_study:
        inputs["weights_path"] = to_study_path(paths.CAPTIONER)
        inputs["test_shard_paths"] = list_shards(paths.SHARD, "test")
    return inputs


rule check_splits:
    input:
        GENERATED_IMAGES,
        **get_split_check_inputs(),
        dataset_path=to_study_path(paths.DATASET),
    output:
        leaks_path=to_study_path(paths.SPLIT_LEAKS),
    shell:
        RUN_JOB
