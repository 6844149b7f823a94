"""Terminal output that is safe for text from users' files."""

import json
import re

import typer

# Control characters other than the line feed, line separators, and bidirectional overrides.
CONTROL_CHARACTER = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def print_text(text: str, *, stderr: bool = False) -> None:
    """Print `text` with control characters escaped as in JSON, so JSON text keeps its value."""
    escaped = CONTROL_CHARACTER.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
    typer.echo(escaped, err=stderr)


def print_json(value: object) -> None:
    """Print `value` as one line of JSON."""
    print_text(json.dumps(value, ensure_ascii=False, allow_nan=False))
