from snakemake.utils import min_version

min_version("9.27")

from xicpipe.data.dataset import SPLITS
from xicpipe.storage import paths
from xicpipe.storage.yaml_files import read_config_file
from xicpipe.workflow import targets
from xicpipe.workflow.execution import RunController
from xicpipe.workflow.plan import Plan, exit_on_input_error
from xicpipe.workflow.rule_binding import RUN_JOB, bind_rules

# Read it only without --configfile, or the built-in study's small sizes would leak into others.
DEFAULT_CONFIG = Path("config.yaml")
if not DEFAULT_CONFIG.exists():
    DEFAULT_CONFIG = Path(workflow.basedir, "config.yaml")

# Snakemake's own loader silently keeps the last of two equal keys.
if workflow.is_main_process:
    with exit_on_input_error():
        for config_path in workflow.config_settings.configfiles or [DEFAULT_CONFIG]:
            read_config_file(Path(config_path))

if not workflow.config_settings.configfiles:

    configfile: str(DEFAULT_CONFIG)


with exit_on_input_error():
    plan = Plan(config, workflow, rules)
controller = RunController(plan)
settings = plan.settings
layout = plan.layout

# A rule with `shell: RUN_JOB` gets its script, settings, log and resources from the `Step` of the
# same name in xicpipe/workflow/stages/. Its named inputs and outputs are the script's arguments.
bind_rules(plan, ancient)


onstart:
    with exit_on_input_error():
        controller.start_run()


onsuccess:
    controller.finish_run()


include: "rules/common.smk"
include: "rules/fetch.smk"
include: "rules/data.smk"
include: "rules/features.smk"
include: "rules/train.smk"
include: "rules/scores.smk"
include: "rules/influence.smk"
include: "rules/attribution.smk"
include: "rules/evaluation.smk"
include: "rules/style.smk"
include: "rules/report.smk"


rule all:
    default_target: True
    input:
        [list_results(stage) for stage in targets.list_study_stages(layout)],
        rules.write_report.output,


rule fetch:
    input:
        JAVA,
        plan.list_study_downloads(),


rule features:
    input:
        list_shards(paths.SHARD, *SPLITS),
        list_shards(paths.GRID_SHARD, *SPLITS) if "style" in layout.stages else [],


rule train:
    input:
        list_results("train"),


rule influence:
    input:
        list_results("influence"),


rule attribution:
    input:
        list_results("attribution"),


rule style:
    input:
        list_results("style"),


rule report:
    input:
        rules.write_report.output,
