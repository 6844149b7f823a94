"""Convert the values of a table to labels and captions."""

import ast
import json
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from xicpipe.data.captions.rows import InvalidValue

STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
# JSON's and Python's lists, NumPy's arrays, which have no commas, and Python's tuples.
LIST_PATTERN = re.compile(
    rf"\[(?:\s*+(?:{STRING})\s*+,?)*+\s*+\]|\((?:\s*+(?:{STRING}),)++\s*+(?:{STRING})?\)"
)
# A list that is truncated, has curly quotes or contains objects.
INVALID_LIST_PATTERN = re.compile(
    r"""\[[\s{]*+["'‘’“”](?:.*\]$|.*["'’”][,\s]++["'‘’“])""", re.DOTALL
)
BAR_PATTERN = re.compile(r"(?<![<|])\|++(?!>)|<sep>|\[SEP\]")  # Not the bars of `<|endoftext|>`.
# A blank line separates the paragraphs of one description.
PLURAL_SEPARATORS = {
    "line breaks": re.compile(r"(?<!\n)[\n\t](?!\n)"),
    "semicolons": re.compile(";"),
}


def format_labels(values: list[Any]) -> list[str]:
    """Return `format_label` of each value."""
    return list(map(str if set(map(type, values)) <= {str, int} else format_label, values))


def format_label(value: Any) -> str:
    """Return a string or an exact integer as text, "" for None, and else an `InvalidValue`."""
    if value is None or isinstance(value, str):
        return value or ""
    if type(value) is int or (type(value) is float and value.is_integer() and abs(value) < 2**53):
        return str(int(value))
    if isinstance(value, list) and len(value) == 1:
        return format_label(value[0])
    return InvalidValue(f"expected a name, not {_describe_value(value)}.")


def has_list_text(texts: Sequence[str]) -> bool:
    """Return whether `parse_captions` could find a list in any of `texts`."""
    return any(text.lstrip().startswith(("[", "(")) for text in texts if "[" in text or "(" in text)


def parse_captions(value: Any, separator: re.Pattern[str] | None) -> list[str]:
    """Return the captions in a list, in the text of a list, or between `separator`s."""
    if isinstance(value, str):
        text = value.strip()
        if LIST_PATTERN.fullmatch(text):
            return [_decode_string(literal) for literal in re.findall(STRING, text)]
        if INVALID_LIST_PATTERN.match(text):
            return [InvalidValue("the list of captions is invalid. Use one row per caption.")]
        if separator and type(value) is str:
            return [part for part in separator.split(value) if part.strip()]
    return [
        item
        if isinstance(item, str)
        else InvalidValue(f"the caption is {_describe_value(item)}. It must be a string.")
        for item in (value if isinstance(value, list) else [value])
    ]


def find_separator(texts: Sequence[str], is_plural: bool) -> tuple[str, re.Pattern[str]] | None:
    """Return the name and pattern of the separator that joins the references in `texts`.

    A caption can contain any separator, so it must be in most cells, unless it is a bar and
    the column's name `is_plural`. The other separators always need a plural name.
    """
    bar_count = sum(
        bool(BAR_PATTERN.search(text))
        for text in texts
        if "|" in text or "<sep>" in text or "[SEP]" in text
    )
    if 2 * bar_count > len(texts) or (is_plural and bar_count):
        return "bars", BAR_PATTERN
    for description, pattern in PLURAL_SEPARATORS.items() if is_plural else ():
        if 2 * sum(bool(pattern.search(text.strip("; \n"))) for text in texts) > len(texts):
            return description, pattern
    return None


def _decode_string(literal: str) -> str:
    if "\\" not in literal:
        return literal[1:-1]
    for decode in (json.loads, ast.literal_eval):  # Only JSON joins surrogate pairs.
        with warnings.catch_warnings(action="ignore"), suppress(ValueError, SyntaxError):
            return decode(literal)
    return InvalidValue(f"{literal[:40]} has an invalid escape sequence. Correct it.")


def _describe_value(value: Any) -> str:
    descriptions = {dict: "an object", list: "a list", type(None): "missing or null"}
    return descriptions.get(type(value)) or str(value)[:40]
