"""Select the columns of the image, caption, split and style, by their names and their values."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import chain, islice
from typing import Any, Literal, NamedTuple

from xicpipe.data.captions.matching import has_image_suffix, split_name
from xicpipe.data.captions.rows import FormatError, get_split
from xicpipe.data.captions.table import Table, ensure_list

# A tuple of patterns is in priority order. Names are matched in snake case.
IMAGE_ID_PATTERNS = ("image_?id", "coco_?id")
IMAGE_PATTERNS = (
    "file_?name|(image|img|photo)_?(name|file|file_?name|path)",
    "image|img|photo|picture",
    "file|path|file_?path",
    "(image|img|photo)_?id|image_hash",
    "images|file_?names|image_?(name|path|id)s|coco_?id",
)
SPLIT_PATTERNS = ("split", "set|subset|partition", r"\w+_split|split_(name|type)")
STYLE_PATTERNS = ("style|personality", "(caption|text|writing)_?style|style_?(name|label|type)")
TEXT = "(caption|text|sentence|description|str|answer)s?"
OUTPUT = "(pred|predict|predicted|prediction|gen|generated|generation|hyp|hypothesis|output)s?"
NUMBERED = r"(caption|comment|reference|ref|sentence|gt)_?\d+"
CAPTION = r"captions?(_str)?|(caption|comment|sentence)_?\d+"
GENERIC = "comment|sentences?|raw|text|description|conversations?|messages"
REFERENCE = rf"(reference|ref|gt|ground_?truth)s?(_?{TEXT}|_?\d+)?|(true|gold|human|target)_{TEXT}"
PREDICTION = rf"(\w+_)?({OUTPUT}|response|candidate)(_?{TEXT})?|model_{TEXT}|res"
STRICT_PREDICTION = "pred(iction)?s?|(pred|predicted|generated)_?captions?"
STRICT_REFERENCE = "references|reference_captions?"
QUALIFIED = rf"\w*(caption|description)s?|captions?_([a-z]{{2}}|{TEXT})|answers?"
LABEL = "labels?|targets?|truth|gold|actual|expected"
NOT_CAPTION = r"(\w+_)?(prompt|question|instruction|query|note|license|author|name|date|error)s?"
ANY_CAPTION = "|".join([CAPTION, GENERIC, REFERENCE, PREDICTION, QUALIFIED])
SAMPLE_SIZE = 200


class Selection(NamedTuple):
    """The role in which a file is read, and the columns that the user selected."""

    role: Literal["reference", "prediction"] = "reference"
    image_column: str | None = None
    caption_column: str | None = None
    optional_columns: tuple[str | None, ...] = ()  # Selected columns that the file may lack.


@lru_cache(maxsize=4096)
def normalize_name(name: str) -> str:
    """Return `name` in snake case, without the name of an enclosing metadata object."""
    name = re.sub(r"^(meta|metadata|info|attributes|extra)\.", "", name.lower())
    return re.sub(r"[\W_]+", "_", name[:100]).strip("_")


def match_names(names: Iterable[str], *patterns: str | None) -> list[str]:
    """Return the names that match any of `patterns`."""
    pattern = re.compile("|".join(filter(None, patterns)) or "(?!)")
    return [name for name in names if pattern.fullmatch(normalize_name(name))]


def escape_name(name: str | None) -> str | None:
    """Return the pattern that matches the column `name`."""
    return name and re.escape(normalize_name(name))


def find_text_columns(table: Table) -> list[str]:
    """Return the columns that could be captions: their values have several words, or no spaces."""
    excluded_names = match_names(
        table.columns, NOT_CAPTION, *IMAGE_PATTERNS, *SPLIT_PATTERNS, *STYLE_PATTERNS
    )
    names = _match_values(table, _is_text)
    return [name for name in names if name not in excluded_names]


def select_image_columns(table: Table, selection: Selection) -> list[str]:
    """Return the columns that name the image. Each row uses the first that has a value."""
    if names := find_selected_column(table, selection.image_column):
        return names
    check_optional(table, selection.image_column, selection)
    tiers = _rank_names(table.columns, IMAGE_PATTERNS)
    if not tiers:
        tiers = [_match_values(table, lambda value: has_image_suffix(str(value)))]
    if not tiers[0] and list(table.columns) == ["1", "2"]:  # Ids and captions without a header.
        tiers = [_match_values(table, lambda value: str(value).isdigit())]
    known_patterns = ["id|column_1", ANY_CAPTION, *SPLIT_PATTERNS, *STYLE_PATTERNS]
    if not tiers[0] and match_names(table.columns, *known_patterns) == list(table.columns):
        # Beside an unknown column, `id` may be only a row number.
        tiers = [match_names(table.columns, "id")]
    if len(tiers[0]) > 1:  # A path distinguishes images that have the same base name.
        tiers[0].sort(key=lambda name: -len(set(map(str, table.columns[name]))))
    return _resolve_tiers(table, tiers, "image", lambda value: split_name(str(value)).stem)


def select_caption_columns(table: Table, role: str) -> list[str]:
    """Return the columns that have the captions for `role`. Each row uses all of them."""
    text_names = find_text_columns(table)
    # The strict names apply even if their values are single words, empty or invalid.
    references = match_names(table.columns, STRICT_REFERENCE) or match_names(text_names, REFERENCE)
    predictions = match_names(text_names, PREDICTION)
    other_names = [name for name in text_names if name not in references + predictions]
    predictions = list(dict.fromkeys(match_names(table.columns, STRICT_PREDICTION) + predictions))
    qualified = match_names(other_names, QUALIFIED)
    captions = match_names(table.columns, CAPTION)
    generic = match_names(table.columns, GENERIC)
    if role == "prediction":
        tiers = [predictions, captions + qualified, generic, other_names]
    else:
        labels = match_names(text_names, LABEL)
        tiers = [references, captions, generic + qualified, labels, predictions, other_names]
    tiers.append(match_names(table.columns, REFERENCE, r"\w+_captions?"))
    return _resolve_tiers(table, [tier for tier in tiers if tier] or [[]], "caption")


def select_label_columns(table: Table, field: str) -> list[str]:
    """Return the columns of the optional `field`, which is split, style or image_id."""
    patterns = {"split": SPLIT_PATTERNS, "style": STYLE_PATTERNS, "image_id": IMAGE_ID_PATTERNS}
    tiers = _rank_names(table.columns, patterns[field])
    if not tiers and field == "split":
        # Under any other name, one value is not enough: `train` is also a class of objects.
        names = [
            name
            for name in _match_values(table, get_split)
            if match_names([name], r"\w*(set|fold|phase|stage|usage)(_name|_type)?")
            or len({get_split(value) for value in table.columns[name]} - {None}) > 1
        ]
        tiers = [names] if names else []
    return _resolve_tiers(table, tiers, field) if tiers else []


def find_selected_column(table: Table, name: str | None) -> list[str]:
    """Return the column that the user's `name` refers to, or an empty list."""
    name = name and name.removeprefix(table.prefix)
    return [name] if name in table.columns else match_names(table.columns, escape_name(name))[:1]


def check_optional(table: Table, absent_name: str | None, selection: Selection) -> None:
    """Raise `FormatError` if the user selected `absent_name` and the file must have it."""
    if absent_name is not None and absent_name not in selection.optional_columns:
        raise FormatError(f"no column {absent_name!r} among {format_names(table.columns)}.")


def format_names(names: Iterable[str], separator: str = ", ") -> str:
    """Return the first 20 of `names`, quoted."""
    return separator.join(repr(name[:80]) for name in islice(names, 20))


def _rank_names(names: Iterable[str], patterns: Sequence[str]) -> list[list[str]]:
    groups = [[name for name in names if ("." in name) == nested] for nested in (False, True)]
    tiers = [match_names(group, pattern) for group in groups for pattern in patterns]
    return [tier for tier in tiers if tier]


def _match_values(table: Table, predicate: Callable[[Any], Any]) -> list[str]:
    """Return the columns in which half or more of a sample of the values satisfy `predicate`."""
    names = []
    for name, values in table.columns.items():
        sample = list(islice(filter(None, values), SAMPLE_SIZE))
        if sample and 2 * sum(bool(predicate(value)) for value in sample) >= len(sample):
            names.append(name)
    return names


def _is_text(value: Any) -> bool:
    first_item = ensure_list(value)[0]
    if isinstance(first_item, dict):
        return bool(match_names(first_item, ANY_CAPTION))
    is_text = isinstance(first_item, str) and re.search(r"[^\W\d]\W? \w|[^\0-\u0dff]", first_item)
    return bool(is_text) and not has_image_suffix(first_item)


def _resolve_tiers(
    table: Table, tiers: list[list[str]], field: str, get_key: Callable[[Any], Any] = str
) -> list[str]:
    """Return the first candidate, and the candidates that other records have instead of it."""
    fix = "Rename or remove one."
    if field in ("image", "caption"):
        fix = f"Select one with --{field}-column or `data.{field}_column`."
    if field == "caption":
        fix += " For the references of `score`, use --reference-column."
    if not tiers[0]:
        raise FormatError(f"no {field} column among {format_names(table.columns)}. {fix}")
    names = match_names(tiers[0], NUMBERED) or tiers[0][:1]
    for name in chain.from_iterable(tiers):
        if name in names:
            continue
        pairs = chain.from_iterable(
            zip(table.columns[other], table.columns[name], strict=True) for other in names
        )
        pairs_with_values = (pair for pair in pairs if None not in pair)
        if (first_pair := next(pairs_with_values, None)) is None:
            if any(table.columns[names[0]]):
                names.append(name)
        elif name in tiers[0] and any(
            get_key(first) != get_key(second)
            for first, second in chain([first_pair], pairs_with_values)
        ):
            candidates = format_names(tiers[0], " and ")
            raise FormatError(f"{candidates} could each contain the {field}. {fix}")
    return names
