"""Find the object words of the explained captions."""

from pathlib import Path

from xicpipe.data.splits import load_split_captions
from xicpipe.evaluation.object_words import Lexicon, find_object_words
from xicpipe.features.regions import get_merged_labels
from xicpipe.features.store import FeatureStore
from xicpipe.models.captioning import read_captions
from xicpipe.storage.parquet import write_parquet


def main(
    dataset_path: Path,
    shard_paths: list[Path],
    captions_path: Path,
    images: int | None,
    object_words_path: Path,
    coverage_path: Path,
) -> None:
    """Write the object words and the coverage table of the first `images` test images."""
    store = FeatureStore(shard_paths)
    captions = dict(read_captions(captions_path, store, images).caption)
    labels = dict(zip(captions, get_merged_labels(store, list(captions)), strict=True))
    references = load_split_captions(dataset_path, "test")
    words, coverage = find_object_words(Lexicon(store.class_names), captions, labels, references)
    write_parquet(words, object_words_path)
    write_parquet(coverage, coverage_path)
