# Exported tables, figures and the report's pages. `report(...)` lists a file in `snakemake --report`.

from xicpipe.table_specs import get_table_spec, list_figures

STAGES = targets.list_study_stages(layout)
TABLE_NAMES = [name for stage in STAGES for name in targets.list_table_names(layout, stage=stage)]
FIGURE_NAMES = [name for stage in STAGES for name in targets.list_figure_names(layout, stage)]
TREE_PAGES = targets.list_error_tree_pages(layout) if "style" in STAGES else []
HAS_EXPLORER = "explorer" in plan.steps


report: "captions/workflow.rst"


rule export:
    input:
        table_path=to_study_path(paths.TABLE, suffix="parquet"),
    output:
        csv_path=report(
            to_study_path(paths.TABLE, suffix="csv"),
            caption="captions/table.rst",
            category=lambda wildcards: str(get_table_spec(wildcards.name).section),
            labels=lambda wildcards: {
                "Result": get_table_spec(wildcards.name).title,
                "Kind": "table",
            },
        ),
        tex_path=to_study_path(paths.TABLE, suffix="tex"),
    params:
        title=lambda wildcards: get_table_spec(wildcards.name).title,
        caption=lambda wildcards: get_table_spec(wildcards.name).caption,
        count_unit=lambda wildcards: get_table_spec(wildcards.name).count_unit,
    shell:
        RUN_JOB


for figure in list_figures():

    rule:
        name:
            f"draw_{figure.name}"
        input:
            source_path=to_study_path(figure.source_path),
        output:
            png_path=report(
                to_study_path(paths.get_figure_path(figure.name, "png")),
                caption="captions/figure.rst",
                category=str(figure.section),
                labels={"Result": figure.title, "Kind": "figure"},
            ),
            pdf_path=to_study_path(paths.get_figure_path(figure.name, "pdf")),
        params:
            title=figure.title,
            caption=figure.caption,
        shell:
            RUN_JOB


def get_explorer_results():
    """Return the explorer's inputs from the stages that the study runs."""
    inputs = {}
    if "influence" in STAGES:
        inputs["sweep_caption_paths"] = list_shards(
            paths.SWEEP_CAPTIONS, "test", component=settings.influence.components, block="000"
        )
    if "attribution" in STAGES:
        inputs["relevance_paths"] = list_shards(paths.RELEVANCE, "test", method=layout.methods)
        inputs["details_paths"] = list_shards(paths.DETAILS, "test", method=layout.methods)
        if layout.has_object_words:
            inputs["object_words_path"] = to_study_path(paths.OBJECT_WORDS)
    return inputs


if HAS_EXPLORER:

    rule explorer:
        input:
            GENERATED_IMAGES,
            **get_explorer_results(),
            dataset_path=to_study_path(paths.DATASET),
            feature_paths=list_shards(paths.SHARD, "test"),
            weights_path=to_study_path(paths.CAPTIONER),
            captions_path=to_study_path(paths.CAPTIONS),
            latent_statistics_path=to_study_path(paths.LATENTS_BY_DIMENSION),
        output:
            page_path=to_study_path(paths.EXPLORER_PAGE),
        shell:
            RUN_JOB


# The unnamed inputs make it run after all that it links to, so no record changes while it reads.
rule write_report:
    input:
        [to_study_path(paths.get_table_path(name, "csv")) for name in TABLE_NAMES],
        [to_study_path(paths.get_table_path(name, "tex")) for name in TABLE_NAMES],
        [to_study_path(paths.get_figure_path(name, "pdf")) for name in FIGURE_NAMES],
        table_paths=[to_study_path(paths.get_table_path(name)) for name in TABLE_NAMES],
        figure_paths=[to_study_path(paths.get_figure_path(name)) for name in FIGURE_NAMES],
        dataset_path=to_study_path(paths.DATASET),
        leaks_path=to_study_path(paths.SPLIT_LEAKS),
        caption_paths=[to_study_path(paths.CAPTIONS)] if "train" in STAGES else [],
        stylish_caption_paths=expand(
            to_study_path(paths.STYLISH_CAPTIONS),
            name=settings.style.models if "style" in STAGES else [],
        ),
        tree_page_paths=list(map(to_study_path, TREE_PAGES)),
        explorer_paths=[to_study_path(paths.EXPLORER_PAGE)] if HAS_EXPLORER else [],
    output:
        index_page_path=report(
            to_study_path(paths.INDEX_PAGE),
            caption="captions/findings.rst",
            category="Findings",
            labels={"Result": "The report", "Kind": "page"},
        ),
        provenance_page_path=to_study_path(paths.PROVENANCE_PAGE),
    shell:
        RUN_JOB
