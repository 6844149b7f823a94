"""Render one model's error trees and low-scoring examples as a self-contained HTML page."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from xicpipe.data.images import open_image
from xicpipe.diagnosis.overlap import Overlaps, compute_case_overlaps
from xicpipe.diagnosis.schema import (
    ERROR_SOURCES_BY_TRUTH,
    INPUTS,
    OVERLAP_FORMULAS,
    PREDICTORS,
    VIEWS,
)
from xicpipe.diagnosis.tables import score_predictions
from xicpipe.diagnosis.tree import (
    Condition,
    ErrorTree,
    Leaf,
    TreeNode,
    list_leaves,
    load_error_tree,
)
from xicpipe.errors import InputError
from xicpipe.report.labels import format_key_value
from xicpipe.report.templating import encode_thumbnail, render_template

THUMBNAIL_MAX_SIDE = 160  # In pixels.
OPERATOR_SYMBOLS = {">=": "≥", "<=": "≤", "==": "="}
CONFUSION_MATRIX_PREDICTORS = ("tree", "learned")


def render(
    diagnosed: pd.DataFrame,
    rules: str,
    tree: Path | None,
    photos: Mapping[str, Path],
    model: str,
    dense_source: str,
    origin: str,
    examples: int | None = None,
) -> str:
    """Return the HTML page for the test cases of one model.

    Args:
        diagnosed: The cases that `diagnosis.predictors.diagnose` returned.
        rules: The learned trees' rules, from the same call.
        tree: The tree file that was passed to that call.
        photos: The path of each test image, by image id.
        model: The name of the captioner.
        dense_source: The source of the dense captions, such as "composed".
        origin: The provenance label for the page's footer.
        examples: The maximum number of examples to display. It does not affect any count.
    """
    error_tree = load_error_tree(tree)
    causal_cases = diagnosed[(diagnosed.split == "test") & (diagnosed.truth == "causal")]
    displayed_cases = [
        _describe_case(case, error_tree) for case in causal_cases.iloc[:examples].to_dict("records")
    ]
    image_ids = list(dict.fromkeys(case["image_id"] for case in displayed_cases))
    return render_template(
        "error_trees.html.jinja",
        includes=("error_trees.css",),
        provenance_label=origin,
        model_label=format_key_value("model", model),
        dense_source=dense_source,
        learned_rules=rules,
        custom_tree_name=tree.name if tree else None,
        error_tree=error_tree,
        leaves=list_leaves(error_tree.root),
        inputs=INPUTS,
        summaries={
            truth: _summarize_cases(diagnosed[diagnosed.truth == truth], truth, error_tree)
            for truth in ERROR_SOURCES_BY_TRUTH
        },
        causal_case_count=len(causal_cases),
        displayed_cases=displayed_cases,
        thumbnail_indices={image_id: index for index, image_id in enumerate(image_ids)},
        thumbnail_urls=[_load_thumbnail_url(photos, image_id) for image_id in image_ids],
    )


def _summarize_cases(cases: pd.DataFrame, truth: str, tree: ErrorTree) -> dict[str, Any]:
    """Return the counts and accuracies for the `cases` of one type of ground truth."""
    test_cases = cases[cases.split == "test"]
    return {
        "case_count": len(test_cases),
        "tie_count": test_cases.tied.sum(),
        "sources": ERROR_SOURCES_BY_TRUTH[truth],
        "test_counts": Counter(test_cases.source),
        "validation_counts": Counter(cases.source[cases.split == "val"]),
        "accuracies": {
            predictor: list(
                map(_format_accuracy, score_predictions(test_cases, predictor).values())
            )
            for predictor in PREDICTORS
        },
        "trees": {
            view: _describe_subtree(tree.root, view, Counter(test_cases[f"{view}_leaf"]))
            for view in VIEWS
        },
        "leaf_pair_counts": Counter(
            zip(test_cases.current_leaf, test_cases.others_leaf, strict=True)
        ),
        "confusion_matrices": {
            predictor: Counter(
                zip(test_cases.source, test_cases[f"{predictor}_first"], strict=True)
            )
            for predictor in CONFUSION_MATRIX_PREDICTORS
            if test_cases[f"{predictor}_first"].notna().all()
        },
    }


def _format_accuracy(scores: pd.Series) -> str:
    return f"{scores.mean():.1%}" if scores.notna().any() else "not fitted"


def _describe_subtree(node: TreeNode, view: str, leaf_counts: Counter[str]) -> dict[str, Any]:
    """Return the label, the case count and the children of `node`, recursively."""
    case_count = sum(leaf_counts[leaf.get_name(view)] for leaf in list_leaves(node))
    if isinstance(node, Leaf):
        return {"case_count": case_count, "label": node.get_name(view), "children": {}}
    return {
        "case_count": case_count,
        "label": _format_condition(node.condition),
        "children": {
            "yes": _describe_subtree(node.if_true, view, leaf_counts),
            "no": _describe_subtree(node.if_false, view, leaf_counts),
        },
    }


def _format_condition(condition: Condition) -> str:
    """Return `condition` in set notation, such as "|S ∩ T| > 0?"."""
    right = condition.right
    if isinstance(right, str):
        right = f"|{OVERLAP_FORMULAS[right]}|"
    symbol = OPERATOR_SYMBOLS.get(condition.comparison, condition.comparison)
    return f"|{OVERLAP_FORMULAS[condition.left]}| {symbol} {right}?"


def _describe_case(case: dict[Any, Any], tree: ErrorTree) -> dict[Any, Any]:
    """Return `case` with its path through `tree` in each view, and its captions by other style."""
    paths = {}
    for view, overlaps in compute_case_overlaps(case).items():
        path, leaf = tree.trace_path({name: len(words) for name, words in overlaps.items()})
        stored_leaf_name = case[f"{view}_leaf"]
        if leaf.get_name(view) != stored_leaf_name:
            raise ValueError(
                f"`diagnosed` was computed with another tree: image {case['image_id']!r} has "
                f"{view}_leaf {stored_leaf_name!r}, but `tree` gives {leaf.get_name(view)!r}."
            )
        paths[view] = [
            (_format_condition(condition), outcome, _format_compared_words(condition, overlaps))
            for condition, outcome in path
        ]
    restyled_captions = list(zip(case["other_styles"], case["other_captions"], strict=True))
    return case | {"paths": paths, "restyled_captions": restyled_captions}


def _format_compared_words(condition: Condition, overlaps: Overlaps) -> str:
    """List the words in each overlap that `condition` counts."""
    names = [operand for operand in (condition.left, condition.right) if isinstance(operand, str)]
    return " against ".join(", ".join(sorted(overlaps[name])) or "none" for name in names)


def _load_thumbnail_url(image_paths: Mapping[str, Path], image_id: str) -> str:
    if image_id not in image_paths:
        raise InputError(
            f"Image {image_id!r} has a low-scoring caption but no path in `photos`. Add it."
        )
    return encode_thumbnail(open_image(image_paths[image_id]), THUMBNAIL_MAX_SIDE)
