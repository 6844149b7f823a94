"""Compare ablation, deletion and insertion with the NumPy reference model."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tests.evaluation.ranked_words import create_ranked_word
from tests.reference_model import END_ID, ReferenceAdaLSTM
from xicpipe.attribution.batch import Batch
from xicpipe.evaluation.ablation import (
    ablate_words,
    create_ablation_frame,
    create_replacements,
    evaluate_deletion_and_insertion,
    iter_ablation_observations,
    select_top_objects,
)
from xicpipe.evaluation.ranking import create_observation_frame
from xicpipe.evaluation.settings import AblationConfig
from xicpipe.features.store import FeatureStore
from xicpipe.models.captioner import decode_text


@pytest.fixture
def generated_ids(model, images):
    """Return the token ids of the model's captions that have three or more words, by image."""
    model.output.bias[END_ID] -= 4
    captions = {
        image_id: ReferenceAdaLSTM(model, features).search_beams(3, 8)[0]
        for image_id, (features, _) in images.items()
    }
    captions = {image_id: ids for image_id, ids in captions.items() if len(ids) > 2}
    assert len(captions) > 2
    return captions


@pytest.fixture
def generated_batch(attribution_context, generated_ids):
    return Batch(attribution_context, list(generated_ids), list(generated_ids.values()))


@pytest.fixture
def words(model, generated_batch, generated_ids):
    """Return a random ranking for each caption's first word, and for the next two as one term."""
    words = []
    for image_index, (image_id, token_ids) in enumerate(generated_ids.items()):
        for position, stop in [(0, 1), (1, 3)]:
            rng = np.random.default_rng([image_index, position])
            relevance = rng.random(generated_batch.counts[image_index])
            text = decode_text(model.tokeniser, token_ids[position:stop])
            words.append(create_ranked_word(relevance, 0, image_id, position, text))
    return words


def list_ablation_observations(batch, words, config, seed):
    replacements = create_replacements(batch, config, seed)
    results = ablate_words(batch, {"random": words}, config, replacements)
    return list(iter_ablation_observations(results))


@pytest.mark.parametrize(("k", "expected"), [(1, [1, 3]), (2, [0, 1, 3, 5]), (9, [0, 1, 3, 4, 5])])
def test_objects_are_selected_in_order_of_their_top_region(k, expected):
    labels = np.array([0, 1, -1, 1, 2, 0])
    order = np.array([2, 3, 1, 5, 4, 0])
    assert np.flatnonzero(select_top_objects(order, labels, k)).tolist() == expected


def test_ablation_matches_reference_decoding_of_each_trial(
    model, images, bounds, generated_batch, generated_ids, words
):
    config = AblationConfig(regions=(1, 3), objects=(2,), magnitudes=("min", "max"))
    observations = list_ablation_observations(generated_batch, words, config, seed=0)
    assert {entry.value for entry in observations if entry.metric == "missing"} == {True, False}
    for word, table, metric, value, k, magnitude in observations:
        features, labels = images[word.image_id]
        if table == "object_ablation":
            ranked_labels = pd.unique(labels.numpy()[word.order])
            top_labels = ranked_labels[ranked_labels >= 0][:k]
            regions = [region for region in word.order if labels[region].item() in top_labels]
        else:
            regions = list(word.order[:k])
        reference = ReferenceAdaLSTM(model, features)
        _, _, baseline_scores = reference.search_beams(3, 8)
        reference.regions[regions] = getattr(bounds, magnitude).numpy()
        ablated_ids, _, ablated_scores = reference.set_regions(reference.regions).search_beams(3, 8)
        term_ids = generated_ids[word.image_id][word.position : word.stop]
        logprob_drop = (baseline_scores - ablated_scores)[term_ids].sum()
        ngrams = [ablated_ids[start : start + len(term_ids)] for start in range(len(ablated_ids))]
        expected = {
            "missing": term_ids not in ngrams,
            "logprob_drop": logprob_drop,
            "drop_frequency": logprob_drop > 1e-4,
            "regions_removed": len(regions),
        }
        assert float(value) == pytest.approx(float(expected[metric]), abs=1e-4)


def test_normal_ablation_depends_on_seed_and_sigma(generated_batch, words):
    def compute_drops(seed, sigma):
        config = AblationConfig(magnitudes=("normal",), sigma=sigma)
        observations = list_ablation_observations(generated_batch, words, config, seed)
        frame = create_observation_frame(observations)
        return frame.value[frame.metric == "logprob_drop"].to_numpy()

    drops = compute_drops(seed=0, sigma=1.5)
    assert np.array_equal(drops, compute_drops(seed=0, sigma=1.5))
    assert not np.allclose(drops, compute_drops(seed=1, sigma=1.5), atol=0.01)
    np.testing.assert_allclose(compute_drops(seed=0, sigma=1e-6), 0, atol=1e-3)


def test_ablation_frame_lists_each_method_and_omits_empty_masks(
    attribution_context, token_ids_by_image, images, write_shard
):
    features, labels = images["image3"]
    shard_path = write_shard({"image3": (features, labels.new_full((3,), -1))}, "unlabeled")
    context = replace(attribution_context, store=FeatureStore([shard_path]))
    batch = Batch(context, ["image3"], [token_ids_by_image["image3"]])
    words_by_method = {
        "first": [create_ranked_word([3, 2, 1], image_id="image3")],
        "last": [create_ranked_word([1, 2, 3], image_id="image3")],
    }
    config = AblationConfig(regions=(2,), objects=(1,), magnitudes=("min",))
    results = ablate_words(batch, words_by_method, config, create_replacements(batch, config, 0))
    frame = create_ablation_frame(results)
    assert frame[["method", "table", "regions"]].to_numpy().tolist() == [
        ["first", "feature_ablation", (0, 1)],
        ["last", "feature_ablation", (1, 2)],
    ]


def test_curve_areas_match_reference_curves(model, images, generated_batch, generated_ids, words):
    observations = evaluate_deletion_and_insertion(generated_batch, words)
    areas = [observation for observation in observations if observation.table == "faithfulness"]
    assert len(areas) == 2 * len(words)
    for word, _, metric, value, *_ in areas:
        reference = ReferenceAdaLSTM(model, images[word.image_id][0])
        regions = reference.regions
        curve = []
        for k in range(len(regions) + 1):
            is_top = np.isin(range(len(regions)), word.order[:k])
            is_retained = is_top if metric == "insertion_auc" else ~is_top
            reference.set_regions(regions * is_retained[:, None])
            scores = reference.score_tokens(generated_ids[word.image_id])
            curve.append(np.exp(scores[word.position : word.stop].sum()))
        trapezoid_area = (sum(curve) - (curve[0] + curve[-1]) / 2) / len(regions)
        assert value == pytest.approx(trapezoid_area, abs=1e-5)
