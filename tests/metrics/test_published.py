"""Agreement with the official COCO scorer's output, and with Flickr8k's expert ratings."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import kendalltau

from xicpipe.metrics import corpus
from xicpipe.metrics.scorer import PreparedReferences

DATA_DIRECTORY = Path(__file__).resolve().parents[3] / "shared" / "data"
OFFICIAL_METRIC_NAMES = {
    **{f"BLEU-{order}": f"Bleu_{order}" for order in corpus.BLEU_ORDERS},
    "METEOR": "METEOR",
    "ROUGE-L": "ROUGE_L",
    "CIDEr": "CIDEr",
}

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not DATA_DIRECTORY.is_dir(), reason="../shared/data does not exist"),
]


def read_official_file(name):
    return json.loads((DATA_DIRECTORY / "scores" / f"{name}.json").read_text())


def iter_expert_ratings(directory):
    """Yield (references, caption, rating), except where the caption is one of the references."""
    lines = (directory / "Flickr8k.token.txt").read_text().splitlines()
    captions_by_id = dict(line.split("\t") for line in lines)
    for line in (directory / "ExpertAnnotations.txt").read_text().splitlines():
        image, caption_id, *ratings = line.split("\t")
        references = [captions_by_id[f"{image}#{index}"] for index in range(5)]
        caption = captions_by_id[caption_id]
        if caption not in references:
            yield from ((references, caption, int(rating)) for rating in ratings)


def test_scores_match_the_official_scorer(scorer):
    # These references are already tokenized. A second pass would remove the period of one "bat.".
    references = PreparedReferences(read_official_file("references_tokenised"))
    captions = {str(row["image_id"]): row["caption"] for row in read_official_file("results")}
    expected_rows = read_official_file("per_image_scores")
    expected_corpus_scores = read_official_file("corpus_scores")
    image_ids = [str(row["image_id"]) for row in expected_rows]

    table = scorer.statistics(references, image_ids, [captions[image] for image in image_ids])

    assert len(table) == 1000
    corpus_scores = corpus.scores(table.sum().to_numpy())
    image_scores = corpus.scores(table.to_numpy())
    for metric, official_name in OFFICIAL_METRIC_NAMES.items():
        expected = expected_corpus_scores[official_name]
        assert corpus_scores[metric] == pytest.approx(expected, abs=1e-12), metric
        expected_image_scores = [row[official_name] for row in expected_rows]
        np.testing.assert_allclose(image_scores[metric], expected_image_scores, rtol=0, atol=1e-12)


def test_correlation_with_expert_ratings_matches_published_values(scorer):
    groups, captions, ratings = zip(*iter_expert_ratings(DATA_DIRECTORY / "flickr8k"), strict=True)
    assert len(ratings) == 3 * (5822 - 158)
    # In the published protocol, each rating is a separate document for CIDEr's frequencies.
    references = {str(index): group for index, group in enumerate(groups)}

    table = scorer.statistics(scorer.prepare(references), list(references), captions)

    tau = {
        metric: kendalltau(values, ratings, variant="c").statistic
        for metric, values in corpus.scores(table.to_numpy()).items()
    }
    print({metric: f"{value:.4f}" for metric, value in tau.items()})
    expected = {"BLEU-4": 0.308, "ROUGE-L": 0.323, "METEOR": 0.418, "CIDEr": 0.439}
    assert {metric: tau[metric] for metric in expected} == pytest.approx(expected, abs=5e-4)
    assert tau["MS-F1"] >= 0.44
