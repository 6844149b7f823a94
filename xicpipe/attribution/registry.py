"""Discover the built-in attribution methods, the modules of `xicpipe.attribution.methods`.

The modules are parsed and never imported, so that the workflow planner does not load torch.
"""

import ast
from functools import cache
from pathlib import Path

from xicpipe.errors import suggest_name

METHODS_DIRECTORY = Path(__file__).with_name("methods")
LABEL_DEPENDENT_METHODS = ("lime_5_obj", "lime_8_obj")  # They group regions by class label.


def list_method_names() -> list[str]:
    """Return the names of the built-in methods, sorted."""
    return sorted(path.stem for path in METHODS_DIRECTORY.glob("[!_]*.py"))


def validate_builtin_name(name: str) -> str:
    """Return `name`, or raise ValueError if no built-in method has that name."""
    valid_names = list_method_names()
    if name not in valid_names:
        hint = suggest_name(name, valid_names) or (
            f" Choose from {', '.join(valid_names)}."
            " List a custom method under `attribution.own` only."
        )
        raise ValueError(f"{name!r} is not a method.{hint}")
    return name


def validate_custom_name(name: str) -> str:
    """Return `name`, or raise ValueError if it cannot name a custom method's module."""
    if not name.isidentifier():
        raise ValueError(f"{name!r} must be a module name alone, without a directory or .py")
    if name.lower() in list_method_names():
        raise ValueError(f"{name!r} is the name of a built-in method. Rename your module")
    return name


@cache
def list_option_keys(method: str) -> list[str]:
    """Return the parameters of a built-in method's `explain`, without the leading `batch`.

    Each is a field of `AttributionConfig`, and a key of `options` in the stored job records.
    """
    module = ast.parse((METHODS_DIRECTORY / f"{method}.py").read_bytes())
    functions = {node.name: node for node in module.body if isinstance(node, ast.FunctionDef)}
    return [parameter.arg for parameter in functions["explain"].args.args[1:]]
