"""The exception for invalid user input, and spelling suggestions for its messages."""

from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path


class InputError(Exception):
    """A file, setting or environment is invalid. The message names the location and the fix.

    Commands and jobs print it as one message, without a traceback.
    """


def suggest_name(name: str, valid_names: Iterable[str]) -> str:
    """Return " Did you mean `x`?" for the valid name closest to `name`, or "" if none is close."""
    names_by_lowercase = {valid_name.lower(): valid_name for valid_name in valid_names}
    matches = get_close_matches(name.lower(), names_by_lowercase, n=1)
    return f" Did you mean `{names_by_lowercase[matches[0]]}`?" if matches else ""


def suggest_path(path: Path) -> str:
    """Return the same suggestion for `path`, by correcting its first missing component."""
    prefixes = [*reversed(path.parents), path]
    missing_prefix = next((prefix for prefix in prefixes if not prefix.exists()), None)
    if missing_prefix is None:
        return ""
    sibling_names = [sibling.name for sibling in missing_prefix.parent.glob("*")]
    matches = get_close_matches(missing_prefix.name, sibling_names, n=1)
    if not matches:
        return ""
    corrected_path = missing_prefix.with_name(matches[0]) / path.relative_to(missing_prefix)
    return f" Did you mean `{corrected_path}`?"
