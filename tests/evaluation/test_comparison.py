"""The intervals of `xicpipe compare`, where few images contribute."""

import numpy as np
import pandas as pd

from xicpipe.evaluation.comparison import StudyRows, build_comparison_table
from xicpipe.metrics.bootstrap import Bootstrap

IMAGE_IDS = [f"image{index:02}" for index in range(60)]


def create_study(image_count):
    rows = pd.DataFrame({"image_id": IMAGE_IDS[:image_count]}).assign(
        table="faithfulness",
        method="lrp",
        metric="deletion_auc",
        value=np.random.default_rng(image_count).random(image_count),
    )
    return StudyRows(str(image_count), rows, IMAGE_IDS)


def test_study_with_few_contributing_images_gets_no_interval_and_no_difference_interval():
    studies = [create_study(image_count) for image_count in (60, 3, 30)]
    table = build_comparison_table("faithfulness", studies, Bootstrap(200, 0))
    assert list(table.ci_low.notna()) == [True, False, True]
    assert list(table.difference.notna()) == [False, True, True]
    assert list(table.difference_low.notna()) == [False, False, True]
