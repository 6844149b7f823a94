"""Fixtures: a scripted captioner with predetermined errors, and a factory for tables of cases."""

import pandas as pd
import pytest

from tests.programs import require_program
from xicpipe.diagnosis.cases import collect_cases
from xicpipe.diagnosis.schema import CASE_DTYPES
from xicpipe.metrics.java import find_java


class ScriptedCaptioner:
    """A captioner and its dataset. A correct caption has one word from each input.

    Images 0 to 4 get `WRONG_CAPTION` unless a specific input is replaced. The others score 1.
    "calm" matches a reference of every style, so it can fix a caption in another style.
    """

    WRONG_CAPTION = "no matching words"

    def __init__(self, image_count=16, styles=("calm", "grim"), ignores_dense=False):
        self.calls = []
        self.ignores_dense = ignores_dense
        self.references = {"val": {}, "test": {}}
        self.dense_captions = {}
        for split, references in self.references.items():
            for index in range(image_count):
                image_id = f"{split}{index}"
                self.dense_captions[image_id] = [f"the read{image_id}"]
                for style in styles:
                    references[image_id, style] = [
                        f"Seen{image_id}, read{image_id} {style}.",
                        f"seen{image_id} read{image_id} calm",
                    ]

    def generate_captions(self, requests):
        self.calls.append(list(requests))
        return [self.generate_caption(*request) for request in requests]

    def generate_caption(self, image, dense, style):
        image_id = image or dense
        image_index = int(image_id.removeprefix("val").removeprefix("test"))
        is_correct_by_image = {
            0: style == "calm",
            1: dense is None,
            2: image is None,
            3: False,
            4: dense is None or image is None,
        }
        if not is_correct_by_image.get(image_index, True):
            return self.WRONG_CAPTION
        dense_id = image_id if self.ignores_dense else dense or image_id
        return f"seen{image_id} read{dense_id} {style}"

    def collect_cases(self, planted=4, seed=0):
        require_program("java")
        return collect_cases(
            self.generate_captions, self.references, self.dense_captions, find_java(), planted, seed
        )


@pytest.fixture(scope="session")
def create_captioner():
    return ScriptedCaptioner


@pytest.fixture(scope="session")
def build_cases():
    """Return a function that builds cases from dictionaries of their non-default columns."""
    default_by_dtype = {"str": "", "float64": 0.5, "object": [], "bool": False}
    defaults = {column: default_by_dtype[dtype] for column, dtype in CASE_DTYPES.items()}
    defaults |= {
        "truth": "causal",
        "split": "test",
        "style": "grim",
        "source": "other",
        "other_styles": ["calm"],
        "other_captions": [""],
        "tokeniser": "ptb",
    }

    def build_frame(*cases):
        rows = [defaults | {"image_id": f"image{index}"} | case for index, case in enumerate(cases)]
        return pd.DataFrame(rows, columns=list(CASE_DTYPES)).astype(CASE_DTYPES)

    return build_frame
