"""Split text in any language into lowercase words, without punctuation.

Combining marks stay attached to their base characters.
"""

import unicodedata

import regex

from xicpipe.text.settings import TokenizerName

# One letter or digit with its combining marks, each of which may follow a joiner.
CHARACTER = r"[\p{L}\p{N}](?:[\u200c\u200d]?\p{M})*"
ALPHANUMERIC_RUN = r"[\p{L}\p{N}][\p{L}\p{N}\p{M}]*"
WORD_PATTERNS = {
    # An approximation of PTB for the captioners' vocabularies. Metrics run Stanford's tokenizer.
    "ptb": regex.compile(rf"{ALPHANUMERIC_RUN}(?:[-']{ALPHANUMERIC_RUN})*|(?<=\s)'s\b"),
    "whitespace": regex.compile(rf"(?:[\p{{L}}\p{{N}}]\S*)?{CHARACTER}"),
    "characters": regex.compile(CHARACTER),
}
ENGLISH_WORD_OR_CHARACTER = regex.compile(rf"[a-z0-9]+(?:[-'][a-z0-9]+)*|{CHARACTER}")
# Direction marks, soft hyphens, variation selectors, enclosing marks and the Arabic tatweel.
# Zero-width joiners are excluded: they are part of the spelling in Persian and in Indic scripts.
IGNORED_CHARACTERS = regex.compile(r"[[\p{DI}\p{Me}\u0640]--[\u200b-\u200d]]", regex.VERSION1)
# Applied in this order, after NFKC normalization and lowercasing.
REPLACEMENTS = {
    "’": "'",
    "\u200b": " ",  # Thai and Khmer may mark word boundaries with a zero-width space.
    "\u0e4d\u0e32": "\u0e33",  # NFKC decomposes the Thai vowel AM.
    "\u0ecd\u0eb2": "\u0eb3",  # NFKC decomposes the Lao vowel AM.
    "i\u0307": "i",  # Lowercasing the Turkish İ leaves a combining dot.
}


def split_words(text: str, tokenizer_name: TokenizerName = "ptb") -> list[str]:
    """Return the lowercase words of `text`.

    The function is idempotent: joining the words with spaces and splitting again changes nothing.
    """
    return WORD_PATTERNS[tokenizer_name].findall(_normalize_text(text))


def split_context_words(text: str, tokenizer_name: TokenizerName = "ptb") -> list[str]:
    """Return the lowercase words of a dense caption or a style name.

    These can be English in a study of any language, so `characters` leaves English words unsplit.
    """
    if tokenizer_name == "characters":
        return ENGLISH_WORD_OR_CHARACTER.findall(_normalize_text(text))
    return split_words(text, tokenizer_name)


def _normalize_text(text: str) -> str:
    """Return `text` lowercased and Unicode-normalized, without `IGNORED_CHARACTERS`."""
    if text.isascii():
        return text.lower()
    text = unicodedata.normalize("NFKC", IGNORED_CHARACTERS.sub("", text)).lower()
    for sequence, replacement in REPLACEMENTS.items():
        text = text.replace(sequence, replacement)
    # Compose again, because some characters have a composed form only in lowercase.
    return unicodedata.normalize("NFC", text)
