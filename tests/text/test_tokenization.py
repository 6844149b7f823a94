"""Word splitting in several scripts."""

import unicodedata

import numpy as np
import pytest

from tests.text.samples import ARABIC, CHINESE, HINDI, THAI
from xicpipe.text.tokenization import split_context_words, split_words


@pytest.mark.parametrize("text", [HINDI, THAI, ARABIC, "한 마리 개", "chú chó đang chạy"])
def test_letters_and_combining_marks_are_preserved(text):
    text = unicodedata.normalize("NFC", text)
    for variant in (text, f"«{text}»।؟", unicodedata.normalize("NFD", text)):
        assert split_words(variant, "whitespace") == split_words(variant, "ptb") == text.split()
        tokens = split_words(variant, "characters")
        assert "".join(tokens) == text.replace(" ", "")
        for token in tokens:
            # Each token is one letter (L), followed by any number of marks (M).
            categories = "".join(unicodedata.category(character)[0] for character in token)
            assert categories.rstrip("M") == "L"


@pytest.mark.parametrize(
    ("tokenizer_name", "text", "expected"),
    [
        ("whitespace", "L’été, 3.5 km — ¿Qué?", "l'été 3.5 km qué"),
        ("whitespace", "一只\u3000狗 ， 在 跑 。", "一只 狗 在 跑"),
        ("whitespace", "\u200fفـي\u200e می\u200cخواهم", "في می\u200cخواهم"),
        ("whitespace", "สุนัข\u200bวิ่ง İki <end>", "สุนัข วิ่ง iki end"),
        ("characters", "র\u200d্যাব", "র\u200d্ যা ব"),
        ("characters", "２只狗，穿Ｔ恤。❤️ ｶﾞ", "2 只 狗 穿 t 恤 ガ"),
    ],
)
def test_case_punctuation_and_invisible_characters_are_removed(tokenizer_name, text, expected):
    assert split_words(text, tokenizer_name) == expected.split()


@pytest.mark.parametrize("tokenizer_name", ["whitespace", "characters"])
def test_splitting_is_idempotent(tokenizer_name):
    rng = np.random.default_rng(0)
    alphabet = list(f"{HINDI}{THAI}{ARABIC}{CHINESE}Éİß's-.,!²½ \t\u200b\u200c\u200e\u0301")
    for _ in range(2000):
        words = split_words("".join(rng.choice(alphabet, 12)), tokenizer_name)
        caption = " ".join(words)
        assert split_words(caption, tokenizer_name) == caption.split() == words


def test_context_words_keep_english_words_under_the_characters_tokenizer():
    words = split_context_words("A red T-shirt 红色", "characters")
    assert words == ["a", "red", "t-shirt", "红", "色"]
