"""Explanations as one figure: each image, followed by a heatmap for each word and method.

The figure is 1 × 1 inch, so figure coordinates are inches. Content is placed downwards from y = 0,
outside the figure's bounds, and `bbox_inches="tight"` crops the file to that content.
"""

import textwrap
from collections.abc import Sequence
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.patheffects import withStroke
from PIL import Image

from xicpipe.errors import InputError, suggest_name
from xicpipe.evaluation.ranking import RankedWord
from xicpipe.features.regions import NO_LABEL
from xicpipe.report.explanation import NEGATIVE_TAG, ImageExplanation, select_outlined_regions

POSITIVE_COLOR = "#E69F00"
NEGATIVE_COLOR = "#56B4E9"
SECONDARY_TEXT_COLOR = "#56606B"
LUMA_WEIGHTS = (0.3, 0.59, 0.11)  # Those of the CSS `saturation` blend mode, as in the explorer.
MAX_SHADE_OPACITY = 0.6  # Of the black overlay on a region with no positive relevance.
MAX_PANELS = 150  # Includes the first column, which holds the original image.
HEATMAPS_PER_ROW = 4
PANEL_INCHES = 2.4
GAP_INCHES = 0.14
LINE_INCHES = 0.17
LEGEND = "Brightness and saturation show a region’s support for the word. A dashed one opposes it."
# The corner of an outline that holds its tag, so that the tags of identical boxes do not overlap.
TAG_CORNERS = {
    "1": ("left", "top"),
    "2": ("right", "top"),
    "3": ("left", "bottom"),
    NEGATIVE_TAG: ("right", "bottom"),
}
# Captions and file names may contain `$`, which must not start mathtext.
RC_PARAMS = {"text.parse_math": False, "text.usetex": False, "font.size": 8.5, "pdf.fonttype": 42}


class Heatmap(NamedTuple):
    """One method's attribution of one term."""

    method: str
    word: RankedWord


def save_explanation_figure(
    explanations: Sequence[ImageExplanation],
    words: Sequence[str],
    provenance_label: str,
    path: Path,
) -> None:
    """Write a PNG or PDF figure of `words` or, if it is empty, of the object words."""
    _check_words(explanations, words)
    grids = [_arrange_heatmaps(explanation, words) for explanation in explanations]
    panel_count = sum(1 + len(row) for rows in grids for row in rows)
    if panel_count > MAX_PANELS:
        raise InputError(
            f"The figure would have {panel_count} panels, and the limit is {MAX_PANELS}. "
            "Select fewer images, words or methods, or write HTML."
        )
    with rc_context(RC_PARAMS):  # type: ignore[arg-type]
        figure = Figure(figsize=(1, 1))
        top = 0.0
        for index, (explanation, rows) in enumerate(zip(explanations, grids, strict=True)):
            if index > 0:
                top += GAP_INCHES
            top = _draw_explanation(figure, explanation, rows, top)
        footer = f"{LEGEND} ({provenance_label})"
        figure.text(0, -top, footer, va="top", size=7, color=SECONDARY_TEXT_COLOR)
        is_pdf = path.suffix.lower() == ".pdf"
        figure.savefig(
            path,
            dpi=200 if is_pdf else 110,
            bbox_inches="tight",
            facecolor="w",
            metadata={"CreationDate": None} if is_pdf else {},  # Makes the file reproducible.
        )


def _check_words(explanations: Sequence[ImageExplanation], words: Sequence[str]) -> None:
    valid_words: set[str] = set()
    for explanation in explanations:
        valid_words.update(explanation.words, (term.text for term in explanation.terms))
    for word in words:
        if word not in valid_words:
            hint = suggest_name(word, valid_words) or f" The first is “{explanations[0].caption}”."
            raise InputError(f"No caption contains the word `{word}`.{hint}")


def _select_term_indices(explanation: ImageExplanation, words: Sequence[str]) -> list[int]:
    """Select the terms that match `words`. The default is the object words, or else all terms."""
    terms = explanation.terms
    if words:
        return [
            index
            for index, term in enumerate(terms)
            if not {term.text, *term.text.split()}.isdisjoint(words)
        ]
    object_indices = [index for index, term in enumerate(terms) if term.label != NO_LABEL]
    return object_indices or list(range(len(terms)))


def _arrange_heatmaps(
    explanation: ImageExplanation, words: Sequence[str]
) -> list[tuple[Heatmap, ...]]:
    """Return at least one row. With several methods and rows, each term starts a new row."""
    heatmaps_by_term = [
        [Heatmap(method, ranking[index]) for method, ranking in explanation.rankings.items()]
        for index in _select_term_indices(explanation, words)
    ]
    heatmaps = [heatmap for group in heatmaps_by_term for heatmap in group]
    if len(explanation.rankings) == 1 or len(heatmaps) <= HEATMAPS_PER_ROW:
        return list(batched(heatmaps, HEATMAPS_PER_ROW)) or [()]
    return [row for group in heatmaps_by_term for row in batched(group, HEATMAPS_PER_ROW)]


def _draw_explanation(
    figure: Figure, explanation: ImageExplanation, rows: Sequence[Sequence[Heatmap]], top: float
) -> float:
    """Draw one image's caption and panels from `top` downwards, and return their lower edge."""
    aspect_ratio = explanation.size[0] / explanation.size[1]
    panel_height = min(PANEL_INCHES / aspect_ratio, PANEL_INCHES)
    panel_width = panel_height * aspect_ratio
    column_width = max(panel_width, 0.75 * PANEL_INCHES) + GAP_INCHES

    def draw_panel(heatmap: Heatmap | None, left: float, bottom: float) -> int:
        """Draw a heatmap, or the original image for None. Return the line count of its text."""
        axes = figure.add_axes((left, bottom, panel_width, panel_height))
        if heatmap is None:
            _show_pixels(axes, _get_pixels(explanation))
            text = f"{explanation.name}\n{explanation.note}"
        else:
            text = _draw_heatmap(axes, explanation, heatmap)
        line_width = int(14 * column_width)  # About 14 characters fit in an inch.
        text = "\n".join(textwrap.fill(line, line_width) for line in text.splitlines())
        figure.text(left, bottom - 0.07, text, va="top", linespacing=1.35)
        return 1 + text.count("\n")

    column_count = max(2, 1 + len(rows[0]))
    heading = textwrap.fill(f"“{explanation.caption}”", int(8 * column_width * column_count))
    figure.text(0, -top, heading, va="top", size=14, weight="bold")
    top += 0.26 * heading.count("\n") + 0.62
    for row_index, row in enumerate(rows):
        bottom = -top - panel_height
        line_count = draw_panel(None, 0, bottom) if row_index == 0 else 0
        for column, heatmap in enumerate(row, 1):
            line_count = max(line_count, draw_panel(heatmap, column * column_width, bottom))
        margin = 0.45 if row_index + 1 < len(rows) else 0.15
        top += panel_height + LINE_INCHES * line_count + margin
    return top


def _draw_heatmap(axes: Axes, explanation: ImageExplanation, heatmap: Heatmap) -> str:
    """Draw the heatmap with its title and outlines, and return the text to print below it."""
    word = heatmap.word
    boxes = explanation.normalized_boxes
    _show_pixels(axes, _shade_by_relevance(_get_pixels(explanation), boxes, word.relevance))

    title = axes.annotate(word.word, (0, 1), (0, 4), "axes fraction", "offset points", va="bottom")
    title.set(size=12, weight="bold")
    subtitle = heatmap.method
    if sum(term.text == word.word for term in explanation.terms) > 1:
        subtitle = f"(word {word.position + 1}) {subtitle}"
    axes.annotate(
        subtitle, (1, 0), (6, 1), title, "offset points", va="bottom", color=SECONDARY_TEXT_COLOR
    )

    tags = select_outlined_regions(word)
    for region, tag in reversed(tags.items()):  # The top-ranked outline is drawn last.
        _draw_outline(axes, boxes[region], tag)
    lines = [
        f"{tag}  {explanation.get_region_name(region)}  {word.relevance[region]:+.3g}"
        for region, tag in tags.items()
    ]
    return "\n".join(lines) or "No region stands out."


def _shade_by_relevance(pixels: np.ndarray, boxes: np.ndarray, relevance: np.ndarray) -> np.ndarray:
    """Desaturate and darken `pixels` [H, W, 3] by the same formula as the explorer.

    A pixel follows the most relevant region that contains it. `boxes` [V, 4] are normalized.
    """
    height, width = pixels.shape[:2]
    pixel_boxes = (boxes * (width, height, width, height)).round().astype(int)
    max_magnitude = abs(relevance).max() or 1
    weights = np.zeros((height, width))
    for (left, top, right, bottom), value in zip(pixel_boxes, relevance, strict=True):
        region_weights = weights[top:bottom, left:right]
        np.maximum(region_weights, value / max_magnitude, out=region_weights)
    intensity = weights[..., None] ** 2
    gray = (pixels @ LUMA_WEIGHTS)[..., None]
    desaturated = gray + intensity * (pixels - gray)
    return (desaturated * (1 - MAX_SHADE_OPACITY * (1 - intensity))).round().astype(np.uint8)


def _draw_outline(axes: Axes, box: np.ndarray, tag: str) -> None:
    left, top, right, bottom = box
    is_negative = tag == NEGATIVE_TAG
    color = NEGATIVE_COLOR if is_negative else POSITIVE_COLOR
    line_width = 2.4 if tag == "1" else 1.2
    outline = Rectangle((left, top), right - left, bottom - top, fill=False, clip_on=False)
    outline.set(
        edgecolor=color, linestyle="--" if is_negative else "-", linewidth=line_width, snap=False
    )
    outline.set_path_effects([withStroke(linewidth=line_width + 0.8, foreground="k")])
    axes.add_patch(outline)

    horizontal, vertical = TAG_CORNERS[tag]
    x = left if horizontal == "left" else right
    y = top if vertical == "top" else bottom
    background = {"boxstyle": "square,pad=0.12", "fc": color, "ec": "k", "lw": 0.5}
    axes.text(x, y, tag, ha=horizontal, va=vertical, weight="bold", size=8, bbox=background)


def _get_pixels(explanation: ImageExplanation) -> np.ndarray:
    """Return the image's pixels, or a white square if its file is unavailable."""
    return np.asarray(explanation.image or Image.new("RGB", (400, 400), "white"))


def _show_pixels(axes: Axes, pixels: np.ndarray) -> None:
    axes.imshow(pixels, extent=(0, 1, 1, 0), aspect="auto")
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set(color="0.8", linewidth=0.5, zorder=0)
