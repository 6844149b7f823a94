# The stylish captioners, their inputs, and their error trees.


def list_dense_captions(*splits):
    """Return the imported dense captions, or else those composed for the shards of `splits`."""
    if settings.style.densecap:
        return [to_study_path(paths.IMPORTED_DENSE_CAPTIONS)]
    return list_shards(paths.COMPOSED_DENSE_CAPTIONS, *splits)


rule extract_grid:
    input:
        GENERATED_IMAGES,
        **{} if settings.style.grid.encoder else {"weights_path": to_study_path(paths.DETECTOR)},
    output:
        shard_path=to_study_path(paths.GRID_SHARD),
    shell:
        RUN_JOB


rule compose_dense:
    input:
        GENERATED_IMAGES,
        shard_path=to_study_path(paths.SHARD),
    output:
        dense_captions_path=to_study_path(paths.COMPOSED_DENSE_CAPTIONS),
    shell:
        RUN_JOB


rule import_dense:
    input:
        dataset_path=to_study_path(paths.DATASET),
    output:
        dense_captions_path=to_study_path(paths.IMPORTED_DENSE_CAPTIONS),
    shell:
        RUN_JOB


for name in settings.style.models:

    rule:
        name:
            f"train_stylish_{name}"
        input:
            dataset_path=to_study_path(paths.DATASET),
            feature_paths=list_shards(paths.GRID_SHARD, "train", "val"),
            dense_caption_paths=list_dense_captions("train", "val"),
        output:
            weights_path=to_study_path(paths.STYLISH_CAPTIONER, name=name),
            history_path=to_study_path(paths.STYLISH_HISTORY, name=name),
        shell:
            RUN_JOB

    rule:
        name:
            f"caption_styles_{name}"
        input:
            dataset_path=to_study_path(paths.DATASET),
            grid_paths=list_shards(paths.GRID_SHARD, "test"),
            dense_caption_paths=list_dense_captions("test"),
            weights_path=to_study_path(paths.STYLISH_CAPTIONER, name=name),
        output:
            captions_path=to_study_path(paths.STYLISH_CAPTIONS, name=name),
        shell:
            RUN_JOB

    rule:
        name:
            f"collect_cases_{name}"
        input:
            JAVA,
            dataset_path=to_study_path(paths.DATASET),
            grid_paths=list_shards(paths.GRID_SHARD, "val", "test"),
            dense_caption_paths=list_dense_captions("val", "test"),
            weights_path=to_study_path(paths.STYLISH_CAPTIONER, name=name),
        output:
            cases_path=to_study_path(paths.ERROR_CASES, name=name),
        shell:
            RUN_JOB


rule score_styles:
    input:
        JAVA,
        **SPICE_INPUTS,
        dataset_path=to_study_path(paths.DATASET),
        caption_paths=expand(to_study_path(paths.STYLISH_CAPTIONS), name=settings.style.models),
    output:
        table_paths=list_table_outputs("score_styles"),
        scores_path=to_study_path(paths.STYLE_SCORES),
    shell:
        RUN_JOB


rule diagnose:
    input:
        GENERATED_IMAGES,
        cases_path=to_study_path(paths.ERROR_CASES),
    output:
        diagnosed_path=to_study_path(paths.DIAGNOSED_CASES),
        page_path=to_study_path(paths.ERROR_TREE_PAGE),
    shell:
        RUN_JOB


if layout.diagnosed_models:

    rule error_tree_tables:
        input:
            diagnosed_paths=expand(
                to_study_path(paths.DIAGNOSED_CASES), name=layout.diagnosed_models
            ),
        output:
            table_paths=list_table_outputs("error_tree_tables"),
        shell:
            RUN_JOB
