"""Check object words against the ground-truth objects of their images."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from xicpipe.data.annotations import ObjectAnnotation
from xicpipe.evaluation.object_words import Lexicon


def match_annotations(
    object_words: pd.DataFrame, annotations: Mapping[str, Sequence[ObjectAnnotation]]
) -> np.ndarray:
    """Return whether each word names an object of its image. `annotations` is by image id.

    Words are matched by name, because the detector's classes need not be the annotated ones.
    """
    class_names = {annotation.name for objects in annotations.values() for annotation in objects}
    lexicon = Lexicon(sorted(class_names))

    def find_labels(name: str) -> set[int]:
        return {term.label for term in lexicon.find_terms(name.split())}

    is_present = [
        any(find_labels(word) & find_labels(target.name) for target in annotations[image_id])
        for image_id, word in zip(object_words.image_id, object_words.word, strict=True)
    ]
    return np.array(is_present, dtype=bool)
