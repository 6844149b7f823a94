"""`xicpipe audit` and `xicpipe freeze`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import typer

from xicpipe.commands.terminal import print_json, print_text
from xicpipe.errors import InputError
from xicpipe.provenance.fingerprint import is_custom_file
from xicpipe.provenance.manifest import acquire_run_lock, freeze_study, require_study
from xicpipe.provenance.record import Record, format_job_name
from xicpipe.report.labels import format_count
from xicpipe.storage import paths
from xicpipe.study.audit import Audit, Problem

MAX_PROBLEM_LINES = 50
SHORT_HASH_LENGTH = 12


def run_audit(path: Path, config_paths: Sequence[Path], as_json: bool) -> None:
    """Print the provenance of `path` and its problems. Exit with code 1 if the audit fails."""
    audit = Audit(path, config_paths)
    if as_json:
        print_json(_serialize_audit(audit))
    else:
        lines = [*_format_tree(audit), "", *_format_problems(audit.problems)]
        print_text("\n".join([*lines, *_format_summary(audit)]))
    raise typer.Exit(0 if audit.passed else 1)


def run_freeze(study_directory: Path) -> None:
    """Freeze the study, unless its audit finds a problem other than changed code."""
    require_study(study_directory)
    if not (study_directory / paths.FREEZE_MANIFEST).exists():
        lock = acquire_run_lock(study_directory)
        try:
            _audit_before_freezing(study_directory)
            freeze_study(study_directory)
        finally:
            lock.release()
    print_text(f"{study_directory} is frozen.")


def _audit_before_freezing(study_directory: Path) -> None:
    """Print the differences in code, and raise `InputError` for any other problem."""
    problems = Audit(study_directory).problems
    blocking_problems = [problem for problem in problems if problem.category != "code"]
    if blocking_problems:
        heading = f"{study_directory} does not pass its audit:"
        raise InputError("\n".join([heading, *_format_problems(blocking_problems)]))
    for line in _format_problems(problems):
        print_text(line)


def _format_tree(audit: Audit) -> Iterator[str]:
    """Yield the provenance graph as a tree, in which each job is expanded only once."""
    expanded_records: set[str | None] = set()
    statuses_by_file: dict[str, set[str]] = defaultdict(set)
    for problem in audit.problems:
        statuses_by_file[problem.file].add(problem.status)

    def format_subtree(name: str, prefix: str, indent: str) -> Iterator[str]:
        node = audit.nodes[name]
        statuses = "".join(f" [{status}]" for status in sorted(statuses_by_file[name]))
        label = f"{prefix}{name}{statuses}"
        record = node.record
        if record is None:
            yield f"{label}  {node.sha256[:SHORT_HASH_LENGTH]}"
            return
        job_name = format_job_name(record.step, record.wildcards)
        if node.record_name in expanded_records:
            yield f"{label}  ← {job_name}, as above"
            return
        expanded_records.add(node.record_name)
        yield f"{label}  ← {job_name}, record {record.hash}, commit {_format_commit(record.commit)}"

        leaves = _format_leaves(record)
        for index, leaf in enumerate(leaves, 1):
            is_last = index == len(leaves) and not node.inputs
            yield f"{indent}{'└' if is_last else '├'} {leaf}"
        for index, input_name in enumerate(node.inputs, 1):
            if index == len(node.inputs):
                yield from format_subtree(input_name, f"{indent}└ ", f"{indent}  ")
            else:
                yield from format_subtree(input_name, f"{indent}├ ", f"{indent}│ ")

    for root in audit.roots:
        yield from format_subtree(root, "", "")


def _format_commit(commit: str | None) -> str:
    """Abbreviate the commit's hash, and keep its `-dirty` suffix."""
    if not commit:
        return "unknown"
    digest, separator, suffix = commit.partition("-")
    return f"{digest[:10]}{separator}{suffix}"


def _format_leaves(record: Record) -> list[str]:
    """Describe the custom modules and the data files that the job read."""
    leaves = [
        f"custom module {name}  {digest[:SHORT_HASH_LENGTH]}"
        for name, digest in record.code.items()
        if is_custom_file(name)
    ]
    if record.sources:
        leaves.append(f"{format_count(len(record.sources), 'file')} of the data directory")
    return leaves


def _format_problems(problems: Sequence[Problem]) -> list[str]:
    """Return one line per file, then one line per cause of staleness, which affects many files."""
    groups: dict[tuple[str, str], list[Problem]] = defaultdict(list)
    for problem in sorted(problems, key=lambda problem: problem.status == "stale"):
        group_name = problem.cause if problem.status == "stale" else problem.file
        groups[problem.status, group_name].append(problem)
    lines = []
    for first, *others in groups.values():
        files = f"{first.file} and {len(others)} more" if others else first.file
        lines.append(f"{first.status}: {files}: {first.cause}")
    if len(lines) > MAX_PROBLEM_LINES:
        omitted_count = len(lines) - MAX_PROBLEM_LINES
        return [*lines[:MAX_PROBLEM_LINES], f"and {omitted_count:,} more, which --json lists"]
    return lines


def _format_summary(audit: Audit) -> Iterator[str]:
    for notice in sorted(audit.notices):
        yield f"Note: {notice}."
    config_files = " and ".join(map(str, audit.reader.config_paths))
    yield f"Settings were compared with {config_files or 'those of the last run'}."
    if freeze_manifest := audit.reader.freeze_manifest:
        yield f"The study was frozen on {freeze_manifest.at:%Y-%m-%d}."
    yield "The audit passed." if audit.passed else "The audit failed."


def _serialize_audit(audit: Audit) -> dict[str, Any]:
    return {
        "holds": audit.passed,
        "study": str(audit.reader.directory),
        "frozen": audit.reader.freeze_manifest is not None,
        "configfiles": list(map(str, audit.reader.config_paths)),
        "problems": [
            {"status": problem.status, "file": problem.file, "cause": problem.cause}
            for problem in audit.problems
        ],
        "notices": sorted(audit.notices),
        "roots": audit.roots,
        "files": {
            name: {"sha256": node.sha256, "record": node.record_name, "inputs": node.inputs}
            for name, node in audit.nodes.items()
        },
        "records": {
            node.record_name: node.record.model_dump(mode="json")
            for node in audit.nodes.values()
            if node.record
        },
    }
