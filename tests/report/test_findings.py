"""The findings: each sentence is tested with data that supports it and data that does not."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

from tests.report.synthetic_tables import build_difference_table, build_table
from xicpipe.report.findings.captions import describe_caption_quality, describe_component_influence
from xicpipe.report.findings.methods import describe_faithfulness, select_primary_tests
from xicpipe.report.findings.significance import adjust_p_values
from xicpipe.report.findings.styles import describe_error_trees, describe_style_quality

CONTROL_CIDER = 0.6


def join_sentences(findings):
    return [" ".join([finding.answer, *finding.evidence]) for finding in findings]


def describe_sweep(scale="relative", half_width=0.02, paired_half_width=None, **curves):
    """Return the finding's text for `curves`, which give each component's CIDEr by σ."""
    rows = []
    for component, curve in curves.items():
        for sigma, cider in ({0: CONTROL_CIDER} | curve).items():
            for reference, metric in product(("machine", "human"), ("BLEU-4", "CIDEr")):
                # Rows that the finding must ignore have the opposite trend.
                value = cider if (reference, metric) == ("human", "CIDEr") else 1 - cider
                rows.append((component, scale, sigma, reference, metric, value))
    influence = build_table(["component", "scale", "sigma", "reference"], rows, half_width)
    max_sigma_scores = {component: curve[max(curve)] for component, curve in curves.items()}
    differences = build_difference_table(
        "component",
        max_sigma_scores | {"no noise": CONTROL_CIDER},
        paired_half_width or 2 * half_width,
        scale=scale,
        reference="human",
    )
    findings = describe_component_influence(influence, differences, {"VF": "the visual features"})
    [text] = join_sentences(findings)
    return text


def describe_styles(cider_by_model, paired_half_width=0.04):
    rows = [(model, "CIDEr", cider) for model, cider in cider_by_model.items()]
    quality = build_table(["model"], rows, dense_captions="densecap")
    differences = build_difference_table("model", cider_by_model, paired_half_width)
    return join_sentences(describe_style_quality(quality, differences))[0]


def build_versus_random(sample_size=100, half_width=0.02, **differences_by_method):
    """Build `versus_random` from each method's (deletion AUC, insertion AUC, missing words)."""
    cells = [
        ("faithfulness", np.nan, None, "deletion_auc"),
        ("faithfulness", np.nan, None, "insertion_auc"),
        ("feature_ablation", 3, "min", "missing"),
    ]
    rows = [
        (method, *cell, difference)
        for method, differences in differences_by_method.items()
        for cell, difference in zip(cells, differences, strict=True)
    ]
    return build_table(["method", "table", "k", "magnitude"], rows, half_width, sample_size)


def list_method_findings(versus_random, paired_half_width=0.04):
    tables = []
    for metric in ("deletion_auc", "insertion_auc"):
        areas = versus_random[versus_random.metric == metric].set_index("method").value
        differences = build_difference_table("method", areas.to_dict(), paired_half_width)
        tables.append(differences.assign(metric=metric))
    return list(describe_faithfulness(versus_random, pd.concat(tables)))


def describe_methods(**arguments):
    """Return the text on the best method, and the text that compares it with chance."""
    return join_sentences(list_method_findings(build_versus_random(**arguments)))


@pytest.mark.parametrize(
    ("vf_cider", "custom_cider", "expected"),
    [
        (0.1, 0.4, "Noise on the visual features (VF) does the most harm: CIDEr falls by 0.500."),
        (0.4, 0.1, "Noise on custom does the most harm: CIDEr falls by 0.500."),
        (0.13, 0.1, "Noise on custom does the most harm, but not clearly more than on VF:"),
        (0.102, 0.1, "Noise on custom ties with noise on VF for the most harm: CIDEr falls"),
        (0.57, 0.7, "No component's noise clearly harms the captions."),
    ],
)
def test_most_influential_component_has_lowest_cider(vf_cider, custom_cider, expected):
    assert describe_sweep(VF={2: vf_cider}, custom={2: custom_cider}).startswith(expected)


def test_paired_difference_is_significant_despite_overlapping_intervals():
    sweep_text = describe_sweep(half_width=0.3, paired_half_width=0.01, a={1: 0.5}, b={1: 0.55})
    assert sweep_text.startswith("Noise on a does the most harm: ")
    style_text = describe_styles({"3m": 0.5, "2mt": 0.49}, paired_half_width=0.001)
    assert style_text.endswith("is ahead of 2MT: the difference is 0.010 [0.009,\u00a00.011].")


def test_inconclusive_sweep_is_reported():
    assert "No other component was swept" in describe_sweep(CT={1: 0.1})
    assert describe_sweep(CT={1: 0.1}, HT={1: 0.5}, half_width=np.nan).startswith("No verdict")
    assert "For HT, there is no clear decrease" in describe_sweep(CT={1: 0.1}, HT={1: 0.59})
    assert "no clear decrease" not in describe_sweep(CT={1: 0.1}, HT={1: 0.5})


def test_order_that_depends_on_sigma_is_reported():
    text = describe_sweep(CT={1: 0.55, 2: 0.1}, WE={1: 0.4, 2: 0.3})
    assert "0.100 [0.080,\u00a00.120] with σ = 2 on CT" in text
    assert "at 1, noise on WE does more harm" in text
    assert "depends on σ" not in describe_sweep(CT={1: 0.41, 2: 0.1}, WE={1: 0.4, 2: 0.3})


def test_absolute_scale_has_a_caveat():
    assert "largest σ differ" in describe_sweep("absolute", CT={1.5: 0.1}, HT={0.375: 0.5})
    assert "have the same σ" in describe_sweep("absolute", CT={1.5: 0.1}, HT={1.5: 0.5})
    assert "equally" not in describe_sweep("relative", CT={1.5: 0.1}, HT={1.5: 0.5})


@pytest.mark.parametrize(
    ("lrp_area", "occlusion_area", "expected"),
    [
        (-0.3, -0.1, "LRP is the most faithful on deletion, by 0.200."),
        (-0.1, -0.3, "Occlusion is the most faithful on deletion, by 0.200."),
        (0.5, -0.1, "Occlusion is the most faithful on deletion, by 0.600."),
        (-0.3, -0.27, "LRP leads on deletion by 0.030, but is not clearly ahead of Occlusion."),
        (-0.01, 0.3, "No method is clearly more faithful than chance on deletion."),
        (0.1, 0.3, "No method is clearly more faithful than chance on deletion."),
    ],
)
def test_most_faithful_method_has_lowest_deletion_auc(lrp_area, occlusion_area, expected):
    text, _ = describe_methods(lrp=(lrp_area, 0, 0), occlusion=(occlusion_area, 0, 0))
    assert text.startswith(expected)


def test_methods_are_compared_by_paired_differences():
    versus_random = build_versus_random(lrp=(-0.27, 0, 0), occlusion=(-0.3, 0, 0))
    finding, _ = list_method_findings(versus_random, paired_half_width=0.01)
    assert finding.answer.startswith("Occlusion is the most faithful")


def test_negligible_lead_is_a_tie_however_significant():
    areas = {"kernel_shap": -0.4494, "lrp": -0.4487, "occlusion": -0.4486, "attention": -0.3}
    versus_random = build_versus_random(**{name: (area, 0, 0) for name, area in areas.items()})
    finding, _ = list_method_findings(versus_random, paired_half_width=0.0001)
    assert finding.answer == (
        "Kernel SHAP ties with LRP and Occlusion on deletion: they differ by at most 0.0008."
    )
    assert "Kernel SHAP and LRP is 0.0007 [0.0006,\u00a00.0008]" in finding.evidence[1]


def test_gain_that_is_clear_alone_is_not_clear_as_the_best_of_many():
    gain = (-0.026, 0, 0)  # p = 0.011
    assert describe_methods(lrp=gain)[0].startswith("LRP is more faithful than chance")
    rivals = {f"method{index}": (0, 0, 0) for index in range(9)}
    assert describe_methods(lrp=gain, **rivals)[0].startswith("No method is clearly")


def test_holm_correction_matches_a_worked_example():
    adjusted = adjust_p_values([0.01, 0.04, np.nan, 0.03, 0.005])
    assert adjusted == pytest.approx([0.04, 0.09, np.nan, 0.09, 0.025], nan_ok=True)


def test_best_method_on_insertion_is_reported():
    text, _ = describe_methods(lrp=(-0.3, 0.1, 0), custom=(-0.1, 0.2, 0))
    assert "is 0.300 [0.280,\u00a00.320], over 100 words" in text
    assert "custom is the most faithful on insertion, by 0.100." in text


@pytest.mark.parametrize(
    ("differences", "expected"),
    [
        (
            (-0.1, 0.1, 0.1),
            "Yes: LRP beats chance in every test. It is better than chance on deletion (+0.100)",
        ),
        (
            (0.1, 0.1, 0.1),
            "In part: LRP beats chance in 2 of 3 tests. It is worse than chance on del",
        ),
        ((-0.1, 0.1, 0.01), "not clearly better or worse on feature ablation (k"),
        ((0.01, -0.1, -0.1), "LRP does not clearly beat chance in any test."),
    ],
)
def test_comparison_with_chance_respects_metric_direction(differences, expected):
    _, chance_text = describe_methods(lrp=differences)
    assert expected in chance_text


def test_negligible_gain_is_not_clear_however_significant():
    best_text, chance_text = describe_methods(lrp=(-0.002, 0.002, 0.002), half_width=1e-6)
    assert best_text.startswith("No method is clearly")
    assert "does not clearly beat chance" in chance_text


def test_verdict_is_withheld_without_an_interval():
    [text] = describe_methods(lrp=(-1, 1, 1), half_width=np.nan)
    assert text.startswith("No verdict")
    assert describe_styles({"3m": 0.9, "3m_no_style": 0.1}, np.nan).startswith("No verdict")
    rows = [("3m", "causal", "tree", "first_guess", 1)]
    table = build_table(["model", "truth", "predictor"], rows, half_width=np.nan)
    assert join_sentences(describe_error_trees(table))[0].startswith("No verdict")


def test_winning_methods_are_counted():
    _, chance_text = describe_methods(lrp=(-0.3, 0.1, 0.1), attention=(-0.1, 0.1, 0))
    assert "in every test: 1 of 2" in chance_text


def test_no_method_is_ranked_without_words():
    for table in [build_versus_random(), build_versus_random(lrp=[np.nan] * 3, sample_size=0)]:
        answers = [finding.answer for finding in list_method_findings(table)]
        assert answers == ["No method could be evaluated."]


def test_selected_ablation_does_not_depend_on_its_value():
    cells = [(9, "min", 0.9), (3, "max", 0.8), (2, "min", 0.0)]
    rows = [
        ("lrp", "feature_ablation", k, magnitude, "missing", value) for k, magnitude, value in cells
    ]
    tests = select_primary_tests(build_table(["method", "table", "k", "magnitude"], rows))
    assert list(tests.test) == ["feature ablation (k\u00a0=\u00a02,\u00a0min)"]
    assert list(tests.value) == [0]


def test_caption_quality_omits_missing_scores():
    table = build_table([], [("BLEU-4", 0.2), ("METEOR", np.nan), ("CIDEr", 0.57), ("SPICE", 0.1)])
    assert join_sentences(describe_caption_quality(table)) == [
        "CIDEr is 0.570 [0.550,\u00a00.590] on 100 test images. BLEU-4 is 0.200 and SPICE is 0.100."
    ]


@pytest.mark.parametrize(
    ("no_style_cider", "no_image_cider", "expected"),
    [
        (0.1, 0.3, "Yes: 3M clearly gains from the style and the image."),
        (0.1, 0.47, "In part: 3M clearly gains only from the style."),
        (0.1, 0.47, "Removing the image makes no clear difference."),
        (0.6, 0.5, "3M does not clearly beat any of its ablations."),
        (0.6, 0.5, "It is clearly better without the style."),
    ],
)
def test_3m_is_compared_with_its_ablations(no_style_cider, no_image_cider, expected):
    cider_by_model = {"3m": 0.5, "3m_no_style": no_style_cider, "3m_no_image": no_image_cider}
    assert expected in describe_styles(cider_by_model)


@pytest.mark.parametrize(
    ("two_mt_cider", "best_model", "expected"),
    [(0.6, "2MT", "is ahead of 3M"), (0.4, "3M", "is ahead of 2MT"), (0.52, "2MT", "not clearly")],
)
def test_3m_is_compared_with_2mt(two_mt_cider, best_model, expected):
    text = describe_styles({"3m": 0.5, "2mt": two_mt_cider})
    assert text.startswith(f"{best_model} has")
    assert expected in text


@pytest.mark.parametrize(
    ("causal_gain", "injected_gain", "expected"),
    [
        (0.1, 0.2, "Yes: the tree beats the constant baseline in every comparison."),
        (-0.6, 0.2, "In part: the tree beats the constant baseline in 1 of 2 comparisons."),
        (-0.6, 0.2, "accuracy is worse for 3M on causal cases (−0.600)."),
        (0.01, -0.01, "The tree never clearly beats the constant baseline."),
        (0.01, -0.01, "beats the baseline in 2 of 2 comparisons"),
        (np.nan, np.nan, "The trees could not be evaluated."),
    ],
)
def test_error_tree_is_compared_with_constant_baseline(causal_gain, injected_gain, expected):
    tree_rows = build_table(
        ["model", "truth", "predictor"],
        [
            ("3m", "causal", "tree", "first_guess", causal_gain),
            ("3m", "planted", "tree", "first_guess", injected_gain),
        ],
    )
    high_gains = tree_rows.assign(value=0.9, ci_low=0.8, ci_high=1, p_value=0)
    table = pd.concat(
        [
            tree_rows,
            high_gains.assign(predictor="learned"),
            high_gains.assign(metric="either_guess"),
        ]
    )
    assert expected in join_sentences(describe_error_trees(table))[0]
