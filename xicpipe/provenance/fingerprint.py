"""Fingerprint the code that a job runs: its modules, their imports and their resource files.

A fingerprint maps each name to a hash. xicpipe's modules appear by dotted name, its resource
files by path, and users' modules by the path of their `.py` file.
"""

import ast
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from xicpipe.provenance.hashing import hash_path
from xicpipe.provenance.syntax import hash_syntax_tree, iter_imported_names, parse_custom_modules

PACKAGE_ROOT = Path(__file__).parents[2]  # contains xicpipe/
# It contains the Snakefile and the scripts. A wheel installs them in a directory of their own.
WORKFLOW_ROOT = (
    PACKAGE_ROOT if (PACKAGE_ROOT / "Snakefile").is_file() else PACKAGE_ROOT / "xicpipe_workflow"
)
SCRIPT_PACKAGE = "workflow_scripts"

# These affect no result. `settings` modules are excluded too, because their values are recorded.
EXCLUDED_MODULES = (
    "xicpipe.base_config",
    "xicpipe.errors",
    "xicpipe.plugins",
    "xicpipe.progress",
    "xicpipe.provenance",
    "xicpipe.storage.atomic",
    "xicpipe.storage.paths",
    "xicpipe.storage.versioned",
)
RESOURCE_SUFFIXES = (".txt", ".json", ".yaml", ".csv", ".tsv", ".java", ".jinja", ".css", ".js")
CUSTOM_PREFIX = "custom:"

type Fingerprint = dict[str, str]


def format_custom_module(directory: Path, module_name: str) -> str:
    """Return the name under which `compute_fingerprint` accepts a user's module."""
    return f"{CUSTOM_PREFIX}{module_name}:{directory}"


def compute_fingerprint(module_names: Iterable[str]) -> Fingerprint:
    """Hash these modules, all that they import transitively, and the resource files they name."""
    fingerprint: Fingerprint = {}
    pending_names = list(module_names)
    while pending_names:
        name = pending_names.pop()
        if name not in fingerprint:
            scan_module = _scan_custom_module if name.startswith(CUSTOM_PREFIX) else _scan_module
            hashes, imported_names = scan_module(name)
            fingerprint |= hashes
            pending_names += imported_names
    return dict(sorted(fingerprint.items()))


def compute_package_fingerprint() -> Fingerprint:
    """Hash every module and resource file of xicpipe that a job's fingerprint can contain."""
    module_names = [
        ".".join(path.relative_to(root).with_suffix("").parts)
        for root, package in [(PACKAGE_ROOT, "xicpipe"), (WORKFLOW_ROOT, SCRIPT_PACKAGE)]
        for path in (root / package).rglob("*.py")
    ]
    return compute_fingerprint(filter(_is_tracked, module_names))


def is_custom_file(fingerprint_key: str) -> bool:
    """Return whether a key of a fingerprint names a user's file, and not xicpipe's code."""
    return fingerprint_key.endswith(".py")


def has_module(module_name: str) -> bool:
    """Return whether xicpipe has the module. A user's module is checked only when it is parsed."""
    return module_name.startswith(CUSTOM_PREFIX) or get_module_file(module_name).is_file()


def get_module_file(module_name: str) -> Path:
    """Return the source file of a library module or workflow script."""
    parts = module_name.split(".")
    root = WORKFLOW_ROOT if parts[0] == SCRIPT_PACKAGE else PACKAGE_ROOT
    return root.joinpath(*parts).with_suffix(".py")


@cache
def _scan_module(module_name: str) -> tuple[Fingerprint, list[str]]:
    """Return the hashes of the module and its resource files, and the modules that it imports."""
    path = get_module_file(module_name)
    tree = ast.parse(path.read_bytes(), path)
    hashes = {module_name: hash_syntax_tree(tree)}
    for resource_path in _find_resource_files(tree, path.parent):
        hashes[resource_path.relative_to(PACKAGE_ROOT).as_posix()] = hash_path(resource_path)
    return hashes, _find_tracked_imports(tree)


@cache
def _scan_custom_module(name: str) -> tuple[Fingerprint, list[str]]:
    module_name, _, directory = name.removeprefix(CUSTOM_PREFIX).partition(":")
    trees = parse_custom_modules(Path(directory), module_name)
    hashes = {file_name: hash_syntax_tree(tree) for file_name, tree in trees.items()}
    return hashes, [name for tree in trees.values() for name in _find_tracked_imports(tree)]


def _find_tracked_imports(tree: ast.AST) -> list[str]:
    # Ruff restricts xicpipe to absolute imports, so no package is needed to resolve them.
    return [name for name in iter_imported_names(tree) if _is_tracked(name) and has_module(name)]


def _is_tracked(module_name: str) -> bool:
    is_excluded = any(f"{module_name}.".startswith(f"{name}.") for name in EXCLUDED_MODULES)
    return (
        module_name.startswith(("xicpipe.", f"{SCRIPT_PACKAGE}."))
        and not is_excluded
        and not module_name.endswith(".settings")
    )


def _find_resource_files(tree: ast.AST, directory: Path) -> list[Path]:
    """Return the files in `directory` and its templates/ whose name is a constant in `tree`."""
    constants = {node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)}
    candidates = [*directory.iterdir(), *directory.glob("templates/*")]
    return [
        path for path in candidates if path.suffix in RESOURCE_SUFFIXES and path.name in constants
    ]
