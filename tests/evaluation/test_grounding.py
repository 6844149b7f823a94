"""`by_grounding` shows a word as hallucinated only if ground truth lacks its object."""

import pandas as pd

from xicpipe.data.annotations import ObjectAnnotation
from xicpipe.evaluation.tables import build_grounding_table
from xicpipe.metrics.bootstrap import Bootstrap
from xicpipe.report.latex import format_latex

OBJECT_WORDS = pd.DataFrame(
    [("a", 1, "star", True), ("a", 4, "moons", False), ("b", 1, "moon", False)],
    columns=["image_id", "position", "word", "referenced"],
)
OBSERVATIONS = OBJECT_WORDS[["image_id", "position"]].assign(
    table="faithfulness", method="lrp", k=None, magnitude=None, metric="pointing", value=[1, 0.5, 0]
)
ANNOTATIONS = {
    image_id: [ObjectAnnotation(name, "red", (0, 0, 1, 1)) for name in names]
    for image_id, names in {"a": ["star", "moon"], "b": ["star"]}.items()
}


def test_ground_truth_separates_unreferenced_from_hallucinated_words():
    table = build_grounding_table(OBSERVATIONS, OBJECT_WORDS, Bootstrap(100, 0), ANNOTATIONS)
    values = table.set_index("words").value.to_dict()
    assert values == {"referenced": 1, "unreferenced": 0.5, "hallucinated": 0}
    assert "hallucinated & 0.000" in format_latex("by_grounding", table, "record")


def test_without_ground_truth_the_released_value_is_displayed_as_unreferenced():
    table = build_grounding_table(OBSERVATIONS, OBJECT_WORDS, Bootstrap(100, 0))
    assert table.set_index("words").value.to_dict() == {"referenced": 1, "hallucinated": 0.25}
    latex = format_latex("by_grounding", table, "record")
    assert "unreferenced & 0.250" in latex
    assert "hallucinated" not in latex
