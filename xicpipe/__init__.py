"""Find out why an image captioner says what it says."""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"


def __getattr__(name: str) -> Any:
    # Import `Study` lazily: every command and job imports this package, and few need torch.
    if name == "Study":
        return import_module("xicpipe.study.api").Study
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
