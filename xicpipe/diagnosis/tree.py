"""The error tree and check table of Li and Harrison (2021, section 3.3), and their YAML format.

The tree is evaluated once per view, on that view's overlap counts. The table maps the resulting
pair of leaves to two predicted error sources. `tree.yaml` is the default, and shows the format.
"""

import operator
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Self

import yaml
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    ValidationError,
    model_validator,
)

from xicpipe.diagnosis.schema import ERROR_SOURCES, OVERLAP_FORMULAS, VIEWS
from xicpipe.errors import InputError
from xicpipe.storage.yaml_files import read_yaml_text

DEFAULT_TREE_PATH = Path(__file__).with_name("tree.yaml")
OPERATORS = {
    ">=": operator.ge,
    "<=": operator.le,
    "==": operator.eq,
    ">": operator.gt,
    "<": operator.lt,
}
_OVERLAP_PATTERN = "|".join(OVERLAP_FORMULAS)
CONDITION_PATTERN = re.compile(
    rf"({_OVERLAP_PATTERN})\s*({'|'.join(OPERATORS)})\s*({_OVERLAP_PATTERN}|\d+)"
)
LEAF_PATTERN = re.compile(r"(\w+)\s*/\s*(\w+)")
# pydantic inserts these union tags into the location of an error.
_LEAF_TAG = "<leaf>"
_BRANCH_TAG = "<branch>"

type Location = tuple[str | int, ...]  # The keys from the document's root to a value.


class _TreeFileError(Exception):
    """An error at `location` in a tree file. pydantic validators let it propagate."""

    def __init__(self, location: Location, message: str) -> None:
        super().__init__(message)
        self.location = location


class _TreeModel(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Condition(_TreeModel):
    """A comparison of an overlap count with another count or an integer, written `shared > 0`."""

    left: str
    comparison: str
    right: str | int

    @model_validator(mode="before")
    @classmethod
    def _parse_text(cls, text: Any) -> dict[str, Any]:
        match = CONDITION_PATTERN.fullmatch(text) if isinstance(text, str) else None
        if not match:
            raise ValueError(
                f"{text!r} is not a condition. Compare one of {', '.join(OVERLAP_FORMULAS)} with "
                f"another or with a non-negative integer, using one of {' '.join(OPERATORS)}."
            )
        left, comparison, right = match.groups()
        right_operand = int(right) if right.isdecimal() else right
        return {"left": left, "comparison": comparison, "right": right_operand}

    def is_satisfied(self, counts: Mapping[str, int]) -> bool:
        """Return whether the condition is true of `counts`, which are keyed by overlap name."""
        right_value = counts[self.right] if isinstance(self.right, str) else self.right
        return bool(OPERATORS[self.comparison](counts[self.left], right_value))


class Leaf(_TreeModel):
    """A leaf, with one name per view, written `A/1`."""

    current: str
    others: str

    @model_validator(mode="before")
    @classmethod
    def _parse_text(cls, text: str) -> dict[str, str]:
        match = LEAF_PATTERN.fullmatch(text)
        if not match:
            raise ValueError(f"{text!r} is not a leaf. Name it in both views, as in A/1.")
        return dict(zip(VIEWS, match.groups(), strict=True))

    def get_name(self, view: str) -> str:
        """Return the name of this leaf in `view`."""
        return self.current if view == "current" else self.others


class Branch(_TreeModel):
    """An internal node of the tree."""

    condition: Condition = Field(alias="if")
    if_true: "TreeNode" = Field(alias="then")
    if_false: "TreeNode" = Field(alias="else")


def _get_node_tag(value: Any) -> str:
    return _LEAF_TAG if isinstance(value, str | Leaf) else _BRANCH_TAG


type TreeNode = Annotated[
    Annotated[Leaf, Tag(_LEAF_TAG)] | Annotated[Branch, Tag(_BRANCH_TAG)],
    Discriminator(_get_node_tag),
]


def _validate_predictions(value: Any) -> list[str]:
    sources = value if isinstance(value, list) else []
    for source in sources:
        if source not in ERROR_SOURCES:
            raise ValueError(f"{source!r} is not a source. Use {', '.join(ERROR_SOURCES)}.")
    if len(sources) != 2 or sources[0] == sources[1]:
        raise ValueError(
            f"a cell needs two different sources, as in [style, other], not {value!r}."
        )
    return sources


class ErrorTree(_TreeModel):
    """A decision tree, and the first and second prediction for every pair of its leaves."""

    root: TreeNode = Field(alias="tree")
    table: dict[str, Annotated[tuple[str, str], BeforeValidator(_validate_predictions)]]
    """The predictions, with keys such as "A-1": the current view's leaf, then the other view's."""

    @model_validator(mode="after")
    def _check_leaf_names(self) -> Self:
        used_names: set[tuple[str, str]] = set()
        for location, leaf in _locate_leaves(self.root, ("tree",)):
            names = {(view, leaf.get_name(view)) for view in VIEWS}
            if names & used_names:
                raise _TreeFileError(
                    location,
                    f"'{leaf.current}/{leaf.others}' reuses a name of an earlier leaf. Rename it.",
                )
            used_names |= names
        return self

    @model_validator(mode="after")
    def _check_table_keys(self) -> Self:
        leaves = list_leaves(self.root)
        expected_keys = [f"{row.current}-{column.others}" for row in leaves for column in leaves]
        for key in self.table:
            if key not in expected_keys:
                raise _TreeFileError(("table", key), _describe_unknown_key(key, expected_keys))
        for key in expected_keys:
            if key not in self.table:
                raise _TreeFileError(("table",), _describe_missing_key(key))
        return self

    def trace_path(self, counts: Mapping[str, int]) -> tuple[list[tuple[Condition, bool]], Leaf]:
        """Return each condition that `counts` passes through with its outcome, and the leaf."""
        path = []
        node = self.root
        while isinstance(node, Branch):
            outcome = node.condition.is_satisfied(counts)
            path.append((node.condition, outcome))
            node = node.if_true if outcome else node.if_false
        return path, node

    def get_predictions(self, current_leaf: str, others_leaf: str) -> tuple[str, str]:
        """Return the first and the second predicted source for a pair of leaf names."""
        return self.table[f"{current_leaf}-{others_leaf}"]


def list_leaves(node: TreeNode) -> list[Leaf]:
    """Return the leaves under `node`, with each `then` subtree before its `else` subtree."""
    return [leaf for _, leaf in _locate_leaves(node, ())]


def _locate_leaves(node: TreeNode, location: Location) -> Iterator[tuple[Location, Leaf]]:
    if isinstance(node, Leaf):
        yield location, node
    else:
        yield from _locate_leaves(node.if_true, (*location, "then"))
        yield from _locate_leaves(node.if_false, (*location, "else"))


def load_error_tree(path: Path | None) -> ErrorTree:
    """Load the tree at `path`, or the default tree if it is None.

    An invalid file raises an `InputError` that names the line.
    """
    path = path or DEFAULT_TREE_PATH
    # Unlike loaded values, composed nodes keep their line numbers.
    document = yaml.compose(read_yaml_text(path), yaml.SafeLoader)
    if document is None:
        raise InputError(f"{path} is empty. Start from a copy of {DEFAULT_TREE_PATH}.")

    line_numbers: dict[Location, int] = {(): document.start_mark.line + 1}
    try:
        return ErrorTree.model_validate(_convert_node(document, (), line_numbers))
    except ValidationError as error:
        tree_error = _convert_validation_error(error)
    except _TreeFileError as error:
        tree_error = error
    raise InputError(f"{path}, line {line_numbers[tree_error.location]}: {tree_error}")


def _convert_node(
    node: yaml.Node,
    location: Location,
    line_numbers: dict[Location, int],
) -> Any:
    """Convert `node` to dicts, lists and strings, and add each key's line to `line_numbers`."""
    if isinstance(node, yaml.ScalarNode):
        return node.value.strip()
    if isinstance(node, yaml.SequenceNode):
        return [_convert_node(item, location, line_numbers) for item in node.value]
    mapping = {}
    for key_node, value_node in node.value:
        key = str(_convert_node(key_node, location, line_numbers))
        key_location = (*location, key)
        line_numbers[key_location] = key_node.start_mark.line + 1
        mapping[key] = _convert_node(value_node, key_location, line_numbers)
    return mapping


def _convert_validation_error(error: ValidationError) -> _TreeFileError:
    """Return the first error, except that a misspelled key takes priority over a missing one."""
    details = min(error.errors(), key=lambda details: details["type"] == "missing")
    location = tuple(key for key in details["loc"] if key not in (_LEAF_TAG, _BRANCH_TAG))
    match details["type"]:
        case "value_error":
            return _TreeFileError(location, str(details["ctx"]["error"]))
        case "missing":
            return _TreeFileError(location[:-1], _describe_missing_key(location[-1]))
        case "extra_forbidden":
            valid_keys = ["tree", "table"] if len(location) == 1 else ["if", "then", "else"]
            return _TreeFileError(location, _describe_unknown_key(location[-1], valid_keys))
        case _:
            return _TreeFileError(
                location, f"expected `key: value` lines. {DEFAULT_TREE_PATH} shows the format."
            )


def _describe_unknown_key(key: str | int, valid_keys: Sequence[str]) -> str:
    if len(valid_keys) > 4:
        valid_keys = [*valid_keys[:2], "...", valid_keys[-1]]
    return f"{key!r} is not a valid key here. Use {', '.join(valid_keys)}."


def _describe_missing_key(key: str | int) -> str:
    return f"the block that starts here has no key {key!r}. Add it."
