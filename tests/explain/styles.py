"""Check the API against the files of a finished scenes study that has 3M and 2MT."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from xicpipe import Study
from xicpipe.errors import InputError


def check_styles(study_directory, scratch_directory):
    """Assert that stored and new images get the stored captions and equal relevance."""
    study = Study(study_directory)
    new_path = scratch_directory / "new.tif"
    for model in ["3m", "2mt"]:
        rows = pd.read_parquet(study_directory / f"styles/captions/{model}.parquet")
        for image_id, style, caption in rows[["image_id", "style", "caption"]].to_numpy()[:6]:
            with Image.open(study_directory / "scenes/pictures" / image_id) as image:
                image.save(new_path)  # The hash differs, so the features are extracted again.
            images = [image_id, new_path]
            assert study.caption(images, style=style, model=model) == [caption] * 2
        by_id, by_path = study.explain(images, style=style, model=model)
        assert by_id.caption == caption
        assert by_id.labels[0] == "whole photo"
        np.testing.assert_allclose(by_id.relevance, by_path.relevance, atol=1e-3)
    with pytest.raises(InputError, match=f"Did you mean `{style}`"):
        study.caption(image_id, style=style[:-1])
    with pytest.raises(InputError, match="Method `lrp` is not supported"):
        study.explain(image_id, "lrp", style=style)
