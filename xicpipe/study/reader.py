"""Open a stored study, which may be frozen or moved. Nothing is written, and torch is not imported.

An output name, such as `features/test-000.h5`, is a path relative to the study directory.
"""

from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any

from xicpipe.errors import InputError, suggest_path
from xicpipe.provenance.hashing import compute_stat_signature, matches_digest
from xicpipe.provenance.manifest import FreezeManifest, StudyManifest, is_study, require_study
from xicpipe.provenance.record import (
    EXTERNAL_PREFIXES,
    Record,
    index_records_by_output,
    load_records,
    reject_outdated_output,
    resolve_recorded_name,
)
from xicpipe.provenance.upgrade import UpgradeState, load_upgrade_state
from xicpipe.settings import load_settings
from xicpipe.storage import paths
from xicpipe.storage.yaml_files import read_config_file
from xicpipe.workflow.layout import StudyLayout


class StudyReader:
    """A study's settings, records and files.

    `settings` are those of the last run. With `use_config_files`, they are read from
    `config_paths` or, if that is empty, from the last run's config files. The last run's settings
    still apply if those files are missing or name another study, or if the study is frozen.
    """

    def __init__(
        self, directory: Path, *, use_config_files: bool = False, config_paths: Sequence[Path] = ()
    ) -> None:
        if not directory.exists():
            raise InputError(f"The study {directory} does not exist.{suggest_path(directory)}")
        require_study(directory)
        self.directory = directory.absolute()
        self.manifest = StudyManifest.load_file(directory / paths.MANIFEST)
        self.records_by_output = index_records_by_output(load_records(self.directory))
        self._verified_signatures: dict[str, str] = {}  # By output name.

        relocated = _relocate_manifest(self.manifest, self.directory)
        can_reuse_directory = relocated.workdir.is_dir() and not config_paths
        self.working_directory = relocated.workdir if can_reuse_directory else Path.cwd()
        self.config_paths: list[Path] = []  # The files that `settings` was read from.
        config = self.manifest.settings
        if use_config_files:
            self.config_paths, config = self._select_config(relocated, config_paths)
        self.settings = load_settings(config)
        self.layout = StudyLayout(self.settings, self.directory, self.working_directory)

    @cached_property
    def freeze_manifest(self) -> FreezeManifest | None:
        """Return the content of `frozen.json`, or None if the study is not frozen."""
        path = self.directory / paths.FREEZE_MANIFEST
        return FreezeManifest.load_file(path) if path.exists() else None

    @cached_property
    def upgrade_state(self) -> UpgradeState:
        """Return the code fingerprints that the study accepted after an upgrade of xicpipe."""
        return load_upgrade_state(self.directory)

    @property
    def data_directory(self) -> Path:
        """Return the absolute path of the dataset's directory."""
        return self.working_directory / self.layout.data_directory

    @cached_property
    def search_directories(self) -> list[Path]:
        """Return the candidate bases of the settings' relative paths, in order of priority.

        They are the project that contains the study, the last run's working directory, and the
        current directory.
        """
        project_directory = self.manifest.find_project_directory(self.directory)
        candidates = [project_directory, self.manifest.workdir, Path.cwd()]
        return list(dict.fromkeys(path for path in candidates if path is not None))

    def list_outputs(self, pattern: str) -> list[str]:
        """Return the output names that match a glob pattern.

        The newest is first, because older ones may be left over from other settings.
        """
        names = [name for name in self.records_by_output if fnmatchcase(name, pattern)]
        return sorted(names, key=lambda name: self.records_by_output[name].started, reverse=True)

    def get_record(self, name: str) -> Record:
        """Return the record of the job that last wrote the output `name`."""
        if name not in self.records_by_output:
            raise InputError(f"{self.directory} has no {name} yet. Run the study to completion.")
        return self.records_by_output[name]

    def get_current_record(self, name: str) -> Record:
        """Return the output's record, or raise if a file upstream of it was replaced since."""
        reject_outdated_output(self.directory, name, self.records_by_output)
        return self.get_record(name)

    def get_verified_path(self, name: str) -> Path:
        """Return the output's path after checking its hash.

        A concurrent run may replace the file, so it is hashed again if its size or time changes.
        """
        digest = self.get_record(name).outputs[name]
        path = self.directory / name
        signature = compute_stat_signature(path)
        if self._verified_signatures.get(name) != signature and not matches_digest(path, digest):
            raise InputError(
                f"{path} is missing or does not match its recorded hash. "
                "If the study has run since you opened it, open it again. Otherwise audit it."
            )
        self._verified_signatures[name] = signature
        return path

    def resolve_name(self, name: str) -> Path:
        """Return the expected location of a record's input or output, without checking it."""
        if name.startswith(EXTERNAL_PREFIXES):
            for source in filter(None, [self.settings.features.from_, self.settings.model.from_]):
                is_in_source = Path(name).is_relative_to(source)
                if is_in_source and not (self.working_directory / source).exists():
                    # The source study may have been moved together with this one.
                    return self.directory.parent / source.name / Path(name).relative_to(source)
        return self._resolve_from(name, self.working_directory)

    def find_input(self, record: Record, name: str, base_directory: Path | None = None) -> Path:
        """Return a path whose hash equals that of the record's input `name`.

        A relative name is resolved from `base_directory`, or else from `search_directories`.
        """
        base_directories = [base_directory] if base_directory else self.search_directories
        resolved = (self._resolve_from(name, directory) for directory in base_directories)
        candidates = list(dict.fromkeys(resolved))
        for path in candidates:
            if matches_digest(path, record.inputs[name]):
                return path
        for path in candidates:
            if path.exists():
                raise InputError(f"{path} does not match its recorded hash. Restore it.")
        raise InputError(
            f"{candidates[0]} is an input of the study, and is missing. Restore it or, if the "
            "project has moved, run from its new directory."
        )

    def load_custom_code[T](self, load: Callable[[Path], T]) -> T:
        """Call `load` with each search directory until one succeeds, or raise the first error."""
        errors = []
        for directory in filter(Path.is_dir, self.search_directories):
            try:
                return load(directory)
            except InputError as error:
                errors.append(error)
        raise errors[0]

    def find_source_shard(self, reuse_record: Record) -> tuple["StudyReader", Record]:
        """Open the study in `features.from`, and find its record of a shard that was copied."""
        source_path = Path(reuse_record.settings["inputs"])
        candidates = [directory / source_path for directory in self.search_directories]
        candidates.append(self.directory.parent / source_path.name)
        for directory in filter(is_study, candidates):
            source = StudyReader(directory.resolve())
            for name in source.list_outputs(paths.to_glob(paths.SHARD)):
                record = source.get_record(name)
                if record.outputs[name] in reuse_record.inputs.values():
                    return source, record
        raise InputError(
            f"New images need the detector of {source_path} (`features.from`), which is missing "
            "or has different features. Restore that study next to this one."
        )

    def _resolve_from(self, name: str, base_directory: Path) -> Path:
        downloads_directory = self.layout.downloads_directory
        return resolve_recorded_name(name, self.directory, downloads_directory, base_directory)

    def _select_config(
        self, manifest: StudyManifest, config_paths: Sequence[Path]
    ) -> tuple[list[Path], dict[str, Any]]:
        """Return the current config files and their content, or no files and the last settings."""
        if config_paths:
            return list(config_paths), _merge_configs(*map(read_config_file, config_paths))
        last_paths = manifest.configfiles
        if last_paths and not self.freeze_manifest and all(map(Path.is_file, last_paths)):
            config = _merge_configs(*map(read_config_file, last_paths), manifest.overrides)
            if config.get("study") == manifest.settings["study"]:
                return last_paths, config
        return [], manifest.settings


def _relocate_manifest(manifest: StudyManifest, study_directory: Path) -> StudyManifest:
    """Rebase the manifest's paths if the project was moved or copied with its config files."""
    project_directory = manifest.find_project_directory(study_directory)
    if project_directory is None:
        return manifest
    config_paths = [
        project_directory / path.relative_to(manifest.workdir)
        if path.is_relative_to(manifest.workdir)
        else path
        for path in manifest.configfiles
    ]
    if config_paths == manifest.configfiles or not all(map(Path.is_file, config_paths)):
        return manifest
    return manifest.model_copy(update={"workdir": project_directory, "configfiles": config_paths})


def _merge_configs(*configs: dict[str, Any]) -> dict[str, Any]:
    """Merge recursively, with later values taking precedence, as Snakemake does."""
    merged: dict[str, Any] = {}
    for config in configs:
        for key, value in config.items():
            is_nested = isinstance(value, dict) and isinstance(merged.get(key), dict)
            merged[key] = _merge_configs(merged[key], value) if is_nested else value
    return merged
