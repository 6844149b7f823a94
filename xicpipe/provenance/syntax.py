"""Parse Python modules, find their imports, and hash their syntax trees."""

import ast
import hashlib
from collections.abc import Iterator
from importlib.util import resolve_name
from pathlib import Path

from xicpipe.errors import InputError, suggest_path


def hash_syntax_tree(tree: ast.AST) -> str:
    """Return a SHA-256 that ignores comments, docstrings, formatting and the Python version.

    Records and custom captioners' weights store it, so the serialization must never change.
    """
    return hashlib.sha256(_serialize_ast(tree).encode()).hexdigest()


def parse_custom_modules(directory: Path, module_name: str) -> dict[str, ast.Module]:
    """Parse a user's module and all that it imports from `directory`, keyed by relative path."""
    if not _find_module_file(directory, module_name):
        path = directory.joinpath(*module_name.split(".")).with_suffix(".py")
        raise InputError(
            f"The settings name the custom module {path}, which does not exist.{suggest_path(path)}"
        )
    trees: dict[str, ast.Module] = {}
    pending_names = [module_name]
    while pending_names:
        name = pending_names.pop()
        if name.partition(".")[0] == "xicpipe":
            continue
        if "." in name:  # Importing a module runs its parent packages too.
            pending_names.append(name.rpartition(".")[0])
        file = _find_module_file(directory, name)
        if file and file.as_posix() not in trees:
            tree = _parse_file(directory / file)
            trees[file.as_posix()] = tree
            pending_names += iter_imported_names(tree, package=".".join(file.parent.parts))
    return trees


def iter_imported_names(tree: ast.AST, package: str = "") -> Iterator[str]:
    """Yield each absolute name that an import statement in `tree` may load as a module."""
    package_depth = len(package.split(".")) if package else 0
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= package_depth:
            module_name = resolve_name("." * node.level + (node.module or ""), package)
            yield module_name
            yield from (f"{module_name}.{alias.name}" for alias in node.names)


def _find_module_file(directory: Path, module_name: str) -> Path | None:
    stem = Path(*module_name.split("."))
    candidates = [stem / "__init__.py", stem.with_name(f"{stem.name}.py")]
    return next((file for file in candidates if (directory / file).is_file()), None)


def _parse_file(path: Path) -> ast.Module:
    try:
        return ast.parse(path.read_bytes(), path)
    except SyntaxError as error:
        raise InputError(f"{path}, line {error.lineno}: {error.msg}.") from None


def _serialize_ast(node: object) -> str:
    """Serialize like `ast.dump`, whose own output differs between Python versions."""
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):  # Python 3.12 leaves empty constants in format specs.
        parts = [part for part in node.values if not _is_empty_string(part)]
        return f"JoinedStr({_serialize_ast(parts)})"
    if isinstance(node, ast.AST):
        fields = [
            f"{name}={_serialize_ast(value)}"
            for name, value in ast.iter_fields(node)
            if _is_significant_field(name, value)
        ]
        return f"{type(node).__name__}({','.join(fields)})"
    if isinstance(node, list):
        return f"[{','.join(_serialize_ast(item) for item in node if not _is_docstring(item))}]"
    return ascii(node)


def _is_significant_field(name: str, value: object) -> bool:
    """Omit the fields that newer Pythons add, where they have the value that older code implies."""
    if name == "is_lazy":  # Python 3.15 sets it to 0 on every ordinary import.
        return bool(value)
    return name != "ctx" and value not in (None, [])


def _is_empty_string(node: object) -> bool:
    return isinstance(node, ast.Constant) and node.value == ""


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
