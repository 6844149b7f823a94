"""Match caption words with the detector's class names."""

import numpy as np
import pytest

from xicpipe.data.annotations import merge_class_labels, singularize_term
from xicpipe.evaluation.object_words import Lexicon, find_object_words

COCO = ["person", "dog", "hot dog", "bus", "skis", "knife", "sports ball", "orange", "bench"]
GENOME = ["man", "person", "dog", "dogs", "television,tv", "people", "glasses", "glass"]


@pytest.mark.parametrize(
    ("class_names", "caption", "expected"),
    [
        (COCO, "two dogs eat a hot dog", {"dogs": "dog", "hot dog": "hot dog"}),
        (COCO, "women and a surfer", {"women": "person", "surfer": "person"}),
        (COCO, "buses bus benches", {"buses": "bus", "bus": "bus", "benches": "bench"}),
        (COCO, "a ski and knives", {"ski": "skis", "knives": "knife"}),
        (COCO, "the boy's tennis balls", {"boy's": "person", "tennis balls": "sports ball"}),
        (COCO, "a dog 's mouth", {"dog": "dog"}),
        (COCO, "an orange shirt", {}),
        (COCO, "oranges", {"oranges": "orange"}),
        (COCO, "a kitten", {}),  # an alias of "cat", which is not among these classes
        (GENOME, "a man and a girl", {"man": "man", "girl": "person"}),
        (GENOME, "tvs and dogs", {"tvs": "television,tv", "dogs": "dog"}),
        (GENOME, "glasses and a glass", {"glasses": "glasses", "glass": "glass"}),
    ],
)
def test_terms_map_to_their_classes(class_names, caption, expected):
    terms = Lexicon(class_names).find_terms(caption.split())
    assert {term.word: class_names[term.label] for term in terms} == expected


def test_singular_and_plural_class_names_get_one_label():
    assert merge_class_labels(GENOME) == [0, 1, 2, 2, 4, 1, 6, 7]
    singular_terms = list(map(singularize_term, ["Puppies", "grass", "wine glasses", "is"]))
    assert singular_terms == ["puppy", "grass", "wine glass", "is"]


def test_each_image_has_object_words_or_an_exclusion_reason():
    captions = {"a": "a man and a dog", "b": "", "c": "a dog", "d": "it rains", "e": "an orange"}
    labels = dict.fromkeys(captions, np.array([1, -1, 7])) | {"c": np.array([1])}
    references = {image_id: ["Two girls.", "A hot dog!"] for image_id in captions}
    words, coverage = find_object_words(Lexicon(COCO), captions, labels, references)
    assert words[["image_id", "position", "word", "common", "referenced"]].to_numpy().tolist() == [
        ["a", 1, "man", False, True],
        ["a", 4, "dog", True, False],
        ["e", 1, "orange", True, False],
    ]
    reasons = coverage.reason.fillna("").tolist()
    assert reasons == ["", "empty_caption", "one_region", "no_object_word", ""]
    assert coverage.words.tolist() == [2, 0, 1, 0, 1]
