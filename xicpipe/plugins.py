"""Import and fingerprint users' modules: custom captioners and custom attribution methods."""

import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType

from xicpipe.errors import InputError
from xicpipe.provenance.syntax import hash_syntax_tree, parse_custom_modules

_imported_fingerprints: dict[Path, str] = {}  # source file -> its hash when it was imported


def fingerprint_custom_module(directory: Path, module_name: str) -> dict[str, str]:
    """Return a hash for the module's file, and for each file that it imports from `directory`."""
    trees = parse_custom_modules(directory, module_name)
    return {file_name: hash_syntax_tree(tree) for file_name, tree in trees.items()}


def import_custom_module(module_name: str, directory: Path) -> ModuleType:
    """Import the current source of `module_name` from `directory`, and from nowhere else."""
    directory = directory.resolve()
    _unload_outdated_modules(directory, module_name)
    if sys.path[0] != str(directory):
        sys.path.insert(0, str(directory))
    try:
        module = import_module(module_name)
    except ImportError as error:
        raise InputError(f"Custom module {module_name} cannot be imported: {error}.") from None
    stem = directory.joinpath(*module_name.split("."))
    if module.__file__ not in (f"{stem}.py", str(stem / "__init__.py")):
        raise InputError(
            f"Custom module {module_name} in {directory} is shadowed by {module.__file__}. "
            "Rename your module."
        )
    return module


def _unload_outdated_modules(directory: Path, module_name: str) -> None:
    """Drop cached modules that were edited since, or that another study had under the same name."""
    fingerprints = {
        directory / file_name: digest
        for file_name, digest in fingerprint_custom_module(directory, module_name).items()
    }
    if fingerprints == _imported_fingerprints:
        return
    for name, module in list(sys.modules.items()):
        # Read `__dict__`, because attribute access would load a lazy module.
        source_file = getattr(module, "__dict__", {}).get("__file__")
        if source_file and Path(source_file) in _imported_fingerprints:
            del sys.modules[name]
    _imported_fingerprints.clear()
    _imported_fingerprints.update(fingerprints)
