"""The scores and tables of stylish captions."""

import pandas as pd
import pytest

from tests.programs import require_program
from xicpipe.metrics.bootstrap import Bootstrap
from xicpipe.metrics.scorer import Scorer
from xicpipe.style.scores import (
    build_score_table,
    estimate_quality,
    estimate_style_checks,
    score_examples,
    train_style_classifier,
)

STYLE_PREFIXES = {"glad": "what a lovely", "sad": "what a dreary"}
IMAGE_IDS = ["red star", "blue moon", "green cup", "pink flag", "black cat"]
REFERENCES = {
    (image_id, style): [f"{prefix} {image_id} today"]
    for image_id in IMAGE_IDS
    for style, prefix in STYLE_PREFIXES.items()
}


def summarize_by_model(scores, estimate_metrics):
    table = build_score_table(scores, ["model"], estimate_metrics, Bootstrap(100, 0))
    return table.set_index(["metric", "model"]).value


@pytest.mark.slow
def test_checks_detect_a_model_that_ignores_the_style_or_the_image():
    models = {
        "correct": lambda image_id, style: REFERENCES[image_id, style][0],
        "no_style": lambda image_id, style: REFERENCES[image_id, "sad"][0],
        "no_image": lambda image_id, style: REFERENCES["red star", style][0],
    }
    rows = [
        (name, *example, generate(*example))
        for name, generate in models.items()
        for example in REFERENCES
    ]
    generated = pd.DataFrame(rows, columns=["model", "image_id", "style", "caption"])
    with Scorer(require_program("java")) as scorer:
        scores = score_examples(scorer, generated, REFERENCES, train_style_classifier(REFERENCES))

    checks = summarize_by_model(scores, estimate_style_checks)
    assert checks["in_style"].to_dict() == {"correct": 1, "no_style": 0.5, "no_image": 1}
    assert checks["distinct_captions"].to_dict() == {"correct": 1, "no_style": 0.5, "no_image": 0.2}
    assert checks["CIDEr", "correct"] == pytest.approx(10)
    assert checks["shuffled_CIDEr", "correct"] < 1
    assert checks["shuffled_CIDEr", "no_image"] == pytest.approx(checks["CIDEr", "no_image"])

    quality = summarize_by_model(scores, estimate_quality)
    assert quality["unique_words"].to_dict() == {"correct": 15, "no_style": 14, "no_image": 7}
    assert quality["BLEU-1", "no_style"] == pytest.approx(55 / 60)
