"""Read users' YAML files, and reject those that a YAML loader would misread or never finish."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from xicpipe.errors import InputError
from xicpipe.storage.text_files import read_text_file

MAX_DEPTH = 50
MAX_NODE_COUNT = 1_000_000  # with every alias expanded


@dataclass
class _Node:
    """The size of a YAML node with its aliases expanded, and the keys of a mapping being parsed."""

    anchor: str | None = None
    is_mapping: bool = False
    node_count: int = 1
    height: int = 0
    child_count: int = 0
    key_lines: dict[str, int] = field(default_factory=dict)


def read_yaml_text(path: Path) -> str:
    """Return the text of a YAML or JSON file, after checking its syntax, keys, depth and size."""
    text = read_text_file(path)
    if path.suffix == ".json":
        text = text.replace("\t", " ")  # JSON may be indented with tabs, which YAML forbids.
    try:
        _validate_structure(text)
    except yaml.YAMLError as error:
        raise _convert_yaml_error(path, error) from None
    except InputError as error:
        raise InputError(f"{path}, {error}") from None
    return text


def read_config_file(path: Path) -> dict[str, Any]:
    """Return the mapping in a config file."""
    try:
        config = yaml.safe_load(read_yaml_text(path))
    except (yaml.YAMLError, ValueError) as error:  # An impossible date raises ValueError.
        raise _convert_yaml_error(path, error) from None
    if not isinstance(config, dict):
        raise InputError(f"{path} contains no settings. It must be a YAML mapping.")
    return config


def _convert_yaml_error(path: Path, error: Exception) -> InputError:
    mark = getattr(error, "problem_mark", None)
    location = f"{path}, line {mark.line + 1}" if mark else str(path)
    problem = getattr(error, "problem", None) or str(error).splitlines()[0]
    return InputError(f"{location}: not valid YAML ({problem}). Fix the syntax.")


def _validate_structure(text: str) -> None:
    """Check the parser's events. Unlike a loader, this neither recurses nor expands aliases."""
    open_nodes = [_Node()]
    anchored_nodes: dict[str | None, _Node] = {}
    for event in yaml.parse(text, yaml.SafeLoader):
        line = event.start_mark.line + 1 if event.start_mark else 1
        if isinstance(event, yaml.DocumentStartEvent) and open_nodes[0].child_count:
            raise InputError(f"line {line}: a second YAML document starts here. Remove the `---`.")
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append(_Node(event.anchor, isinstance(event, yaml.MappingStartEvent)))
            _check_limits(len(open_nodes) - 1, 0, line)
            continue
        if isinstance(event, yaml.CollectionEndEvent):
            node = open_nodes.pop()
        elif isinstance(event, yaml.ScalarEvent):
            node = _Node(event.anchor)
            _register_key(open_nodes[-1], event.value, line)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchored_nodes:
                raise InputError(
                    f"line {line}: the alias *{event.anchor} is undefined, or contains itself."
                )
            node = anchored_nodes[event.anchor]
        else:
            continue
        anchored_nodes[node.anchor] = node
        parent = open_nodes[-1]
        parent.child_count += 1
        parent.node_count += node.node_count
        parent.height = max(parent.height, node.height + 1)
        _check_limits(len(open_nodes) - 1 + node.height, parent.node_count, line)


def _register_key(parent: _Node, value: str, line: int) -> None:
    """Raise if the scalar `value` is a key that its mapping already has."""
    is_key = parent.is_mapping and parent.child_count % 2 == 0
    if not is_key or value == "<<":
        return
    if value in parent.key_lines:
        raise InputError(
            f"line {line}: the key `{value}` is repeated from line {parent.key_lines[value]}, "
            "and would replace that value. Merge the two."
        )
    parent.key_lines[value] = line


def _check_limits(depth: int, node_count: int, line: int) -> None:
    if depth > MAX_DEPTH:
        raise InputError(f"line {line}: nested deeper than the limit of {MAX_DEPTH} levels.")
    if node_count > MAX_NODE_COUNT:
        raise InputError(
            f"line {line}: more than the limit of {MAX_NODE_COUNT:,} values, with aliases expanded."
        )
