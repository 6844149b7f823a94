"""Generate each test image's caption, which later stages explain and use as their baseline."""

from pathlib import Path

from xicpipe.data.splits import load_split_captions
from xicpipe.features.store import FeatureStore
from xicpipe.models.captioning import caption_images
from xicpipe.models.checkpoint import load_model
from xicpipe.models.settings import DecodingConfig
from xicpipe.runtime import Runtime
from xicpipe.storage.parquet import write_parquet


def main(
    dataset_path: Path,
    feature_paths: list[Path],
    weights_path: Path,
    decoding: DecodingConfig,
    runtime: Runtime,
    captions_path: Path,
) -> None:
    """Write one row per test image, in the order of the dataset."""
    model = load_model(weights_path, runtime.device)
    image_ids = list(load_split_captions(dataset_path, "test"))
    captions = caption_images(model, FeatureStore(feature_paths), image_ids, decoding, runtime)
    write_parquet(captions, captions_path)
