"""Ground-truth objects, and class names in the normalized form that caption words match."""

from collections.abc import Sequence
from typing import NamedTuple

type Box = tuple[int, int, int, int]  # Left, top, right, bottom in pixels; the last two exclusive.

IRREGULAR_PLURALS = {
    "men": "man",
    "women": "woman",
    "children": "child",
    "people": "person",
    "feet": "foot",
    "teeth": "tooth",
    "geese": "goose",
    "mice": "mouse",
    "oxen": "ox",
    "knives": "knife",
    "leaves": "leaf",
    "shelves": "shelf",
    "wolves": "wolf",
    "calves": "calf",
    "scarves": "scarf",
    "loaves": "loaf",
    "buses": "bus",
    "busses": "bus",
    "skis": "ski",
    "taxis": "taxi",
    "ties": "tie",
    "pies": "pie",
    "cookies": "cookie",
    "collies": "collie",
    "tomatoes": "tomato",
    "potatoes": "potato",
}
# These nouns have no singular with the same meaning: "short" is not one of a pair of "shorts".
PLURAL_ONLY_NOUNS = {"glasses", "shorts", "pants", "jeans", "scissors"}
# Suffix -> singular suffix. The first match applies, so "ss", "us" and "is" protect singular nouns.
SUFFIX_RULES = {
    "ss": "ss",
    "us": "us",
    "is": "is",
    "ies": "y",
    "sses": "ss",
    "ches": "ch",
    "shes": "sh",
    "xes": "x",
    "s": "",
}


class ObjectAnnotation(NamedTuple):
    """One ground-truth object in an image. The field names are keys in `scenes.json`."""

    name: str
    colour: str
    box: Box


def singularize_term(term: str) -> str:
    """Return `term` in lower case, with its last word in the singular."""
    *modifiers, noun = term.lower().split() or [""]
    if noun in IRREGULAR_PLURALS:
        noun = IRREGULAR_PLURALS[noun]
    elif modifiers or noun not in PLURAL_ONLY_NOUNS:  # "wine glasses" is a regular plural.
        noun = _apply_suffix_rules(noun)
    return " ".join([*modifiers, noun])


def index_class_names(classes: Sequence[str]) -> dict[str, int]:
    """Return the label of each singular class name.

    Each item of `classes` lists the synonyms of one class, separated by commas. Classes with a
    name in common, such as `dog` and `dogs`, get the label of the first.
    """
    labels: dict[str, int] = {}
    for class_index, synonyms in enumerate(classes):
        names = [singularize_term(name) for name in synonyms.split(",")]
        label = next((labels[name] for name in names if name in labels), class_index)
        for name in names:
            labels.setdefault(name, label)
    return labels


def merge_class_labels(classes: Sequence[str]) -> list[int]:
    """Return the label of each class, after merging the classes with a name in common."""
    labels = index_class_names(classes)
    return [labels[singularize_term(synonyms.split(",")[0])] for synonyms in classes]


def _apply_suffix_rules(noun: str) -> str:
    if len(noun) <= 2:
        return noun
    for suffix, singular_suffix in SUFFIX_RULES.items():
        if noun.endswith(suffix):
            return noun.removesuffix(suffix) + singular_suffix
    return noun
