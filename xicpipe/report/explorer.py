"""The explorer: a self-contained HTML page of explanations.

This module serializes the explanations to JSON, and `templates/explorer.js` renders them.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jinja2.utils import htmlsafe_json_dumps

from xicpipe.features.regions import NO_LABEL
from xicpipe.report.explanation import ImageExplanation, Term, select_outlined_regions
from xicpipe.report.templating import encode_thumbnail, read_template, render_template

TEMPLATE = "explorer.html.jinja"
SCRIPT = "explorer.js"
STYLESHEET = "explorer.css"
THUMBNAIL_MAX_SIDE = 480  # Pixels.
SWEEP_COLUMNS = ["scale", "seed", "component", "sigma", "caption"]


def render_explorer(
    explanations: Sequence[ImageExplanation], provenance_label: str, introduction: str = ""
) -> str:
    """Return the page's HTML. An `introduction` adds a header with a link to the report."""
    entries = [_serialize_explanation(explanation) for explanation in explanations]
    return render_template(
        TEMPLATE,
        provenance_label=provenance_label,
        introduction=introduction,
        data=htmlsafe_json_dumps(entries, separators=(",", ":"), allow_nan=False),
        script=read_template(SCRIPT),
        style=read_template(STYLESHEET),
    )


def _serialize_explanation(explanation: ImageExplanation) -> dict[str, Any]:
    image = explanation.image
    sweep_captions = explanation.sweep_captions
    return {
        "name": explanation.name,
        "note": explanation.note,
        "image": None if image is None else encode_thumbnail(image, THUMBNAIL_MAX_SIDE),
        "size": explanation.size,
        "boxes": explanation.normalized_boxes.round(4).tolist(),
        "labels": [explanation.get_region_name(index) for index in range(len(explanation.labels))],
        "terms": [
            {"text": term.text, "object": term.label != NO_LABEL} for term in explanation.terms
        ],
        "methods": [_serialize_method(explanation, method) for method in explanation.rankings],
        "ablations": _serialize_ablations(explanation),
        "noise": (
            []
            if sweep_captions is None
            else sweep_captions[SWEEP_COLUMNS].to_numpy(object).tolist()
        ),
        "references": list(explanation.references),
    }


def _serialize_method(explanation: ImageExplanation, method: str) -> dict[str, Any]:
    """Serialize one method's attributions. Each list has one item per term."""
    ranked_words = explanation.rankings[method]
    preceding = explanation.preceding.get(method)
    return {
        "name": method,
        "relevance": [_round_values(word.relevance) for word in ranked_words],
        "marks": [list(select_outlined_regions(word).items()) for word in ranked_words],
        "preceding": None if preceding is None else _sum_by_term(preceding, explanation.terms),
    }


def _sum_by_term(preceding: np.ndarray, terms: Sequence[Term]) -> list[list[float]]:
    """Sum the word-to-word relevance [W, 1 + W] over the words of each term.

    A term's row holds the relevance of the start token, of each earlier term, and of itself.
    """
    row_starts = [term.position for term in terms]
    column_starts = [0, *(start + 1 for start in row_starts)]  # Column 0 is the start token.
    sums = np.add.reduceat(np.add.reduceat(preceding, row_starts), column_starts, axis=1)
    return [_round_values(row[: term_index + 2]) for term_index, row in enumerate(sums)]


def _serialize_ablations(explanation: ImageExplanation) -> dict[str, Any] | None:
    """Serialize the ablations, with captions and region sets deduplicated to limit the page size.

    `cells[method][term][rule]` is the index of a region set, followed by three values for each
    magnitude: the index of the caption, whether the word is missing, and the log-probability drop.
    """
    ablations = explanation.ablations
    if ablations is None:
        return None
    caption_indices, captions = ablations.caption.factorize()
    region_set_indices, region_sets = ablations.regions.factorize()
    rule_indices, rules = pd.MultiIndex.from_frame(ablations[["table", "k"]]).factorize()
    methods = list(explanation.rankings)
    term_indices = {term.position: index for index, term in enumerate(explanation.terms)}

    cells: list[list[dict[int, list[float]]]] = [[{} for _ in term_indices] for _ in methods]
    rows = zip(
        ablations.method.map(methods.index),
        ablations.position.map(term_indices),
        rule_indices.tolist(),
        region_set_indices.tolist(),
        caption_indices.tolist(),
        ablations.missing.astype(int),
        ablations.logprob_drop.astype(float).round(2),
        strict=True,
    )
    for method_index, term_index, rule_index, region_set_index, *outcome in rows:
        cell = cells[method_index][term_index].setdefault(rule_index, [region_set_index])
        cell.extend(outcome)
    return {
        "rules": [(table, int(k)) for table, k in rules],
        "magnitudes": ablations.magnitude.unique().tolist(),
        "sets": region_sets.tolist(),
        "captions": captions.tolist(),
        "cells": cells,
    }


def _round_values(values: Iterable[float]) -> list[float]:
    """Round to three significant digits."""
    return [float(f"{value:.3g}") for value in values]
