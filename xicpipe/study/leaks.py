"""Find the leaks of a stored study, which may be frozen. This module imports no torch."""

from collections import defaultdict

from xicpipe.data.leaks import list_split_leaks, read_leaks, summarize_leaks
from xicpipe.models.reuse import find_reuse_leaks
from xicpipe.provenance.manifest import is_study
from xicpipe.storage import paths
from xicpipe.storage.parquet import read_parquet
from xicpipe.study.reader import StudyReader


def find_model_leaks(reader: StudyReader) -> list[str]:
    """Describe the test images that a reused captioner was trained or validated on.

    Nothing is returned if a study file of the comparison is missing, which the audit reports.
    """
    record = reader.records_by_output.get(paths.CAPTIONER)
    if record is None or record.step != "borrow_model":
        return []
    input_paths = list(map(reader.resolve_name, record.inputs))
    source_study = next(
        (path.parents[1] for path in input_paths if path.match(paths.CAPTIONER)), None
    )
    if not source_study or not is_study(source_study):
        return []

    if not all(path.exists() for path in input_paths):
        return []
    shard_paths = [path for path in input_paths if path.match(paths.to_glob(paths.SHARD))]
    dataset_path = reader.directory / paths.DATASET
    leaks = find_reuse_leaks(source_study, dataset_path, reader.data_directory, shard_paths)
    return summarize_leaks(leaks)


def find_split_leaks(reader: StudyReader) -> list[str]:
    """Describe the duplicate images in different splits of the study.

    A study without `leaks.parquet` is checked for identical files, by the hashes in its records.
    """
    leaks_path = reader.directory / paths.SPLIT_LEAKS
    if leaks_path.exists():
        return summarize_leaks(leak for leak in read_leaks(leaks_path) if not leak.source_study)
    dataset_path = reader.directory / paths.DATASET
    if not dataset_path.exists():
        return []
    rows = read_parquet(dataset_path)
    splits = dict(zip(rows.image_id, rows.split, strict=True))
    hashes: dict[str, str] = {}
    for pattern in (paths.GRID_SHARD, paths.SHARD):
        for name in reversed(reader.list_outputs(paths.to_glob(pattern))):
            sources = reader.get_record(name).sources
            hashes |= {image_id: digest.sha256 for image_id, digest in sources.items()}
    groups = defaultdict(list)
    for image_id in splits:
        if image_id in hashes:
            groups[hashes[image_id]].append(image_id)
    return summarize_leaks(list_split_leaks(groups.values(), splits))
