"""Detect captions whose script the selected tokenizer cannot split into words."""

from collections.abc import Callable, Iterable, Sequence

import regex

from xicpipe.errors import InputError
from xicpipe.text.settings import TokenizerName

# A letter of a script that has no spaces between words. Combining marks do not match.
UNSPACED_LETTER = regex.compile(
    r"(?=\p{L})[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
)
WORD = regex.compile(r"\w+")
LETTER = regex.compile(r"\p{L}")
LATIN_LETTER = regex.compile(r"\p{Latin}")

# Fractions of the distinct captions. The first tolerates outliers in an English dataset.
MAX_OUTLIER_FRACTION = 0.01
MAJORITY_FRACTION = 0.5
# An unspaced script with more letters per word than this, on average, is not segmented.
MAX_LETTERS_PER_WORD = 6
EXAMPLE_LENGTH = 40


def check_language(captions: Iterable[str], tokenizer_name: TokenizerName) -> None:
    """Raise `InputError` if a caption is not a string, or if the tokenizer does not suit them."""
    texts = list(dict.fromkeys(captions))
    for text in texts:
        if not isinstance(text, str):
            raise InputError(
                f"A caption is {text!r}, not text. Use an empty string for a missing caption."
            )
    if tokenizer_name == "ptb":
        _reject_captions(
            texts,
            _is_unspaced_script,
            MAX_OUTLIER_FRACTION,
            "are in a script without spaces between words, which the `ptb` tokenizer cannot split. "
            "Set the tokeniser to `characters`, or to `whitespace` if the text is segmented.",
        )
        _reject_captions(
            texts,
            _is_non_latin_script,
            MAJORITY_FRACTION,
            "are not in Latin letters, and the `ptb` tokenizer is for English. "
            "Set the tokeniser to `whitespace`.",
        )
    elif tokenizer_name == "whitespace":
        _reject_captions(
            texts,
            _has_unsegmented_phrases,
            MAJORITY_FRACTION,
            "are without spaces between words, so `whitespace` would treat phrases as words. "
            "Set the tokeniser to `characters`, or insert spaces between the words.",
        )


def is_unsegmented(captions: Sequence[str]) -> bool:
    """Return whether a majority of `captions` are in an unspaced script and contain no space."""
    unsegmented_count = sum(" " not in text and _is_unspaced_script(text) for text in captions)
    return unsegmented_count > MAJORITY_FRACTION * len(captions)


def _reject_captions(
    texts: Sequence[str], predicate: Callable[[str], bool], max_fraction: float, message: str
) -> None:
    """Raise `InputError` if more than `max_fraction` of `texts` satisfy `predicate`."""
    matches = [text for text in texts if not text.isascii() and predicate(text)]
    if len(matches) > max_fraction * len(texts):
        example = matches[0][:EXAMPLE_LENGTH]
        raise InputError(
            f"Captions such as {example!r} ({len(matches):,} of {len(texts):,}) {message}"
        )


def _is_unspaced_script(text: str) -> bool:
    # An English caption may quote a sign, so compare the letters with the number of other words.
    remainder, letter_count = UNSPACED_LETTER.subn(" ", text)
    other_word_count = sum(bool(LETTER.search(word)) for word in WORD.findall(remainder))
    return letter_count > 2 * other_word_count


def _is_non_latin_script(text: str) -> bool:
    return len(LETTER.findall(text)) > 2 * len(LATIN_LETTER.findall(text))


def _has_unsegmented_phrases(text: str) -> bool:
    return len(UNSPACED_LETTER.findall(text)) > MAX_LETTERS_PER_WORD * len(text.split())
