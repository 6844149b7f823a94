"""Write the explorer page for the first test images."""

from pathlib import Path

from xicpipe.attribution.batch import AttributionContext, Batch
from xicpipe.data.images import open_image
from xicpipe.data.splits import load_split_captions
from xicpipe.evaluation.ablation import create_replacements
from xicpipe.evaluation.settings import AblationConfig
from xicpipe.features.shard_images import digest_images, list_shard_images
from xicpipe.features.store import FeatureStore
from xicpipe.influence.latent_statistics import load_latent_statistics
from xicpipe.models.captioning import read_captions
from xicpipe.models.checkpoint import load_model
from xicpipe.models.settings import DecodingConfig
from xicpipe.progress import track_progress
from xicpipe.provenance.hashing import FileDigest
from xicpipe.report.explorer import render_explorer
from xicpipe.runtime import Runtime
from xicpipe.storage.parquet import read_parquet
from xicpipe.study.explanations import (
    add_ablations,
    add_stored_attributions,
    add_sweep_captions,
    create_explanation,
)


def main(
    dataset_path: Path,
    feature_paths: list[Path],
    weights_path: Path,
    captions_path: Path,
    latent_statistics_path: Path,
    photos: int,
    data_directory: Path,
    provenance_label: str,
    runtime: Runtime,
    page_path: Path,
    sweep_caption_paths: list[Path] | None = None,
    relevance_paths: list[Path] | None = None,
    details_paths: list[Path] | None = None,
    object_words_path: Path | None = None,
    methods: list[str] | None = None,
    ablation: AblationConfig | None = None,
    decoding: DecodingConfig | None = None,
    seed: int = 0,
) -> dict[str, FileDigest]:
    """Write the page for the first `photos` test images, and return the test images' digests.

    `sweep_caption_paths` comes from the influence stage, and the parameters after it from the
    attribution stage. The page omits the parts of a stage that the study does not have.
    """
    image_files = list_shard_images(dataset_path, "test", 0, 1)
    digests = digest_images(data_directory, image_files)
    model = load_model(weights_path, runtime.device)
    store = FeatureStore(feature_paths)
    references = load_split_captions(dataset_path, "test")
    object_words = read_parquet(object_words_path) if object_words_path else None
    token_ids_by_image = {
        str(image_id): token_ids.tolist()
        for image_id, token_ids in read_captions(captions_path, store, photos).tokens.items()
    }

    explanations = {}
    for image_id, token_ids in token_ids_by_image.items():
        words = [word.text for word in model.tokeniser.words(token_ids)]
        image_file = image_files[image_id]
        image = open_image(data_directory / image_file) if image_file else None
        explanations[image_id] = create_explanation(store, image_id, image, words, object_words)
        explanations[image_id].references = references[image_id]

    if sweep_caption_paths:
        add_sweep_captions(explanations, sweep_caption_paths)
    if methods and relevance_paths and details_paths and ablation and decoding:
        add_stored_attributions(explanations, methods, relevance_paths, details_paths, seed)
        statistics = load_latent_statistics(latent_statistics_path, model.regions, model.device)
        context = AttributionContext(model, store, statistics, decoding, runtime)
        for image_id, explanation in track_progress(explanations.items(), "Ablating images"):
            if explanation.rankings:
                batch = Batch(context, [image_id], [token_ids_by_image[image_id]])
                replacements = create_replacements(batch, ablation, seed)
                add_ablations(explanation, batch, ablation, replacements)

    introduction = (
        f"The first {len(explanations)} of {len(references):,} test images, in dataset order."
    )
    page = render_explorer(list(explanations.values()), provenance_label, introduction)
    page_path.write_text(page, encoding="utf-8")
    return digests
