"""Check that the tables separate faithful, reversed, constant and random rankings.

The captioner is trained to name the two objects of a synthetic image.
"""

import pandas as pd
import pytest
import torch

from tests.conftest import CLASS_NAMES, FEATURE_DIM, VOCABULARY_WORDS
from xicpipe.attribution.batch import AttributionContext
from xicpipe.attribution.runner import load_method, run_attribution
from xicpipe.evaluation import tables
from xicpipe.evaluation.ablation import evaluate_perturbations
from xicpipe.evaluation.localization import evaluate_localization
from xicpipe.evaluation.metrics import evaluate_weight_randomization, evaluate_word_specificity
from xicpipe.evaluation.object_words import Lexicon, find_object_words
from xicpipe.evaluation.ranking import create_observation_frame, rank_words
from xicpipe.evaluation.settings import AblationConfig
from xicpipe.features.regions import NO_LABEL, get_merged_labels
from xicpipe.features.store import FeatureStore
from xicpipe.influence.latent_statistics import LatentStatistics
from xicpipe.metrics.bootstrap import Bootstrap
from xicpipe.models.ada_lstm.model import AdaLSTM
from xicpipe.models.captioner import pad_sequences
from xicpipe.models.captioning import caption_images
from xicpipe.models.settings import AdaLSTMConfig, DecodingConfig
from xicpipe.models.vocabulary import Vocabulary
from xicpipe.runtime import Runtime

BOOTSTRAP = Bootstrap(500, 0)
ABLATION_CONFIG = AblationConfig(regions=(1,), objects=(1,), magnitudes=("min",))
REGION_COUNT = 6
HIDDEN_DIM = 32
METRIC_DIRECTIONS = {  # 1 if higher is better
    "score": 1,
    "distance": -1,
    "pointing": 1,
    "missing": 1,
    "logprob_drop": 1,
    "insertion_auc": 1,
    "deletion_auc": -1,
}


def sample_images(image_count):
    """Return features, labels and captions. Regions 0 and 1 are objects, the others background."""
    labels = torch.full((image_count, REGION_COUNT), NO_LABEL)
    labels[:, :2] = torch.rand(image_count, 4).argsort()[:, :2]
    noise = 0.1 * torch.randn(image_count, REGION_COUNT, FEATURE_DIM)
    features = noise + 3 * (labels[..., None] == torch.arange(FEATURE_DIM))
    captions = [
        " and ".join(f"a {CLASS_NAMES[label]}" for label in sorted(object_labels))
        for object_labels in labels[:, :2].tolist()
    ]
    return features, labels, captions


@pytest.fixture(scope="module")
def object_captioner():
    """Return an Ada-LSTM that is trained on `sample_images`."""
    config = AdaLSTMConfig(hidden=HIDDEN_DIM, embedding=16, attention=8, dropout=0)
    torch.manual_seed(0)
    model = AdaLSTM(config, Vocabulary(VOCABULARY_WORDS), FEATURE_DIM)
    tokenizer = model.tokeniser
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(120):
        features, labels, captions = sample_images(32)
        inputs = {"features": features, "mask": torch.ones_like(labels, dtype=torch.bool)}
        sequences = [[*tokenizer.encode(caption), tokenizer.end] for caption in captions]
        token_ids, target_mask = pad_sequences(sequences, model.device)
        optimizer.zero_grad()
        memory = model.encode(model.embed(inputs))
        model.loss(memory, torch.arange(32), token_ids, target_mask).backward()
        optimizer.step()
    return model.eval().requires_grad_(False)


@pytest.fixture
def regular_images():
    """Return {image id: (features, labels)} for 120 images with two objects each."""
    torch.manual_seed(1)
    features, labels, _ = sample_images(120)
    return {f"image{index:03}": (features[index], labels[index]) for index in range(120)}


def compute_relevance_variants(context, token_ids_by_image):
    occlusion = load_method("occlusion", {"masks": {}, "seed": 0})
    faithful = run_attribution(occlusion, context, token_ids_by_image).relevance
    baseline = load_method("random", {"seed": 0})
    return {
        "faithful": faithful,
        "reversed": faithful.assign(relevance=-faithful.relevance),
        "constant": faithful.assign(relevance=1.0),
        "random": run_attribution(baseline, context, token_ids_by_image).relevance,
    }


def evaluate_shard(model, shard_path, caption_overrides=()):
    """Return the observations of all four rankings, the object words and the coverage table."""
    store = FeatureStore([shard_path])
    image_ids = store.image_ids
    zeros = torch.zeros(HIDDEN_DIM)
    bounds = LatentStatistics(low=zeros, high=zeros + 9, min=zeros, max=zeros, std=zeros)
    context = AttributionContext(model, store, bounds, DecodingConfig(), Runtime(batch_size=512))
    generated = caption_images(model, store, image_ids, context.decoding, Runtime(batch_size=99))
    captions = dict(zip(image_ids, generated.caption, strict=True)) | dict(caption_overrides)
    token_ids = {image_id: model.tokeniser.encode(text) for image_id, text in captions.items()}
    labels = dict(zip(image_ids, get_merged_labels(store, image_ids), strict=True))
    references = {image_id: ["a dog and a cat"] for image_id in image_ids}
    object_words, coverage = find_object_words(Lexicon(CLASS_NAMES), captions, labels, references)
    frames = []
    for method, relevance in compute_relevance_variants(context, token_ids).items():
        words = rank_words(object_words, relevance, seed=0)
        observations = [
            *evaluate_localization(words, store, annotations=None),
            *evaluate_weight_randomization(words, control_words=[]),
            *evaluate_word_specificity(words),
            *evaluate_perturbations(context, token_ids, method, words, ABLATION_CONFIG, seed=0),
        ]
        frames.append(create_observation_frame(observations).assign(method=method))
    return pd.concat(frames, ignore_index=True), object_words, coverage


def test_reversed_ranking_is_worse_than_random_and_constant_is_no_better(
    object_captioner, regular_images, write_shard
):
    observations, object_words, _ = evaluate_shard(object_captioner, write_shard(regular_images))
    versus_random = tables.build_versus_random_table(observations, BOOTSTRAP)
    versus_random = versus_random[versus_random.metric.isin(METRIC_DIRECTIONS)]
    assert len(versus_random) == 3 * 9
    for row in versus_random.itertuples():
        # The threshold is three standard errors: one of 27 95% intervals may miss by chance.
        standard_error = (row.ci_high - row.ci_low) / 3.92
        z_score = METRIC_DIRECTIONS[row.metric] * row.value / standard_error
        checks = {"faithful": z_score > 3, "reversed": z_score < -3, "constant": abs(z_score) < 3}
        assert checks[row.method], row

    differences = tables.build_method_differences_table(observations, BOOTSTRAP)
    assert len(differences) == 3 * 6
    for row in differences.itertuples():
        # No word is excluded, so the mean of the differences equals the difference of the means.
        cell = observations[(observations.table == row.table) & (observations.metric == row.metric)]
        means = cell.groupby("method").value.mean()
        assert row.value == pytest.approx(means[row.method] - means[row.other])
    single_method = observations.query("method in ('faithful', 'random')")
    no_differences = tables.build_method_differences_table(single_method, BOOTSTRAP)
    assert no_differences.empty
    assert list(no_differences) == list(differences)

    grounding = tables.build_grounding_table(observations, object_words, BOOTSTRAP)
    pointing = grounding.query("method == 'faithful' and metric == 'pointing'")
    referenced_count = object_words.word.isin(["dog", "cat"]).sum()
    assert pointing.set_index("words").n.to_dict() == {
        "referenced": referenced_count,
        "hallucinated": len(object_words) - referenced_count,
    }


@pytest.mark.slow
def test_excluded_images_are_counted_and_do_not_change_the_means(
    object_captioner, regular_images, write_shard
):
    (features,), (labels,), _ = sample_images(1)
    edge_case_images = {
        "one_region": (features[:1], labels[:1]),
        "no_detection": (features, torch.full_like(labels, NO_LABEL)),
        "empty": (features, labels),
        "no_object": (features, labels),
    }
    caption_overrides = {"empty": "", "no_object": "the", "one_region": "a dog"}
    regular_observations, _, _ = evaluate_shard(object_captioner, write_shard(regular_images))
    shard_path = write_shard(regular_images | edge_case_images, "edge_cases")
    observations, _, coverage = evaluate_shard(object_captioner, shard_path, caption_overrides)
    for name, query in [
        ("correlation", "metric == 'score'"),
        ("object_ablation", "k == 1"),
        ("faithfulness", "metric == 'pointing'"),
    ]:
        expected = tables.build_metric_table(name, regular_observations, BOOTSTRAP).query(query)
        actual = tables.build_metric_table(name, observations, BOOTSTRAP).query(query)
        pd.testing.assert_frame_equal(
            expected.reset_index(drop=True), actual.reset_index(drop=True), atol=1e-4
        )

    exclusions = tables.build_exclusion_table(observations, coverage)
    rows = exclusions.query(
        "table == 'object_ablation' and (method.isna() or method == 'faithful')"
    )
    assert rows.groupby(["reason", "metric"]).value.max().unstack().to_dict("index") == {
        "empty_caption": {"images": 1, "words": 0},
        "no_object_word": {"images": 1, "words": 0},
        "one_region": {"images": 1, "words": 1},
        "no_detection": {"images": 1, "words": 2},
    }
    # Every object word is either in a cell's mean or counted as excluded from it.
    for name in tables.COMPARED_TABLES:
        word_counts = exclusions[(exclusions.table == name) & (exclusions.metric == "words")]
        for cell in tables.build_metric_table(name, observations, BOOTSTRAP).itertuples():
            is_same_cell = (word_counts.method == cell.method) & (word_counts.score == cell.metric)
            excluded_count = word_counts[word_counts.method.isna() | is_same_cell].value.sum()
            assert cell.n + excluded_count == coverage.words.sum()
