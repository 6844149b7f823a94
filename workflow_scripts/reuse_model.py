"""Copy the trained captioner of the study in `model.from`, after verifying that it applies."""

import shutil
from pathlib import Path

from xicpipe.data.leaks import summarize_leaks
from xicpipe.errors import InputError
from xicpipe.features.store import FeatureStore
from xicpipe.models.reuse import find_reuse_leaks
from xicpipe.provenance.record import verify_recorded_files
from xicpipe.storage.weights import read_weights


def main(
    source_weights_path: Path,
    source_record_path: Path,
    source_dataset_path: Path,
    dataset_path: Path,
    feature_paths: list[Path],
    kind: dict[str, str],
    data_directory: Path,
    weights_path: Path,
) -> None:
    """Copy the weights. `kind` has a custom model's `class` and `folder`, and is else empty."""
    verify_recorded_files([source_weights_path, source_dataset_path], source_record_path)
    _, metadata = read_weights(source_weights_path)

    source_class = {key: metadata[key] for key in ("class", "folder") if key in metadata}
    if source_class != kind:
        assignments = [f"`model.{key}` to {value}" for key, value in source_class.items()]
        fix = f"Set {' and '.join(assignments)}" if assignments else "Remove `model.class`"
        raise InputError(
            f"{source_weights_path} contains a different captioner class from this study's. {fix}."
        )

    if metadata["features"] != FeatureStore(feature_paths).made_with:
        raise InputError(
            f"{source_weights_path} was trained on features of other settings or weights. "
            "Set `features.from` to the study that its features came from."
        )

    source_study = source_dataset_path.parent
    if leaks := find_reuse_leaks(source_study, dataset_path, data_directory, feature_paths):
        raise InputError(" ".join(summarize_leaks(leaks)))
    shutil.copyfile(source_weights_path, weights_path)
