# Path functions and inputs that several rule files share. The patterns are in
# xicpipe/storage/paths.py.

from xicpipe.workflow.stages.scores import needs_java_download, uses_spice


wildcard_constraints:
    split="|".join(SPLITS),
    shard=r"\d{3}",
    block=r"\d{3}",
    component=r"\w+",
    method=r"\w+",
    owner=r"[\w.-]+",
    name=r"[\w.-]+",


def to_study_path(pattern, **wildcards):
    """Return `pattern` inside the study directory, with the given wildcards filled in."""
    return expand(f"{layout.study_directory}/{pattern}", **wildcards, allow_missing=True)[0]


def list_shards(pattern, *splits, **wildcards):
    """Return `pattern` for each shard of `splits`, and for each combination of `wildcards`."""
    return [
        path
        for split in splits
        for path in expand(
            to_study_path(pattern),
            **wildcards,
            split=split,
            shard=layout.list_shards(split),
            allow_missing=True,
        )
    ]


def list_table_outputs(rule_name):
    """Return the Parquet tables whose `TableSpec` names this rule."""
    table_names = targets.list_table_names(layout, rule=rule_name)
    return [to_study_path(paths.get_table_path(name)) for name in table_names]


def list_results(stage):
    """Return the tables, figures and pages of a stage."""
    return list(map(str, targets.list_stage_results(layout, stage)))


DOWNLOADS = layout.downloads_directory

# Unnamed inputs, which only order jobs. Each is empty if the study does not need it.
JAVA_MARKER = DOWNLOADS / "java.built"
JAVA = (
    [ancient(str(JAVA_MARKER))] if needs_java_download(layout) and not JAVA_MARKER.exists() else []
)
GENERATES_SCENES = settings.data.name == "scenes" and not settings.data.folder
GENERATED_IMAGES = [to_study_path(paths.SCENES)] if GENERATES_SCENES else []

# Named inputs.
SPICE_INPUTS = {"parse_cache_path": to_study_path(paths.SPICE_CACHE)} if uses_spice(layout) else {}
TEST_SHARD_INPUTS = {  # of every job that runs the captioner on one test shard
    "shard_path": to_study_path(paths.SHARD, split="test"),
    "weights_path": to_study_path(paths.CAPTIONER),
    "captions_path": to_study_path(paths.CAPTIONS),
    "latent_statistics_path": to_study_path(paths.LATENTS_BY_DIMENSION),
}
