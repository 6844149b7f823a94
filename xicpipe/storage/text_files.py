"""Decode users' text files, and report all the errors in one file together."""

from collections.abc import Sequence
from pathlib import Path

from xicpipe.errors import InputError, suggest_path

MAX_ERRORS_SHOWN = 50


def read_text_file(path: Path) -> str:
    """Return the UTF-8 text of `path`, without a byte-order mark and with LF line endings."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}, line {line_number}: not UTF-8 text. Save the file as UTF-8."
        ) from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.{suggest_path(path)}") from None
    if "\0" in text:  # UTF-16 without a byte-order mark decodes without an error.
        raise InputError(f"{path}: not UTF-8 text. Save the file as UTF-8.")
    return text


def enumerate_nonblank_lines(text: str) -> list[tuple[int, str]]:
    """Return each non-blank line with its line number, which starts at 1."""
    lines = text.split("\n")  # `str.splitlines` would also split a caption at U+2028.
    return [(number, line) for number, line in enumerate(lines, 1) if line.strip()]


def raise_file_errors(path: Path, *error_groups: Sequence[str]) -> None:
    """Raise one `InputError` that lists the errors in `path`. Do nothing if there are none.

    Each group is truncated to `MAX_ERRORS_SHOWN` separately, so a long group hides no other.
    """
    lines: list[str] = []
    for errors in error_groups:
        lines += errors[:MAX_ERRORS_SHOWN]
        if len(errors) > MAX_ERRORS_SHOWN:
            lines.append(f"and {len(errors) - MAX_ERRORS_SHOWN:,} more.")
    if len(lines) == 1:
        raise InputError(f"{path}, {lines[0]}")
    if lines:
        error_count = sum(map(len, error_groups))
        raise InputError("\n  ".join([f"{path} has {error_count:,} errors:", *lines]))
