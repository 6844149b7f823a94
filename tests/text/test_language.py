"""Checks that the captions' script suits the tokenizer."""

import pytest

from tests.text.samples import ARABIC, CHINESE, HINDI, THAI
from xicpipe.errors import InputError
from xicpipe.text.language import check_language

ENGLISH = [f"A dog runs {count} times." for count in range(200)]


@pytest.mark.parametrize(
    ("tokenizer_name", "captions", "message"),
    [
        ("ptb", [CHINESE], "`characters`"),
        ("ptb", [THAI], "`whitespace` if"),
        ("ptb", [*ENGLISH[:20], CHINESE], r"\(1 of 21\)"),
        ("ptb", [HINDI, ARABIC, "Собака бежит"], "`whitespace`"),
        ("whitespace", [f"{CHINESE}。", THAI.replace(" ", "")], "`characters`"),
    ],
)
def test_unsupported_script_is_rejected_with_the_fix(tokenizer_name, captions, message):
    with pytest.raises(InputError, match=message):
        check_language(captions, tokenizer_name)


@pytest.mark.parametrize(
    ("tokenizer_name", "captions"),
    [
        ("ptb", [*ENGLISH, CHINESE]),
        ("ptb", ["A café’s sign says Москва.", "2 + 2 ❤️"]),
        ("whitespace", ["一只 狗 在 草地上 跑", THAI, "狗"]),
        ("characters", [CHINESE, HINDI]),
    ],
)
def test_supported_script_is_accepted(tokenizer_name, captions):
    assert check_language(captions, tokenizer_name) is None
