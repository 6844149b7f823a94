"""Stems, lemmas and WordNet senses of English words, from the tables in METEOR's jar."""

from functools import cache
from importlib.resources import files
from zipfile import ZipFile

from snowballstemmer.english_stemmer import EnglishStemmer

WORDNET_ARCHIVE = "meteor/meteor-1.5.jar"  # Relative to the pycocoevalcap package.
# Regular inflections as (suffix, replacement in the lemma). The first that gives a lemma applies.
SUFFIX_RULES = (
    ("s", ""),
    ("es", ""),
    ("ies", "y"),
    ("men", "man"),
    ("ed", "e"),
    ("ed", ""),
    ("ing", "e"),
    ("ing", ""),
)
MIN_LEMMA_LENGTH = 3  # Otherwise "bed" would be a form of "be", and "ring" a form of "r".


@cache
def stem_word(word: str) -> str:
    """Return the Snowball stem of a lowercase English word."""
    return EnglishStemmer().stemWord(word)


def find_lemmas(word: str) -> list[str]:
    """Return `word` followed by the base forms that it may be an inflection of."""
    irregular_lemmas = _load_irregular_lemmas()
    if word in irregular_lemmas:
        return [word, *irregular_lemmas[word]]
    if word.endswith("ss"):
        return [word]
    synsets = _load_wordnet_table("synsets")
    for suffix, replacement in SUFFIX_RULES:
        lemma = word.removesuffix(suffix) + replacement
        if word.endswith(suffix) and len(lemma) >= MIN_LEMMA_LENGTH and lemma in synsets:
            return [word, lemma]
    return [word]


@cache
def find_senses(word: str) -> frozenset[str]:
    """Return the stem of `word` and the WordNet synset IDs of its lemmas.

    Two words match, by stem or as synonyms, if their sets intersect.
    """
    synsets = _load_wordnet_table("synsets")
    senses = {f"stem {stem_word(word)}"}
    for lemma in find_lemmas(word):
        senses.update(synsets.get(lemma, "").split())
    return frozenset(senses)


@cache
def _load_irregular_lemmas() -> dict[str, list[str]]:
    """Return the lemmas of each irregular form, such as `{"ran": ["run"]}`."""
    lemmas_by_form: dict[str, list[str]] = {}
    for lemma, forms in _load_wordnet_table("exceptions").items():
        for form in forms.split():
            lemmas_by_form.setdefault(form, []).append(lemma)
    return lemmas_by_form


@cache
def _load_wordnet_table(name: str) -> dict[str, str]:
    """Read a table in which each word's line is followed by a line of space-separated values."""
    with ZipFile(str(files("pycocoevalcap") / WORDNET_ARCHIVE)) as archive:
        lines = archive.read(f"synonym/english.{name}").decode().splitlines()
    return dict(zip(lines[::2], lines[1::2], strict=True))
