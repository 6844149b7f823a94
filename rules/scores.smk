# The scores of the unperturbed test captions.

if SPICE_INPUTS:

    rule parse_references:
        input:
            JAVA,
            dataset_path=to_study_path(paths.DATASET),
        output:
            **SPICE_INPUTS,
        priority: 1  # If SPICE cannot run, fail before the long jobs.
        shell:
            RUN_JOB


rule score_captions:
    input:
        JAVA,
        **SPICE_INPUTS,
        dataset_path=to_study_path(paths.DATASET),
        captions_path=to_study_path(paths.CAPTIONS),
    output:
        scores_path=to_study_path(paths.CAPTION_SCORES),
        table_path=to_study_path(paths.get_table_path("caption_quality")),
    shell:
        RUN_JOB
