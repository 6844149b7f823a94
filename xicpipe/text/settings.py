"""The values of the `tokeniser` setting."""

from typing import Literal

TokenizerName = Literal["ptb", "whitespace", "characters"]
