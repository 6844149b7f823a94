# The captioner, its test captions, and the statistics of its latents.

if settings.model.from_:

    rule borrow_model:
        input:
            dataset_path=to_study_path(paths.DATASET),
            feature_paths=list_shards(paths.SHARD, "test"),
        output:
            weights_path=to_study_path(paths.CAPTIONER),
        shell:
            RUN_JOB

else:

    rule train_captioner:
        input:
            dataset_path=to_study_path(paths.DATASET),
            feature_paths=list_shards(paths.SHARD, "train", "val"),
        output:
            weights_path=to_study_path(paths.CAPTIONER),
            history_path=to_study_path(paths.TRAINING_HISTORY),
        shell:
            RUN_JOB


rule caption:
    input:
        dataset_path=to_study_path(paths.DATASET),
        feature_paths=list_shards(paths.SHARD, "test"),
        weights_path=to_study_path(paths.CAPTIONER),
    output:
        captions_path=to_study_path(paths.CAPTIONS),
    shell:
        RUN_JOB


rule measure_latents:
    input:
        shard_paths=list_shards(paths.SHARD, "train"),
        weights_path=to_study_path(paths.CAPTIONER),
    output:
        by_dimension_path=to_study_path(paths.LATENTS_BY_DIMENSION),
        by_image_path=to_study_path(paths.LATENTS_BY_IMAGE),
    shell:
        RUN_JOB
