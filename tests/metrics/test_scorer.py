"""The scorer's public interface, on the `java` of the PATH."""

import numpy as np
import pandas as pd
import pytest

from xicpipe.errors import InputError
from xicpipe.metrics import corpus
from xicpipe.metrics import scorer as scorer_module
from xicpipe.metrics.meteor import MeteorAligner
from xicpipe.metrics.tokenization import tokenize_captions

REFERENCES = {
    "dog": ["A brown dog runs on the grass.", "The puppy is running."],
    "cat": ["A cat sleeps on a red sofa.", "A sleeping kitten.", "Cat on a couch"],
    "bus": ["Two men get on a big bus."],
    "blank": [""],
}
IMAGE_IDS = ["dog", "cat", "bus"]
CAPTIONS = ["a dog runs on grass", "a cat on a couch", "men get on a bus"]


@pytest.fixture(scope="module")
def references(scorer):
    return scorer.prepare(REFERENCES)


@pytest.fixture(scope="module")
def baseline_table(scorer, references):
    """Return the statistics of `CAPTIONS`."""
    return scorer.statistics(references, IMAGE_IDS, CAPTIONS)


def test_scores_do_not_depend_on_the_java_version(scorer, references):
    # These captions need all three Java programs: PTB, and METEOR's normalizer and aligner.
    captions = ["A puppy's running (fast).", "A café cat on a couch", "men get on a large coach"]
    scores_on_java_17 = {
        "BLEU-1": 0.568476395468,
        "BLEU-2": 0.438040481570,
        "BLEU-3": 0.375961443680,
        "BLEU-4": 0.312741977697,
        "METEOR": 0.429425523552,
        "ROUGE-L": 0.606447429328,
        "CIDEr": 2.374553083462,
        "MS-F1": 0.701826250213,
    }
    totals = scorer.statistics(references, IMAGE_IDS, captions).sum().to_numpy()
    assert corpus.scores(totals) == pytest.approx(scores_on_java_17, abs=1e-11)


def test_duplicate_pairs_are_scored_once_and_keep_their_order(
    scorer, references, baseline_table, monkeypatch
):
    scored_captions = []
    compute_statistics = MeteorAligner.compute_statistics

    def record_captions(aligner, reference_groups, captions):
        scored_captions.extend(captions)
        return compute_statistics(aligner, reference_groups, captions)

    monkeypatch.setattr(MeteorAligner, "compute_statistics", record_captions)
    monkeypatch.setattr(scorer_module, "PAIRS_PER_BATCH", 2)
    indices = np.random.default_rng(0).integers(3, size=1_000_000).tolist()
    image_ids = [IMAGE_IDS[index] for index in indices]

    table = scorer.statistics(references, image_ids, [CAPTIONS[index] for index in indices])

    assert sorted(scored_captions) == sorted(CAPTIONS)
    assert tuple(table.columns) == corpus.COLUMNS
    assert np.array_equal(table, baseline_table.to_numpy()[indices])


def test_row_does_not_depend_on_the_rest_of_the_batch(scorer, references):
    image_ids = ["cat", "dog", "dog"]
    captions = ["zebra yak yak", "yak dog dog zebra runs", "cat"]
    table = scorer.statistics(references, image_ids, captions)
    assert np.array_equal(scorer.statistics(references, image_ids[1:2], captions[1:2]), table[1:2])


def test_series_are_read_by_position(scorer, references, baseline_table):
    frame = pd.DataFrame({"id": IMAGE_IDS, "caption": CAPTIONS}, index=[2, 0, 1])
    assert scorer.statistics(references, frame["id"], frame["caption"]).equals(baseline_table)


def test_line_breaks_are_read_as_spaces(scorer, references, baseline_table):
    line_breaks = ["\r\n", *"\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029"]
    captions = [
        caption.replace(" ", line_break) + line_break
        for line_break in line_breaks
        for caption in CAPTIONS
    ]
    table = scorer.statistics(references, IMAGE_IDS * len(line_breaks), captions)
    assert np.array_equal(table, np.tile(baseline_table, (len(line_breaks), 1)))


@pytest.mark.slow
def test_no_code_point_misaligns_the_tokenizer_output(java):
    captions = [f"left {chr(code_point)} right {code_point}" for code_point in range(0x10000)]
    for code_point, tokens in enumerate(tokenize_captions(java, captions).values()):
        assert tokens.startswith("left")
        assert tokens.endswith(f"right {code_point}")


def test_meteor_field_separator_does_not_split_a_reference(scorer):
    # PTB keeps a tag as one token, including any "|||" in it.
    texts = ["a dog ||| a cat", "a dog <i j='|||'> a cat"]
    references = scorer.prepare({text: [text] for text in texts})
    assert "|||" in references.sentences[1][0]
    table = scorer.statistics(references, texts, texts)
    assert corpus.scores(table.to_numpy())["METEOR"] == pytest.approx([1, 1])


def test_empty_captions_and_references_are_counted_and_score_zero(scorer, references):
    table = scorer.statistics(references, ["dog", "dog", "blank"], ["", " ... ", "a dog"])
    assert table["count"].tolist() == [1, 1, 1]
    for metric, values in corpus.scores(table.to_numpy()).items():
        assert values == pytest.approx([0, 0, 0], abs=1e-6), metric


def test_empty_input_gives_no_rows_and_nan_scores(scorer, references):
    table = scorer.statistics(references, [], [])
    assert table.shape == (0, len(corpus.COLUMNS))
    assert np.isnan(list(corpus.scores(table.sum().to_numpy()).values())).all()


def test_nan_statistics_give_nan_scores(baseline_table):
    totals = baseline_table.sum().to_numpy()
    totals = np.where(baseline_table.columns == "count", totals, np.nan)
    assert np.isnan(list(corpus.scores(totals).values())).all()


@pytest.mark.parametrize(
    "text", ["一只狗在草地上跑。", "犬が走っている", "หมาวิ่ง", "男人在用iPhone"]
)
def test_scripts_without_spaces_are_rejected(scorer, references, text):
    with pytest.raises(InputError, match="without spaces"):
        scorer.prepare({"dog": [text]})
    with pytest.raises(InputError, match="without spaces"):
        scorer.statistics(references, ["dog"], [text])


def test_english_caption_may_quote_chinese_text(java):
    caption = "A sign says 出口."
    assert tokenize_captions(java, [caption]) == {caption: "a sign says 出口"}


@pytest.mark.parametrize(
    ("invalid_references", "message"),
    [
        ({}, "no references"),
        ({"dog": []}, "'dog' needs a list"),
        ({"dog": "a dog"}, "'dog' needs a list"),
        ({"dog": [float("nan")]}, "nan, not text"),
    ],
)
def test_invalid_references_are_rejected(scorer, invalid_references, message):
    with pytest.raises(InputError, match=message):
        scorer.prepare(invalid_references)


def test_error_names_an_image_without_references(scorer, references):
    with pytest.raises(InputError, match=r"'dog\.jpg' has a caption but no references"):
        scorer.statistics(references, ["dog.jpg"], ["a dog"])
