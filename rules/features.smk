# Region features, in one HDF5 file per shard: extracted, imported, or copied from another study.

TRAINS_DETECTOR = settings.features.detector.name == "torchvision"
# Without images, no record of image files says which images a job read, so the table does.
IMAGE_LIST_INPUTS = {} if layout.has_images else {"dataset_path": to_study_path(paths.DATASET)}


if TRAINS_DETECTOR:

    rule train_detector:
        input:
            scenes_directory=str(layout.data_directory),
        output:
            weights_path=to_study_path(paths.DETECTOR),
        shell:
            RUN_JOB


if settings.features.from_:

    rule borrow_features:
        input:
            GENERATED_IMAGES,
            **IMAGE_LIST_INPUTS,
        output:
            shard_paths=list_shards(paths.SHARD, *SPLITS),
        shell:
            RUN_JOB

elif settings.features.detector.name == "imported":

    # One job, so that a large file is not read once for each shard.
    rule import_features:
        input:
            GENERATED_IMAGES,
            **IMAGE_LIST_INPUTS,
        output:
            shard_paths=list_shards(paths.SHARD, *SPLITS),
        shell:
            RUN_JOB

else:

    rule extract:
        input:
            GENERATED_IMAGES,
            **{"weights_path": to_study_path(paths.DETECTOR)} if TRAINS_DETECTOR else {},
        output:
            shard_path=to_study_path(paths.SHARD),
        shell:
            RUN_JOB
