"""Collecting cases: thresholds, causal ground truth and fault injection."""

import re
from collections import Counter
from itertools import chain
from pathlib import Path

import pandas as pd
import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

from tests.programs import require_program
from xicpipe.diagnosis.ground_truth import (
    compute_thresholds,
    identify_error_source,
    is_below,
    select_best_styles,
)
from xicpipe.diagnosis.trials import Example, Trial, TrialRunner
from xicpipe.errors import InputError
from xicpipe.metrics.java import find_java
from xicpipe.models.stylish.examples import Request
from xicpipe.storage.parquet import read_parquet, write_parquet

DOCS_PAGE = Path(__file__).parents[2] / "docs" / "error-trees.md"


@pytest.fixture(scope="module")
def captioner(create_captioner):
    return create_captioner()


@pytest.fixture(scope="module")
def cases(captioner):
    return captioner.collect_cases()


def select_injected(cases):
    return cases[cases.truth == "planted"]


@pytest.mark.parametrize("split", ["val", "test"])
def test_causal_sources_match_scripted_errors(cases, split):
    causal = cases[(cases.truth == "causal") & (cases.split == split)]
    sources = {
        (int(case.image_id.removeprefix(split)), case.style): case.source
        for case in causal[~causal.tied].itertuples()
    }
    expected = {(0, "grim"): "style"}
    for style in ("calm", "grim"):
        expected |= {(1, style): "dense", (2, style): "image", (3, style): "other"}
    assert sources == expected
    assert list(causal.image_id[causal.tied]) == [f"{split}4"] * 2


def test_ties_are_broken_uniformly():
    scores = {"style": 0.2, "dense": 0.5, "image": 0.5 - 1e-9}
    outcome_counts = Counter(
        identify_error_source(Example("test", str(index), "calm"), scores, threshold=0.5, seed=0)
        for index in range(400)
    )
    assert set(outcome_counts) == {("dense", True), ("image", True)}
    assert min(outcome_counts.values()) > 160


def test_best_replacement_is_the_source_only_if_it_reaches_the_threshold():
    example = Example("test", "1", "calm")
    scores = {"style": 0.5, "dense": 0.4, "image": 0.6}
    assert identify_error_source(example, scores, threshold=0.3, seed=0) == ("image", False)
    assert identify_error_source(example, scores, threshold=0.7, seed=0) == ("other", False)


def test_injected_case_swaps_one_input_and_records_the_request(captioner, cases):
    injected = select_injected(cases)
    assert set(injected.groupby(["split", "source"]).size()) == {4}
    assert len(injected) == 24
    for case in injected.itertuples():
        original = Request(case.image_id, case.image_id, case.style)
        request = Request(case.given_image, case.given_dense, case.given_style)
        swapped_inputs = [
            name for name in Request._fields if getattr(original, name) != getattr(request, name)
        ]
        assert swapped_inputs == [case.source]
        assert captioner.generate_caption(*original) != captioner.WRONG_CAPTION
        assert case.bleu < 0.7
        assert request.image.startswith(case.split)
        assert request.dense.startswith(case.split)
        assert case.caption == captioner.generate_caption(*request)
        assert case.dense_captions == captioner.dense_captions[request.dense]
        assert case.references == captioner.references[case.split][case.image_id, case.style]
        [other_style] = {"calm", "grim"} - {request.style}
        assert case.other_styles == [other_style]
        restyled = request._replace(style=other_style)
        assert case.other_captions == [captioner.generate_caption(*restyled)]


def test_ignored_input_is_logged_and_other_sources_are_balanced(create_captioner, caplog):
    injected = select_injected(create_captioner(ignores_dense=True).collect_cases(planted=100))
    # Only the 12 correct "calm" examples lose a matching word in the other style.
    assert Counter(injected.source[injected.split == "test"]) == {"style": 12, "image": 12}
    assert not injected.duplicated(["image_id", "style", "source"]).any()
    assert "dense faults in the test split gave 0 of 100" in caplog.text


def test_captions_are_generated_once_and_only_when_required(create_captioner):
    styles = ["calm", *(f"mood{index}" for index in range(7))]
    captioner = create_captioner(image_count=200, styles=styles)
    cases = captioner.collect_cases()
    requests = list(chain.from_iterable(captioner.calls))
    assert len(requests) == len(set(requests))
    assert len(captioner.calls) <= 6
    example_count = 2 * 200 * len(styles)
    assert len(requests) - example_count < 2 * (cases.truth == "causal").sum() + 6 * 4 * 10
    for case in cases.itertuples():
        assert case.other_styles == [style for style in styles[:5] if style != case.given_style]


def test_cases_depend_on_seed_but_not_on_reference_order(create_captioner, cases):
    captioner = create_captioner()
    captioner.references = {
        split: dict(reversed(references.items()))
        for split, references in captioner.references.items()
    }
    pd.testing.assert_frame_equal(captioner.collect_cases(), cases)
    reseeded = captioner.collect_cases(seed=1)
    assert list(select_injected(reseeded).image_id) != list(select_injected(cases).image_id)


def test_cases_round_trip_through_parquet(cases, tmp_path):
    write_parquet(cases, tmp_path / "cases.parquet")
    pd.testing.assert_frame_equal(read_parquet(tmp_path / "cases.parquet"), cases)


def test_zero_median_gives_no_cases(create_captioner):
    captioner = create_captioner(image_count=4)  # Over half of these examples score 0.
    assert captioner.collect_cases().empty


def test_invalid_inputs_are_rejected_before_generation(create_captioner):
    single_style = create_captioner(styles=["calm"])
    missing_dense = create_captioner()
    del missing_dense.dense_captions["test3"]
    empty_validation = create_captioner()
    empty_validation.references["val"] = {}
    for captioner, message in [
        (single_style, "another style"),
        (missing_dense, "test3"),
        (empty_validation, "val split"),
    ]:
        with pytest.raises(InputError, match=message):
            captioner.collect_cases()
        assert not captioner.calls


def test_sentence_bleu_matches_pycocoevalcap():
    require_program("java")
    captions = ["The dog's ball!", "a a a dog", "", "dog", "I can't see (it), man", "two cats"]
    references = ["A dog's red ball.", "I can't see a dog, or the ball, from here"]
    # Each image id is the caption that the generator returns for it.
    examples = [Example("test", caption, "calm") for caption in captions]
    runner = TrialRunner(
        lambda requests: [request.image for request in requests],
        dict.fromkeys(examples, references),
        find_java(),
    )
    runner.score_trials(Trial(example, example.request) for example in examples)

    annotations = {"references": [{"caption": reference} for reference in references]}
    annotations |= {index: [{"caption": caption}] for index, caption in enumerate(captions)}
    tokenized = PTBTokenizer().tokenize(annotations)
    tokenized_references = tokenized.pop("references")
    _, [expected] = Bleu(1).compute_score(
        dict.fromkeys(tokenized, tokenized_references), tokenized, verbose=0
    )
    assert list(runner.bleu_scores.values()) == pytest.approx(expected, abs=1e-12)


def test_bleu_smoothing_does_not_affect_threshold_comparison():
    assert not is_below((1 + 1e-15) / (2 + 1e-9), (2 + 1e-15) / (4 + 1e-9))
    assert is_below(0.4999, 0.5)


@pytest.mark.parametrize(
    ("grim_reference_counts", "expected"),
    [((1, 1, 1), [0.2] * 3 + [0.8] * 3), ((5, 5, 5), [0.5] * 6), ((5, 4, 5), [0.5] * 6)],
)
def test_threshold_is_per_style_if_reference_counts_differ(grim_reference_counts, expected):
    examples = [
        Example("test", str(index), style) for style in ("grim", "calm") for index in range(3)
    ]
    scores = dict(zip(examples, [0.1, 0.2, 0.3, 0.7, 0.8, 0.9], strict=True))
    references = {
        example: ["text"] * count
        for example, count in zip(examples, (*grim_reference_counts, 5, 5, 5), strict=True)
    }
    thresholds = compute_thresholds(scores, references)
    assert [thresholds[example] for example in examples] == pytest.approx(expected)


def test_best_styles_are_selected_on_validation_split():
    scores = {Example("val", "1", style): index / 10 for index, style in enumerate("abcdefg")}
    scores |= {Example("test", "2", "a"): 1.0, Example("test", "2", "z"): 1.0}
    assert select_best_styles(scores) == list("gfedc")
    two_style_scores = {Example("val", "1", "b"): 0.0, Example("test", "2", "a"): 1.0}
    assert select_best_styles(two_style_scores) == ["b", "a"]


def test_threshold_is_computed_per_split(create_captioner):
    captioner = create_captioner()
    # Keep only images 0 to 4, whose captions are wrong, so that the validation median is 0.
    captioner.references["val"] = dict(list(captioner.references["val"].items())[:10])
    cases = captioner.collect_cases(planted=0)
    assert Counter(zip(cases.truth, cases.split, strict=True)) == {("causal", "test"): 9}


def test_documented_example_detects_injected_faults(create_captioner):
    require_program("java")
    captioner = create_captioner()
    namespace = {
        "generate": captioner.generate_captions,
        "references": captioner.references,
        "dense": captioner.dense_captions,
    }
    [code] = re.findall(r"```python\n(.*?)```", DOCS_PAGE.read_text(encoding="utf-8"), re.DOTALL)
    exec(code, namespace)
    table = namespace["tables"].error_trees(namespace["diagnosed"], namespace["Bootstrap"](100, 0))
    rows = table.query("truth == 'planted' and metric == 'first_guess'")
    accuracies = rows.set_index("predictor").value
    assert accuracies["learned"] > accuracies["constant"] == pytest.approx(1 / 3)
