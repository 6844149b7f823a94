"""Verify a study's provenance: follow the records back to the images and weights, and rehash."""

import os
from collections.abc import Sequence
from contextlib import chdir
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from xicpipe.errors import InputError
from xicpipe.provenance.hashing import hash_path
from xicpipe.provenance.manifest import find_study
from xicpipe.provenance.record import Record, get_record_path, load_records
from xicpipe.storage import paths
from xicpipe.study.leaks import find_model_leaks, find_split_leaks
from xicpipe.study.reader import StudyReader
from xicpipe.workflow.stages.registry import create_steps
from xicpipe.workflow.staleness import Difference, StalenessChecker, find_differences

type Status = Literal["changed", "leaked", "missing", "stale", "unrecorded"]

# Prefixes of the files in a study that are not outputs of a job, and so have no record.
EXEMPT_PREFIXES = (
    *(
        f"{Path(pattern).parent}/"
        for pattern in (paths.LOG, paths.RECORD, paths.CHECKPOINT, paths.SUPERSEDED)
    ),
    paths.MANIFEST,
    paths.FREEZE_MANIFEST,
    paths.UPGRADE_STATE,
)

REUSE_STEPS = ("borrow_features", "borrow_model")


class Problem(NamedTuple):
    """One finding of an audit."""

    status: Status
    file: str
    cause: str
    # The `Difference.category` if code or settings differ from the record. None if a file does.
    category: str | None = None


@dataclass
class FileNode:
    """One file of the provenance graph."""

    sha256: str  # As recorded.
    record: Record | None = None  # None for a file that no job wrote, such as pretrained weights.
    record_name: str | None = None
    inputs: list[str] = field(default_factory=list)


class Audit:
    """The provenance graph of a study, or of one file or directory in it, and its problems.

    A file inside the study is named by its relative path, and any other by its absolute path.
    `nodes` is keyed by these names, and `roots` lists the outputs that are no other node's input.
    """

    def __init__(self, path: Path, config_paths: Sequence[Path] = ()) -> None:
        # `resolve` could follow a symbolic link out of the study.
        target_path = Path(os.path.normpath(path.absolute()))
        directory = find_study(target_path)
        if directory is None:
            raise InputError(f"{path} is not in a study directory, which has a {paths.MANIFEST}.")
        self.reader = StudyReader(directory, use_config_files=True, config_paths=config_paths)
        self.nodes: dict[str, FileNode] = {}
        # Rules that a later release computes differently. Their stored outputs are still intact.
        self.notices: set[str] = set()
        self._steps = create_steps(self.reader.layout)
        self._problems: dict[Problem, None] = {}  # An ordered set.
        self._open_source_study = cache(_open_source_study)
        self._hash_if_exists = cache(_hash_if_exists)

        relative_target = target_path.relative_to(directory)
        output_names = [
            name
            for name in self.reader.records_by_output
            if _is_nested(Path(name), relative_target)
        ]
        self._check_unrecorded_files(target_path)
        if not output_names and not self._problems:
            raise InputError(f"No record of the study {directory} names {path}.")
        for name in output_names:
            self._visit_output(self.reader, name)
        input_names = {name for node in self.nodes.values() for name in node.inputs}
        self.roots = [name for name in output_names if name not in input_names]
        self._check_frozen_records()
        if all(problem.category for problem in self._problems):  # The files are intact.
            self._check_leaks()
        if not self._problems and not self.reader.freeze_manifest:
            self._check_against_planner()

    @property
    def problems(self) -> list[Problem]:
        """Return the distinct problems, in order of discovery."""
        return list(self._problems)

    @property
    def passed(self) -> bool:
        """Return whether there is no problem. Code and settings may differ for a frozen study."""
        if self.reader.freeze_manifest:
            return all(problem.category is not None for problem in self._problems)
        return not self._problems

    def _visit_output(self, reader: StudyReader, name: str) -> None:
        """Check the output `name` of the study that `reader` opened, and everything upstream."""
        path = reader.resolve_name(name)
        if self._get_name(path) in self.nodes:
            return
        record = reader.get_record(name)
        record_path = get_record_path(reader.directory, record.step, record.wildcards)
        node = FileNode(record.outputs[name], record, self._get_name(record_path))
        self.nodes[self._get_name(path)] = node

        self._check_hash(path, node.sha256)
        for source in record.sources.values():
            self._check_hash(reader.data_directory / source.file, source.sha256)
        # A source study's files are reused by hash, so its code and settings do not matter.
        if reader is self.reader:
            step = self._steps.get(record.step)
            for difference in find_differences(record, step, reader.upgrade_state):
                self._add_difference(path, difference)
        for input_name, expected_hash in record.inputs.items():
            input_path = reader.resolve_name(input_name)
            node.inputs.append(self._get_name(input_path))
            self._visit_input(reader, input_path, expected_hash, path)

    def _visit_input(
        self, reader: StudyReader, path: Path, expected_hash: str, output_path: Path
    ) -> None:
        """Check one input of `output_path`. It may be another study's output, or no job's."""
        directory = find_study(path)
        if directory is not None:
            owner = reader if directory == reader.directory else self._open_source_study(directory)
            name = path.relative_to(directory).as_posix()
            if name in owner.records_by_output:
                self._visit_output(owner, name)
                if owner.get_record(name).outputs[name] != expected_hash:
                    cause = f"its input {self._get_name(path)} was recomputed"
                    self._add_problem("stale", output_path, cause)
                return
        self.nodes.setdefault(self._get_name(path), FileNode(expected_hash))
        self._check_hash(path, expected_hash)
        if directory == reader.directory:
            self._check_unrecorded_files(path)

    def _check_hash(self, path: Path, expected_hash: str) -> None:
        actual_hash = self._hash_if_exists(path)
        if actual_hash is None:
            self._add_problem("missing", path, "a record names it, but it does not exist")
        elif actual_hash != expected_hash:
            self._add_problem("changed", path, "its hash differs from the recorded one")

    def _check_unrecorded_files(self, root: Path) -> None:
        """Report each file at or below `root` that is not an output, or in an output directory."""
        output_paths = set(map(self.reader.resolve_name, self.reader.records_by_output))
        for path in filter(Path.is_file, [root, *root.rglob("*")]):
            name = self._get_name(path)
            is_hidden = any(part.startswith(".") for part in name.split("/"))
            is_exempt = is_hidden or name.startswith(EXEMPT_PREFIXES)
            if not is_exempt and output_paths.isdisjoint([path, *path.parents]):
                self._add_problem("unrecorded", path, "no record lists it as an output")

    def _check_against_planner(self) -> None:
        """Report each job that a run would repeat, although all that it read is intact.

        For example, a setting may now name another caption file than the one in the record.
        """
        reader = self.reader
        output_names = [name for name in self.nodes if name in reader.records_by_output]
        # Relative paths in the settings start from the working directory of the run.
        with chdir(reader.working_directory):
            try:
                records = load_records(reader.directory)
                checker = StalenessChecker(
                    reader.layout, self._steps, records, reader.upgrade_state
                )
                for name in output_names:
                    record = reader.get_record(name)
                    # A reused study is a setting, and `resolve_name` follows it if it has moved.
                    if record.step not in REUSE_STEPS:
                        for cause in checker.find_external_causes(record, self._steps[record.step]):
                            self._add_difference(reader.directory / name, cause)
            except InputError as error:
                cause_text = f"a run would stop: {error}"
                self._add_problem("stale", reader.directory / paths.MANIFEST, cause_text, "job")

    def _check_leaks(self) -> None:
        """Fail for test images that a reused captioner learned, and note leaks between splits."""
        reader = self.reader
        if paths.CAPTIONER in self.nodes:
            for message in find_model_leaks(reader):
                self._add_problem("leaked", reader.directory / paths.CAPTIONER, message)
        if paths.DATASET in self.nodes:
            self.notices.update(message.removesuffix(".") for message in find_split_leaks(reader))

    def _check_frozen_records(self) -> None:
        if freeze_manifest := self.reader.freeze_manifest:
            for name, expected_hash in freeze_manifest.records.items():
                self._check_hash(self.reader.directory / name, expected_hash)

    def _add_difference(self, path: Path, difference: Difference) -> None:
        if difference.category == "result_version":
            self.notices.add(difference.message)
        else:
            self._add_problem("stale", path, difference.message, difference.category)

    def _add_problem(
        self, status: Status, path: Path, cause: str, category: str | None = None
    ) -> None:
        self._problems[Problem(status, self._get_name(path), cause, category)] = None

    def _get_name(self, path: Path) -> str:
        if path.is_relative_to(self.reader.directory):
            return path.relative_to(self.reader.directory).as_posix()
        return path.as_posix()


def _open_source_study(directory: Path) -> StudyReader:
    return StudyReader(directory, use_config_files=True)


def _hash_if_exists(path: Path) -> str | None:
    return hash_path(path) if path.exists() else None


def _is_nested(first: Path, second: Path) -> bool:
    """Return whether either path equals or contains the other."""
    return first.is_relative_to(second) or second.is_relative_to(first)
