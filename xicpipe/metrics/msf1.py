"""MS-F1: an F-score over content words, matched one to one by stem or WordNet synonym."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from xicpipe.text.lemmas import find_senses, stem_word

# Model-labelled: determiners, pronouns, prepositions, conjunctions, auxiliaries and PTB's clitics.
FUNCTION_WORDS = frozenset(
    """
    a an the this that these those some any each every another other others both either neither
    all such no not i me my mine you your yours he him his she her hers it its we us our ours they
    them their theirs himself herself itself themselves who whom whose which what where when why
    how there here about above across after against along alongside amid among around as at atop
    before behind below beneath beside besides between beyond by down during for from in inside
    into near next of off on onto out outside over past through throughout to toward towards under
    underneath up upon with within without and or but nor so if than then because although though
    while whilst am is are was were be been being has have had having do does did doing will would
    shall should can could may might must ca wo very too also just
    """.split()  # noqa: SIM905
)
# Matches a PTB bracket or clitic without capturing it, or captures a run of letters and digits.
WORD_PATTERN = re.compile(r"(?<!\S)(?:-[lr][rsc]b-|n't|'\w+)(?!\S)|([^\W_]+)")


def extract_content_words(sentence: str) -> list[str]:
    """Return the content words of a PTB-tokenized sentence. Hyphenated words are split."""
    return [word for word in WORD_PATTERN.findall(sentence) if word and word not in FUNCTION_WORDS]


class MsF1Scorer:
    """MS-F1 against the tokenized references of one image.

    A target is a content word that a caption word can match, in one reference or in the pool of
    all references. Each target is one bit, so a set of targets is an integer bit mask.
    """

    def __init__(self, references: Sequence[str]) -> None:
        self._target_count = 0
        self._sense_masks: dict[str, int] = {}  # Sense -> the targets that have it.
        self._candidate_masks: dict[str, int] = {}  # Caption word -> the targets that it can match.
        sentences = [extract_content_words(reference) for reference in references]
        self._reference_masks = [self._add_targets(map(find_senses, words)) for words in sentences]
        self._pool_mask = self._add_targets(_pool_references(sentences))

    def score_caption(self, caption: str) -> float:
        """Return the harmonic mean of precision against the pool and mean recall per reference."""
        words = extract_content_words(caption)
        candidate_masks = [mask for mask in map(self._find_candidates, words) if mask]
        if not candidate_masks:
            return 0.0
        precision = count_maximum_matching(candidate_masks, self._pool_mask) / len(words)
        # A reference without content words has a recall of 0.
        recalls = [
            count_maximum_matching(candidate_masks, mask) / mask.bit_count()
            for mask in self._reference_masks
            if mask
        ]
        recall = sum(recalls) / len(self._reference_masks)
        return 2 * precision * recall / (precision + recall)

    def _add_targets(self, sense_sets: Iterable[frozenset[str]]) -> int:
        """Allocate one bit per set of senses, and return the mask of the new bits."""
        start_bit = self._target_count
        for senses in sense_sets:
            target_bit = 1 << self._target_count
            for sense in senses:
                self._sense_masks[sense] = self._sense_masks.get(sense, 0) | target_bit
            self._target_count += 1
        return (1 << self._target_count) - (1 << start_bit)

    def _find_candidates(self, word: str) -> int:
        """Return the mask of the targets that have a sense in common with `word`."""
        if word not in self._candidate_masks:
            mask = 0
            for sense in self._sense_masks.keys() & find_senses(word):
                mask |= self._sense_masks[sense]
            self._candidate_masks[word] = mask
        return self._candidate_masks[word]


def count_maximum_matching(candidate_masks: Sequence[int], target_mask: int) -> int:
    """Return the size of a maximum bipartite matching, by Kuhn's augmenting-path algorithm.

    Word i may match any bit of `candidate_masks[i] & target_mask`, and each bit matches one word.
    """
    assignments: dict[int, int] = {}  # Target bit -> the candidates of the word that it matches.
    visited = 0

    def find_augmenting_path(candidates: int) -> bool:
        nonlocal visited
        while unvisited := candidates & ~visited:
            bit = unvisited & -unvisited  # The lowest set bit.
            visited |= bit
            if bit not in assignments or find_augmenting_path(assignments[bit]):
                assignments[bit] = candidates
                return True
        return False

    for candidate_mask in candidate_masks:
        if candidate_mask & target_mask:
            visited = 0
            find_augmenting_path(candidate_mask & target_mask)
    return len(assignments)


def _pool_references(sentences: Sequence[Sequence[str]]) -> list[frozenset[str]]:
    """Return the senses of each stem, repeated by its maximum count in any one reference.

    As with BLEU's clipped counts, repeating a word in a caption then cannot raise its precision.
    """
    max_counts: Counter[str] = Counter()
    senses_by_stem: dict[str, frozenset[str]] = {}
    for words in sentences:
        max_counts |= Counter(map(stem_word, words))
        for word in words:
            stem = stem_word(word)
            senses_by_stem[stem] = find_senses(word).union(senses_by_stem.get(stem, ()))
    return [senses_by_stem[stem] for stem in max_counts.elements()]
