"""`xicpipe score` on captions that are not in English."""

import json

import numpy as np
import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from tests.text.samples import CHINESE, HINDI
from xicpipe.commands.score import print_scores
from xicpipe.errors import InputError


def draw_sentences(rng, vocabulary, sentence_count):
    """Return `sentence_count` random token lists for each of 30 images."""
    return {
        f"{index}.jpg": [rng.choice(vocabulary, rng.integers(3, 9)) for _ in range(sentence_count)]
        for index in range(30)
    }


def join_tokens(sentences_by_image, separator=" ", suffix=""):
    return {
        image: [separator.join(tokens) + suffix for tokens in sentences]
        for image, sentences in sentences_by_image.items()
    }


@pytest.mark.parametrize(
    ("tokenizer_name", "vocabulary", "separator", "period"),
    [("characters", list(CHINESE), "", "。"), ("whitespace", HINDI.split(), " ", "।")],
)
def test_scores_match_pycocoevalcap_without_java(
    tmp_path, monkeypatch, capsys, tokenizer_name, vocabulary, separator, period
):
    monkeypatch.setenv("PATH", "")
    rng = np.random.default_rng(0)
    references = draw_sentences(rng, vocabulary, 3)
    captions = draw_sentences(rng, vocabulary, 1)
    references_path = tmp_path / "references.json"
    captions_path = tmp_path / "captions.json"
    references_path.write_text(json.dumps(join_tokens(references, separator, period)))
    captions_path.write_text(json.dumps(join_tokens(captions, separator, period)))
    inputs = (join_tokens(references), join_tokens(captions))
    bleu_scores, _ = Bleu().compute_score(*inputs, verbose=0)
    expected = {f"BLEU-{order}": score for order, score in enumerate(bleu_scores, 1)}
    expected["ROUGE-L"] = Rouge().compute_score(*inputs)[0]
    expected["CIDEr"] = Cider().compute_score(*inputs)[0]

    print_scores(
        references_path, captions_path, as_json=True, use_spice=True, tokenizer_name=tokenizer_name
    )

    output = capsys.readouterr()
    assert json.loads(output.out) == pytest.approx(expected, abs=1e-9)
    assert all(f"Left out: {metric}. " in output.err for metric in ("METEOR", "MS-F1", "SPICE"))
    with pytest.raises(InputError, match=f"Set the tokeniser to `{tokenizer_name}`"):
        print_scores(references_path, captions_path, as_json=True)
