"""Find object words: a caption's words and two-word terms that name a class of the detector."""

import re
from collections.abc import Container, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import yaml

from xicpipe.data.annotations import index_class_names, singularize_term
from xicpipe.features.regions import NO_LABEL
from xicpipe.text.tokenization import split_words

ALIASES_PATH = Path(__file__).with_name("aliases.yaml")
POSSESSIVE_SUFFIX = re.compile(r"(?<=\w)'s$")  # After a space, 's is a separate word.
COLOR_WORDS = {"orange"}  # Each names its class only in an image where that class is detected.
OBJECT_WORD_DTYPES = {
    "image_id": "str",
    "position": "int16",
    "stop": "int16",
    "word": "str",
    "label": "int32",
    "common": "bool",
    "referenced": "bool",
}


class ObjectTerm(NamedTuple):
    """Stores one or two consecutive words, `words[position:stop]`, that name the class `label`."""

    position: int
    stop: int
    word: str
    label: int


class Lexicon:
    """Maps class names and their aliases to class labels.

    If `class_names` is empty, as it is for unlabeled features, COCO's classes are used.
    """

    def __init__(self, class_names: Sequence[str]) -> None:
        class_labels = index_class_names(class_names or _load_coco_class_names())
        aliases_by_class = yaml.safe_load(ALIASES_PATH.read_text(encoding="utf-8"))
        alias_labels = {
            alias: class_labels[class_name]
            for class_name, aliases in aliases_by_class.items()
            if class_name in class_labels
            for alias in aliases
        }
        self._labels = alias_labels | class_labels

    def find_terms(
        self, words: Sequence[str], detected_labels: Container[int] = ()
    ) -> list[ObjectTerm]:
        """Match terms from left to right, longest first, so that "hot dog" is not also "dog"."""
        terms: list[ObjectTerm] = []
        position = 0
        while position < len(words):
            term = self._match_term(words, position, detected_labels)
            if term is None:
                position += 1
            else:
                terms.append(term)
                position = term.stop
        return terms

    def _match_term(
        self, words: Sequence[str], position: int, detected_labels: Container[int]
    ) -> ObjectTerm | None:
        """Return the longest term that starts at `position`, if there is one."""
        for stop in (position + 2, position + 1):
            if stop > len(words):
                continue
            text = " ".join(words[position:stop])
            label = self._labels.get(singularize_term(POSSESSIVE_SUFFIX.sub("", text)))
            if label is not None and (text not in COLOR_WORDS or label in detected_labels):
                return ObjectTerm(position, stop, text, label)
        return None


def find_object_words(
    lexicon: Lexicon,
    captions: Mapping[str, str],
    labels: Mapping[str, np.ndarray],
    references: Mapping[str, Sequence[str]],
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the object words to evaluate, and the coverage table. The mappings are by image id.

    A word is `common` if its class is among the image's region `labels`, and `referenced` if one of
    the image's `references` names its class. The coverage table has one row per image, with its
    number of object words and, if the image is excluded from the evaluation, the `reason`.
    """
    word_rows = []
    coverage_rows = []
    for image_id, caption in captions.items():
        detected_labels = set(labels[image_id].tolist()) - {NO_LABEL}
        terms = lexicon.find_terms(caption.split(), detected_labels)
        reason = _get_exclusion_reason(caption, len(labels[image_id]), terms)
        coverage_rows.append((image_id, reason, len(terms)))
        if reason is not None:
            continue
        referenced_labels = {
            term.label
            for reference in references[image_id]
            for term in lexicon.find_terms(split_words(reference), detected_labels)
        }
        for term in terms:
            is_common = term.label in detected_labels
            is_referenced = term.label in referenced_labels
            word_rows.append((image_id, *term, is_common, is_referenced))
    words = pd.DataFrame(word_rows, columns=list(OBJECT_WORD_DTYPES))
    coverage = pd.DataFrame(coverage_rows, columns=["image_id", "reason", "words"])
    return words.astype(OBJECT_WORD_DTYPES), coverage.astype({"reason": "str"})


def _get_exclusion_reason(
    caption: str, region_count: int, terms: Sequence[ObjectTerm]
) -> str | None:
    if not caption:
        return "empty_caption"
    if region_count < 2:  # Every method would have the same ranking, and a perfect score.
        return "one_region"
    if not terms:
        return "no_object_word"
    return None


def _load_coco_class_names() -> list[str]:
    # Importing torchvision takes seconds, and only unlabeled features need it.
    from torchvision.models.detection import FasterRCNN_ResNet50_FPN_Weights

    names = FasterRCNN_ResNet50_FPN_Weights.COCO_V1.meta["categories"]
    return [name for name in names if name not in ("__background__", "N/A")]
