"""Predict the error source of one stylish captioner's cases, and write its error-tree page."""

from pathlib import Path

from xicpipe.diagnosis.predictors import diagnose
from xicpipe.provenance.hashing import FileDigest, digest_files
from xicpipe.report.error_trees import render
from xicpipe.storage.parquet import read_parquet, write_parquet


def main(
    cases_path: Path,
    image_list_path: Path,
    name: str,
    provenance_label: str,
    dense_source: str,
    seed: int,
    examples: int | None,
    data_directory: Path,
    diagnosed_path: Path,
    page_path: Path,
    tree: Path | None = None,
) -> dict[str, FileDigest]:
    """Diagnose the cases of the model `name`, and return the digests of the test images."""
    diagnosed, learned_rules = diagnose(read_parquet(cases_path), tree, seed)
    write_parquet(diagnosed.assign(model=name), diagnosed_path)

    test_rows = read_parquet(image_list_path, filters=[("split", "==", "test")])
    image_files = dict(zip(test_rows.image_id, test_rows.file, strict=True))
    digests = digest_files(data_directory, image_files)
    image_paths = {image_id: data_directory / file for image_id, file in image_files.items()}
    page = render(
        diagnosed, learned_rules, tree, image_paths, name, dense_source, provenance_label, examples
    )
    page_path.write_text(page, encoding="utf-8")
    return digests
