# Downloads, which run on the login node and serve all studies. No other rule uses the network.

from xicpipe.workflow.stages.scores import list_downloaded_jars


rule fetch_data:
    output:
        output_directory=directory(
            f"{DOWNLOADS}/{{name,flickr8k|flickrstyle|flickr30k|coco2017|personality}}"
        ),
    shell:
        RUN_JOB


# The images are not declared as outputs, or Snakemake would delete those of an interrupted run.
rule fetch_photos:
    input:
        ancient(f"{DOWNLOADS}/personality"),
    output:
        missing_list_path=f"{DOWNLOADS}/yfcc_images/gone-{{choice,[0-9a-f]+}}.txt",
    shell:
        RUN_JOB


rule fetch_model:
    output:
        model_directory=directory(f"{DOWNLOADS}/models/{{owner}}/{{name}}"),
    shell:
        RUN_JOB


rule fetch_detector:
    output:
        output_path=f"{DOWNLOADS}/detectors/{{name}}",
    shell:
        RUN_JOB


rule fetch_java:
    input:
        environment_path=ancient(f"{workflow.basedir}/envs/java.yaml"),
    output:
        marker_path=str(JAVA_MARKER),
    shell:
        RUN_JOB


rule fetch_corenlp:
    output:
        jar_paths=list_downloaded_jars(layout),
    shell:
        RUN_JOB
