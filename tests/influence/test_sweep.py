"""Latent statistics, the perturbation sweep and its tables."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tests.reference_model import ReferenceAdaLSTM
from xicpipe.errors import InputError
from xicpipe.features.store import FeatureStore
from xicpipe.influence.latent_statistics import load_latent_statistics, measure_latents
from xicpipe.influence.sweep import NoiseCondition, PerturbationSweep
from xicpipe.influence.tables import (
    build_influence_table,
    build_latent_bounds_table,
    build_noise_table,
)
from xicpipe.metrics.bootstrap import Bootstrap
from xicpipe.metrics.corpus import COLUMNS
from xicpipe.models.captioner import decode_text
from xicpipe.models.captioning import caption_images
from xicpipe.models.inputs import RegionInputLoader
from xicpipe.models.settings import DecodingConfig
from xicpipe.rng import derive_stream_keys, draw_uniform
from xicpipe.runtime import CPU, Runtime
from xicpipe.storage.parquet import write_parquet

BEAM_COUNT = 3  # The default of DecodingConfig.
DECODING = DecodingConfig(max_words=6)
BOOTSTRAP = Bootstrap(500, 0)
SIGMAS = {"absolute": [0.4], "relative": [0.5, 2]}
COMPONENTS = ["VF", "CT", "WE", "HT"]


@pytest.fixture
def input_loader(store):
    return RegionInputLoader(store, CPU)


@pytest.fixture
def latent_frames(model, store, input_loader):
    """Return the per-dimension and per-image frames of `measure_latents`."""
    return measure_latents(model, input_loader, store.image_ids, DECODING, Runtime(batch_size=3))


@pytest.fixture
def create_sweep(model, latent_frames, tmp_path):
    """Return a function that creates the sweep of one component."""
    statistics_path = tmp_path / "by_dimension.parquet"
    write_parquet(latent_frames[0], statistics_path)

    def create_component_sweep(component, batch_size=64):
        statistics = load_latent_statistics(statistics_path, component, CPU)
        runtime = Runtime(batch_size=batch_size)
        return PerturbationSweep(model, component, statistics, DECODING, runtime)

    return create_component_sweep


@pytest.fixture
def baseline_captions(model, store):
    frame = caption_images(model, store, store.image_ids, DECODING, Runtime(batch_size=8))
    return dict(zip(frame.image_id, frame.caption, strict=True))


def decode_with_scipy_noise(sweep, features, row):
    """Return the reference model's caption for the condition of `row`, and each noise vector."""
    low, high, _, _, std = (values.double().numpy() for values in sweep.latent_statistics)
    stream_keys = derive_stream_keys([(row.seed, sweep.component, row.image_id)], CPU)
    sigma = row.sigma * (std if row.scale == "relative" else 1)
    noise_vectors = []

    def add_noise(step, row_index, name, values):
        if name != sweep.component:
            return values
        quantiles = draw_uniform(stream_keys, step, row_index + 1, len(values))[0, row_index]
        lower = np.minimum(low - values, 0) / sigma
        upper = np.maximum(high - values, 0) / sigma
        noise_vectors.append(sigma * stats.truncnorm.ppf(quantiles.numpy(), lower, upper))
        return values + noise_vectors[-1]

    reference = ReferenceAdaLSTM(sweep.model, features)
    regions = [add_noise(0, index, "VF", region) for index, region in enumerate(reference.regions)]
    reference.set_regions(np.array(regions))
    token_ids = reference.search_beams(BEAM_COUNT, DECODING.max_words, add_noise)[0]
    return decode_text(sweep.model.tokeniser, token_ids), noise_vectors


@pytest.mark.parametrize("component", COMPONENTS)
def test_sweep_matches_the_reference_model_with_scipy_noise(
    create_sweep, input_loader, images, component
):
    sweep = create_sweep(component)
    conditions = [NoiseCondition("absolute", 0.4, 1), NoiseCondition("relative", 1, 2)]
    for row in sweep.decode_conditions(input_loader, list(images), conditions).itertuples():
        features, _ = images[row.image_id]
        expected_caption, noise = decode_with_scipy_noise(sweep, features, row)
        assert row.caption == expected_caption
        noise_sums = [row.noise_count, row.noise_sum, row.noise_sum_of_squares]
        expected_sums = [np.size(noise), np.sum(noise), np.square(noise).sum()]
        assert noise_sums == pytest.approx(expected_sums, abs=0.01)


@pytest.mark.parametrize("component", COMPONENTS)
def test_only_nonzero_sigma_changes_captions(
    create_sweep, input_loader, baseline_captions, component
):
    sweep = create_sweep(component)
    frame = sweep.generate_captions(input_loader, baseline_captions, SIGMAS, [1, 2, 3])
    is_unchanged = frame.caption == frame.image_id.map(baseline_captions)
    assert len(frame) == 8 * 3 * (2 + 3)  # images * seeds * (controls + σ values)
    assert is_unchanged[frame.sigma == 0].all()
    assert not is_unchanged[frame.sigma == 2].all()

    mismatched_captions = dict.fromkeys(baseline_captions, "other")
    with pytest.raises(InputError, match="σ = 0"):
        sweep.generate_captions(input_loader, mismatched_captions, SIGMAS, [1])


@pytest.mark.parametrize("component", COMPONENTS)
def test_results_do_not_depend_on_batches_shards_or_seed_blocks(
    create_sweep, input_loader, baseline_captions, images, write_shard, component
):
    sweep = create_sweep(component)
    expected = sweep.generate_captions(input_loader, baseline_captions, SIGMAS, [1, 2])

    sweep = create_sweep(component, batch_size=5)
    image_ids = list(images)
    frames = []
    for shard_index, shard_ids in enumerate([image_ids[:1:-1], [], image_ids[:2]]):
        shard_images = {image_id: images[image_id] for image_id in shard_ids}
        shard_store = FeatureStore([write_shard(shard_images, f"shard{shard_index}")])
        shard_loader = RegionInputLoader(shard_store, CPU)
        shard_captions = {image_id: baseline_captions[image_id] for image_id in shard_ids}
        for seed in (2, 1):
            frames.append(sweep.generate_captions(shard_loader, shard_captions, SIGMAS, [seed]))
    actual = pd.concat([frame for frame in frames if len(frame)])

    keys = ["image_id", "scale", "sigma", "seed"]
    pd.testing.assert_frame_equal(
        expected.sort_values(keys, ignore_index=True),
        actual.sort_values(keys, ignore_index=True),
        atol=1e-3,
    )


def test_latent_statistics_exclude_padded_regions_and_finished_beams(model, images, latent_frames):
    vectors_by_component = {component: [] for component in COMPONENTS}

    def record_vector(step, beam_index, name, values):
        vectors_by_component[name].append(values)
        return values

    for features, _ in images.values():
        reference = ReferenceAdaLSTM(model, features)
        vectors_by_component["VF"] += list(reference.regions)
        reference.search_beams(BEAM_COUNT, DECODING.max_words, record_vector)
    by_dimension, by_image = latent_frames
    table = build_latent_bounds_table(by_dimension, by_image, BOOTSTRAP)
    table_values = table.set_index(["component", "metric"]).value

    for component, vectors in vectors_by_component.items():
        dimensions = by_dimension[by_dimension.component == component]
        for metric, reduce in {"min": np.min, "max": np.max, "std": np.std}.items():
            np.testing.assert_allclose(dimensions[metric], reduce(vectors, axis=0), atol=1e-4)
            assert table_values[component, metric] == pytest.approx(reduce(vectors), abs=1e-4)
        expected_high = {"VF": np.max(vectors, axis=0), "HT": 1}.get(component, np.max(vectors))
        np.testing.assert_allclose(dimensions.high, expected_high, atol=1e-4)


def test_truncation_at_zero_gives_region_noise_a_positive_mean(
    create_sweep, input_loader, baseline_captions
):
    sweep = create_sweep("VF")
    frame = sweep.generate_captions(input_loader, baseline_captions, {"absolute": [0.5]}, [1, 2, 3])
    noise = build_noise_table(frame, BOOTSTRAP).set_index(["sigma", "metric"]).value
    assert noise[0].tolist() == [0, 0]
    assert 0.1 < noise[0.5, "mean"] < noise[0.5, "rms"] < 0.5


@pytest.mark.parametrize("varying_column", ["seed", "image"])
def test_std_is_over_seeds_and_the_interval_is_over_images(varying_column):
    rows = pd.DataFrame(list(np.ndindex(40, 5)), columns=["image", "seed"]).sample(frac=1)
    rows = rows.assign(component="VF", scale="absolute", sigma=1.0, reference="human")
    rows = rows.assign(image_id=rows.image.astype(str), **dict.fromkeys(COLUMNS, 1.0))

    table = build_influence_table(rows.assign(cider=rows[varying_column] / 4), BOOTSTRAP)

    cider = table.set_index("metric").loc["CIDEr"]
    assert (cider.value, cider.n, cider.seeds) == (rows[varying_column].mean() / 4, 40, 5)
    if varying_column == "seed":
        assert cider["std"] == pytest.approx(np.arange(5).std(ddof=1) / 4)
        # No image differs, but up to 8.8% of all images could have the maximum CIDEr of 10.
        assert cider.ci_high == pytest.approx(0.5 + 0.088 * 9.5, abs=0.01)
    else:
        assert cider["std"] == 0
        expected_half_width = 2.24 * np.arange(40).std(ddof=1) / 4 / 40**0.5  # t(39 / 4)
        assert (cider.ci_high - cider.ci_low) / 2 == pytest.approx(expected_half_width, rel=0.15)
