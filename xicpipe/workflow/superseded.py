"""Find the outputs and records that earlier settings left in a study.

Users read whole directories, such as `attributions/lrp/`, so a leftover file would add wrong rows.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

from xicpipe.provenance.record import Record, get_record_path
from xicpipe.table_specs import list_figures
from xicpipe.workflow import targets
from xicpipe.workflow.layout import StudyLayout
from xicpipe.workflow.step import Step, Wildcards


def find_superseded_files(
    layout: StudyLayout,
    steps: Mapping[str, Step],
    records: Sequence[Record],
    list_job_outputs: Callable[[str, Wildcards], Collection[Path]],
) -> list[Path]:
    """Return each recorded output that no current job has, and the records of removed jobs.

    A stage that `stages` omits keeps its files, because a target can still request them.
    """
    study_directory = layout.study_directory
    current_outputs: set[Path] = set()
    removed_records = []
    for record in records:
        is_current = record.step in steps and _is_job_selected(layout, record)
        outputs = list_job_outputs(record.step, record.wildcards) if is_current else ()
        current_outputs.update(outputs)
        if not outputs:
            removed_records.append(get_record_path(study_directory, record.step, record.wildcards))
    recorded_outputs = {study_directory / name for record in records for name in record.outputs}
    leftover_outputs = sorted(filter(Path.exists, recorded_outputs - current_outputs))
    # Records come last, so that an interrupted move is completed by the next run.
    return [*leftover_outputs, *removed_records]


def _is_job_selected(layout: StudyLayout, record: Record) -> bool:
    """Return whether the settings still give the record's rule a job with these wildcards."""
    for figure in list_figures():
        if record.step == f"draw_{figure.name}":
            return figure.name in targets.list_figure_names(layout, figure.stage)
    valid_values: dict[str, Collection[str]] = {
        "shard": layout.list_shards(record.wildcards.get("split", "test")),
        "method": layout.methods,
        "component": layout.settings.influence.components,
        "block": layout.seed_blocks,
        "name": (
            targets.list_table_names(layout) if record.step == "export" else layout.diagnosed_models
        ),
    }
    return all(
        value in valid_values[name]
        for name, value in record.wildcards.items()
        if name in valid_values
    )
