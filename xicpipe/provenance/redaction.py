"""Remove credentials and local directory names from what is stored or shared."""

import re
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Any

URL_CREDENTIALS = re.compile(r"(?<=://)\S*@")


def redact_credentials(value: Any) -> Any:
    """Replace the user name and password of each URL in a JSON value by `***`."""
    return _map_strings(value, lambda text: URL_CREDENTIALS.sub("***@", text))


def redact_absolute_paths(value: Any) -> Any:
    """Shorten each absolute path in a JSON value to `…/name`."""
    return _map_strings(
        value, lambda text: f"…/{PurePosixPath(text).name}" if text.startswith("/") else text
    )


def _map_strings(value: Any, transform: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return transform(value)
    if isinstance(value, dict):
        return {key: _map_strings(child, transform) for key, child in value.items()}
    if isinstance(value, list):
        return [_map_strings(child, transform) for child in value]
    return value
