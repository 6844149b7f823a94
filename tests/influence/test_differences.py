"""Paired differences, which detect effects that are small relative to the variance over images."""

import numpy as np
import pandas as pd
import pytest

from xicpipe.influence.tables import build_difference_table
from xicpipe.metrics.bootstrap import Bootstrap
from xicpipe.style.scores import compare_models

BASELINE_SCORES = np.random.default_rng(0).uniform(1, 9, 40)  # The CIDEr of each image.
BOOTSTRAP = Bootstrap(200, 0)


def test_each_component_is_compared_at_its_maximum_sigma():
    mean_drops = {("VF", 0): 0, ("VF", 1): 0.9, ("VF", 2): 0.3, ("HT", 0): 0, ("HT", 0.5): 0.1}
    rows = [
        (
            component,
            "absolute",
            sigma,
            "human",
            str(index),
            score - mean_drop * seed_factor * (0.9, 1.1)[index % 2],
        )
        for (component, sigma), mean_drop in mean_drops.items()
        for index, score in enumerate(BASELINE_SCORES)
        for seed_factor in (0.5, 1.5)
    ]
    columns = ["component", "scale", "sigma", "reference", "image_id", "cider"]

    table = build_difference_table(pd.DataFrame(rows, columns=columns), BOOTSTRAP)

    expected = {("HT", "VF"): 0.2, ("HT", "no noise"): -0.1, ("VF", "no noise"): -0.3}
    assert dict(table.set_index(["component", "other"]).value) == pytest.approx(expected)
    assert (table.ci_high - table.ci_low).max() < 0.03


def test_models_are_paired_by_example():
    examples = [
        (str(index), style, score)
        for index, score in enumerate(BASELINE_SCORES)
        for style in "abc"[: 1 + index % 3]
    ]
    first = pd.DataFrame(examples, columns=["image_id", "style", "cider"]).assign(model="3m")
    is_degraded = first["style"] == "c"
    second = first.assign(model="2mt", cider=first.cider - is_degraded)

    (row,) = compare_models(pd.concat([first, second[::-1]]), BOOTSTRAP).itertuples()

    assert (row.model, row.other, row.n) == ("3m", "2mt", len(first))
    assert row.value == pytest.approx(is_degraded.mean())
    assert 0 < row.ci_low < row.value < row.ci_high
    assert compare_models(first, BOOTSTRAP).empty
