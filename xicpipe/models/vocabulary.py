"""A word-level tokenizer whose vocabulary comes from the training captions."""

from collections import Counter
from collections.abc import Iterable, Sequence

from xicpipe.errors import InputError
from xicpipe.models.captioner import Word
from xicpipe.text.settings import TokenizerName
from xicpipe.text.tokenization import split_context_words, split_words

SPECIAL_TOKENS = ("<start>", "<end>", "<unknown>")


class Vocabulary:
    """A `Tokeniser` with one token per word. The ids of `entries` follow the special tokens."""

    start, end, unknown = range(len(SPECIAL_TOKENS))
    banned: Sequence[int] = (start, unknown)

    def __init__(self, entries: Sequence[str], tokenizer_name: TokenizerName = "ptb") -> None:
        self.entries = list(entries)
        self.tokenizer_name = tokenizer_name
        self._token_texts = [*SPECIAL_TOKENS, *entries]
        self._token_ids = {text: token_id for token_id, text in enumerate(self._token_texts)}

    def __len__(self) -> int:
        return len(self._token_texts)

    def encode(self, text: str) -> list[int]:
        """Return the token ids of a caption."""
        return self.encode_words(split_words(text, self.tokenizer_name))

    def encode_context(self, text: str) -> list[int]:
        """Return the token ids of a dense caption or a style name, which may be in English."""
        return self.encode_words(split_context_words(text, self.tokenizer_name))

    def encode_words(self, words: Iterable[str]) -> list[int]:
        """Return each word's token id, or the id `unknown`."""
        return [self._token_ids.get(word, self.unknown) for word in words]

    def words(self, tokens: Sequence[int]) -> list[Word]:
        """Return one word per token id."""
        return [
            Word(self._token_texts[token_id], index, index + 1)
            for index, token_id in enumerate(tokens)
        ]


def count_words(
    captions: Iterable[str], tokenizer_name: TokenizerName, context_texts: Iterable[str] = ()
) -> Counter[str]:
    """Count the words of `captions` and of `context_texts` (dense captions and style names)."""
    counts = Counter(word for text in captions for word in split_words(text, tokenizer_name))
    for text in context_texts:
        counts.update(split_context_words(text, tokenizer_name))
    return counts


def build_vocabulary(
    captions: Iterable[str],
    min_count: int,
    tokenizer_name: TokenizerName = "ptb",
    context_texts: Iterable[str] = (),
) -> Vocabulary:
    """Return the sorted vocabulary of the words that occur `min_count` times or more."""
    counts = count_words(captions, tokenizer_name, context_texts)
    entries = sorted(word for word, count in counts.items() if count >= min_count)
    if not entries:
        raise InputError(
            f"No word occurs {min_count} times in the training captions. Lower `min_count`."
        )
    return Vocabulary(entries, tokenizer_name)
