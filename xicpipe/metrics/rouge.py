"""ROUGE-L (Lin, 2004), with pycocoevalcap's conventions."""

from collections.abc import Sequence

BETA = 1.2  # The weight of recall in the F-score.


class RougeScorer:
    """ROUGE-L against the tokenized references of one image.

    It uses the bit-vector algorithm for the longest common subsequence (Crochemore et al., 2001).
    Each reference token is one bit of a single integer, so one pass over a caption serves all
    references. An unused bit after each reference stops its carries from reaching the next.
    """

    def __init__(self, references: Sequence[str]) -> None:
        self._word_masks: dict[str, int] = {}  # Word -> the bits at which it occurs.
        self._reference_spans: list[tuple[int, int]] = []  # (bit mask, token count)
        start_bit = 0
        for words in map(_split_tokens, references):
            for bit, word in enumerate(words, start_bit):
                self._word_masks[word] = self._word_masks.get(word, 0) | 1 << bit
            reference_mask = ((1 << len(words)) - 1) << start_bit
            self._reference_spans.append((reference_mask, len(words)))
            start_bit += len(words) + 1
        self._token_mask = sum(mask for mask, _ in self._reference_spans)

    def score_caption(self, caption: str) -> float:
        """Return the F-score of the maximum precision and maximum recall over the references."""
        words = _split_tokens(caption)
        unmatched = self._token_mask
        for word_mask in filter(None, map(self._word_masks.get, words)):
            matched = unmatched & word_mask
            unmatched = ((unmatched + matched) | (unmatched - matched)) & self._token_mask
        max_lcs_length = 0
        recall = 0.0
        for reference_mask, reference_length in self._reference_spans:
            lcs_length = reference_length - (unmatched & reference_mask).bit_count()
            max_lcs_length = max(max_lcs_length, lcs_length)
            recall = max(recall, lcs_length / reference_length)
        if max_lcs_length == 0:
            return 0.0
        precision = max_lcs_length / len(words)
        return (1 + BETA**2) * precision * recall / (recall + BETA**2 * precision)


def _split_tokens(sentence: str) -> list[str]:
    # As in pycocoevalcap's ROUGE-L, and unlike its BLEU and CIDEr, the no-break space that PTB puts
    # in "1 1/2" does not split, and an empty sentence is one empty token.
    return sentence.split(" ")
