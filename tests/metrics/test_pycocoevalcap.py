"""Compare the scorer with pycocoevalcap on random text with irregular tokens."""

import random
import subprocess

import numpy as np
import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

from xicpipe.metrics import corpus
from xicpipe.metrics.jvm import get_jar_path
from xicpipe.metrics.meteor import METEOR_JAR, NORMALIZED_PATTERN, NORMALIZER_ARGUMENTS
from xicpipe.metrics.tokenization import tokenize_captions

pytestmark = pytest.mark.slow

COMMON_WORDS = (
    "a a a the the of on in is dog dogs puppy man men guy runs running ran red big large sofa "
    "couch kid child two 2 photo picture"
)
IRREGULAR_TOKENS = [
    *("A", "The", "DOG", "I", "can't", "cannot", "gonna", "dog's", "dogs'", "it’s", "o'clock"),
    *(".", ",", "!?", "...", ";", ":", "-", "--", "—", '"', "'", "“red”", "(big)", "[a]", "{b}"),
    *("t-shirt", "black/white", "U.S.", "St.", "no.", "B.", "etc.", "3.5", "1,000", "1 1/2", "½"),
    *("$5", "£3", "50%", "#1", "&", "&amp;", "*", "_", "\\", "|", "|||", "a|||b", "<unk>", "<"),
    *("café", "İ", "ß", "собака", "🐶", "\t", "  ", "\n", "\xa0", "\u200b", "\xad", "\ufeff"),
    *("\x00", "\x01", "\x1b", "\x1f", "\x7f", "http://a.example/b?c=d", "me@a.example", ":)"),
    *("next to", "in front of", "a lot of", "many", "SCORE", "EVAL", "colour", "<a b='c d'>"),
]


def draw_sentence(rng, irregular_rate):
    """Return a sentence with a fraction of irregular tokens, and a third as many missing spaces."""
    tokens = []
    for _ in range(rng.choice([0, 1, 2, 3, 5, 8, 10, 12, 25])):
        is_irregular = rng.random() < irregular_rate
        tokens.append(rng.choice(IRREGULAR_TOKENS if is_irregular else COMMON_WORDS.split()))
    pieces = [token if rng.random() < irregular_rate / 3 else f"{token} " for token in tokens]
    return "".join(pieces).strip(" ")


def draw_corpus(seed, image_count):
    """Return references and captions. A caption is random, or is derived from a reference."""
    rng = random.Random(seed)
    references = {}
    captions = {}
    for image_id in map(str, range(image_count)):
        irregular_rate = rng.choice([0, 0.1, 0.5])
        reference_count = rng.choice([1, 1, 2, 5, 7])
        references[image_id] = [draw_sentence(rng, irregular_rate) for _ in range(reference_count)]
        reference = rng.choice(references[image_id])
        candidates = [draw_sentence(rng, irregular_rate) for _ in range(2)]
        candidates += [reference, reference[len(reference) // 3 :], reference * 2]
        captions[image_id] = rng.choice(candidates)
    return references, captions


def tokenize_with_pycocoevalcap(texts_by_image):
    """Insert an ordinary caption after each text, because PTB looks ahead to the next line."""
    annotations = {
        image_id: [{"caption": line} for text in texts for line in (text, "A dog runs.")]
        for image_id, texts in texts_by_image.items()
    }
    tokenized = PTBTokenizer().tokenize(annotations)
    return {image_id: lines[::2] for image_id, lines in tokenized.items()}


def build_pycocoevalcap_inputs(references, captions):
    """Return the two arguments of pycocoevalcap's `compute_score`."""
    caption_lists = {image_id: [caption] for image_id, caption in captions.items()}
    return tokenize_with_pycocoevalcap(references), tokenize_with_pycocoevalcap(caption_lists)


@pytest.fixture(scope="module")
def official_meteor(java):
    meteor = Meteor()
    yield meteor
    meteor.meteor_p.kill()
    # After an exception the lock is still held, and the destructor would block on it.
    if meteor.lock.locked():
        meteor.lock.release()


@pytest.mark.parametrize(("seed", "image_count"), [(0, 400), (1, 400), (2, 7), (3, 1)])
def test_corpus_and_image_scores_match_pycocoevalcap(scorer, official_meteor, seed, image_count):
    references, captions = draw_corpus(seed, image_count)
    table = scorer.statistics(scorer.prepare(references), list(captions), list(captions.values()))
    scores = corpus.scores(np.vstack([table.sum(), table]))

    inputs = build_pycocoevalcap_inputs(references, captions)
    # One (corpus score, image scores) pair for each of `corpus.METRICS`, except MS-F1.
    expected = list(zip(*Bleu().compute_score(*inputs, verbose=0), strict=True))
    expected += [metric.compute_score(*inputs) for metric in (official_meteor, Rouge(), Cider())]
    for metric, (corpus_score, image_scores) in zip(corpus.METRICS[:-1], expected, strict=True):
        np.testing.assert_allclose(
            scores[metric], [corpus_score, *image_scores], rtol=1e-9, atol=1e-20, err_msg=metric
        )


def test_meteor_of_a_resample_matches_the_jar(scorer, official_meteor):
    references, captions = draw_corpus(4, 60)
    table = scorer.statistics(scorer.prepare(references), list(captions), list(captions.values()))
    inputs = build_pycocoevalcap_inputs(references, captions)
    resamples = np.random.default_rng(0).integers(60, size=(2, 3, 20))

    scores = corpus.scores(table.to_numpy()[resamples].sum(axis=-2))["METEOR"]

    for index in np.ndindex(2, 3):
        resampled_inputs = [
            dict(enumerate(texts[str(image_index)] for image_index in resamples[index]))
            for texts in inputs
        ]
        expected, _ = official_meteor.compute_score(*resampled_inputs)
        assert scores[index] == pytest.approx(expected, abs=1e-12)


def test_tokens_do_not_depend_on_the_other_captions(java):
    rng = random.Random(5)
    # Without a separator line, PTB would tokenize each of these according to the next one.
    edge_cases = [
        "plan B.",
        "A dog",
        "Dogs",
        "room no.",
        "5 dogs",
        '<a b="x',
        'y">',
        "<a b='",
        "'>",
    ]
    captions = edge_cases + [draw_sentence(rng, 0.7) for _ in range(3000)]
    assert tokenize_captions(java, captions) == tokenize_captions(java, sorted(captions))
    single_result = tokenize_captions(java, edge_cases[:1])
    assert single_result.items() <= tokenize_captions(java, edge_cases[::-1]).items()


def test_meteor_normalizer_does_not_change_the_sentences_that_skip_it(java):
    rng = random.Random(6)
    alphabet = list(filter(NORMALIZED_PATTERN.fullmatch, map(chr, range(33, 256))))
    lines = [
        " ".join("".join(rng.choices(alphabet, k=rng.randint(1, 4))) for _ in range(8))
        for _ in range(2000)
    ]
    command = [java, "-cp", get_jar_path(METEOR_JAR), *NORMALIZER_ARGUMENTS]
    process = subprocess.run(command, input="\n".join(lines), text=True, capture_output=True)
    assert process.stdout.splitlines() == lines
