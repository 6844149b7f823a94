"""Decide which changes in code count for a record that another xicpipe version wrote.

Within one version, any change in a job's fingerprint makes its record stale. Across versions,
xicpipe's own code is compared with the fingerprint that the study accepted after the upgrade, so
the upgrade itself changes nothing and later edits are still detected. Records are never rewritten.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from pydantic import Field

from xicpipe import __version__
from xicpipe.provenance.fingerprint import Fingerprint, compute_package_fingerprint, is_custom_file
from xicpipe.provenance.record import Record
from xicpipe.storage import paths
from xicpipe.storage.versioned import VersionedFile

RELEASED_FINGERPRINTS_PATH = Path(__file__).with_name("released_training_fingerprints.json")


class UpgradeState(VersionedFile, frozen=True):
    """`upgrade.json`: what the study accepted when `version` first planned it."""

    format: Literal[1] = 1
    version: str = __version__
    code: dict[str, str] | None = None  # the fingerprint of all xicpipe; None until it is accepted
    # rule -> the `result_version` to which the user agreed to recompute shards or weights
    recompute: dict[str, int] = Field(default_factory=dict)

    def get_expected_fingerprint(self, record: Record, current: Fingerprint) -> Fingerprint:
        """Return what the job's `current` fingerprint must equal for `record` to be up to date."""
        if not is_from_other_version(record):
            return record.code
        accepted = self.code or current
        package_hashes = {
            name: accepted[name]
            for name in current
            if name in accepted and not is_custom_file(name)
        }
        return package_hashes | _select_custom_files(record.code)


def is_from_other_version(record: Record) -> bool:
    """Return whether a different xicpipe version wrote `record`."""
    return record.versions.get("xicpipe") != __version__


def load_upgrade_state(study_directory: Path) -> UpgradeState:
    """Load the state that this version stored, or return an empty one. Nothing is written."""
    path = study_directory / paths.UPGRADE_STATE
    state = UpgradeState.load_file(path) if path.exists() else UpgradeState()
    return state if state.version == __version__ else UpgradeState(recompute=state.recompute)


def accept_upgrade(study_directory: Path, records: list[Record]) -> UpgradeState:
    """Load the state, first storing xicpipe's current fingerprint if this is a new upgrade."""
    state = load_upgrade_state(study_directory)
    if state.code is None and any(map(is_from_other_version, records)):
        state = UpgradeState(code=compute_package_fingerprint(), recompute=state.recompute)
        state.save_file(study_directory / paths.UPGRADE_STATE)
    return state


def iter_released_fingerprints(current: Fingerprint, result_version: int) -> Iterator[Fingerprint]:
    """Yield the fingerprints that a training job may have had in earlier releases.

    A checkpoint is named after its job's hash, which covers the fingerprint. These identify the
    checkpoint of a training that was interrupted before the upgrade.
    """
    for release in json.loads(RELEASED_FINGERPRINTS_PATH.read_bytes()):
        if release["result_version"] == result_version:
            yield release["code"] | _select_custom_files(current)


def _select_custom_files(fingerprint: Fingerprint) -> Fingerprint:
    return {name: digest for name, digest in fingerprint.items() if is_custom_file(name)}
