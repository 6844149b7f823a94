"""Find the records in a JSON document, and adapt the published layouts to plain columns."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from xicpipe.data.captions import fields
from xicpipe.data.captions.cells import format_labels
from xicpipe.data.captions.fields import Selection, match_names
from xicpipe.data.captions.matching import is_image_name, split_name
from xicpipe.data.captions.rows import FormatError, InvalidValue, ParseError, get_split
from xicpipe.data.captions.table import Table, build_table, ensure_list

CONTAINER = "annotations|images|data|captions|predictions|references|results?|records|items|rows"
METADATA = "model(_name)?|version|info|meta(data)?|config|dataset|split|style|prompt|metrics"
ASSISTANT_ROLES = ("gpt", "assistant", "model")


def find_tables(document: Any, selection: Selection, path: str = "") -> list[Table]:
    """Return the records in `document`. `path` is its location in an enclosing document."""
    if not isinstance(document, dict):
        records = ensure_list(document)
        return [build_record_table(records, _number_items(path, records))]
    image_keys = _get_image_keys(document, selection)
    image_value = document[image_keys[0]] if image_keys else None
    is_wrapper = any(
        _has_records(*item, selection) for item in document.items() if type(item[1]) is list
    )
    if image_keys and not is_wrapper and match_names(document, *_get_caption_patterns(selection)):
        if not isinstance(image_value, list | dict):  # JSON Lines with a single record.
            return [build_table([document], [f"{path}line 1"])]
        if table := _transpose_columns(document, image_value, path):
            return [table]
    if keys := _select_containers(document, selection):
        tables = [table for key in keys for table in _open_key(document, key, selection, path)]
        used_keys = [*keys, "images"] if tables[0].parent else keys
        metadata_keys = [key for key in document if key not in used_keys]
    else:
        metadata_keys = match_names(document, METADATA, CONTAINER)
        if not any(map(is_image_name, document)):
            if any(
                " " not in document[key] for key in metadata_keys if type(document[key]) is str
            ) or match_names(document, CONTAINER):
                raise FormatError(
                    f"no records under the keys {fields.format_names(document)}. "
                    "Write a list of objects with the keys image and caption."
                )
            metadata_keys = []  # An image can be named `model`.
        entries = {key: value for key, value in document.items() if key not in metadata_keys}
        tables = [_build_mapping_table(entries, selection, path)]
    _apply_metadata({key: document[key] for key in metadata_keys}, tables)
    return tables


def build_record_table(records: list[Any], locations: list[str]) -> Table:
    """Return a table of objects, of `[image, caption]` pairs or of `{image: caption}` objects."""
    if all(isinstance(item, dict) and len(item) == 1 and is_image_name(*item) for item in records):
        records = [list(*item.items()) for item in records]
    if all(isinstance(item, list) and item[1:] and is_image_name(str(item[0])) for item in records):
        records = [
            {"image": item[0], "caption": item[1] if len(item) == 2 else item[1:]}
            for item in records
        ]
    return build_table(records, locations)


def adapt_layout(table: Table) -> Table:
    """Return `table` with nested objects as dotted columns, and published layouts resolved."""
    columns = table.columns
    for name in match_names(columns, "conversations?|messages"):  # LLaVA and chat formats.
        columns[name] = [_get_answer(turns) for turns in columns[name]]
    for name in [name for name in columns if not match_names([name], fields.ANY_CAPTION)]:
        if isinstance(next(filter(None, columns[name]), None), dict):
            objects = [value if isinstance(value, dict) else {} for value in columns[name]]
            for key in islice(dict.fromkeys(key for item in objects for key in item), 100):
                columns[f"{name}.{key}"] = [item.get(key) for item in objects]
            if not any(value and not isinstance(value, dict) for value in columns[name]):
                del columns[name]
    if table.parent and "sentiment" in columns and "raw" in columns:  # SentiCap.
        names = {"0": "negative", "1": "positive"}
        columns["style"] = [names.get(str(value), value) for value in columns.pop("sentiment")]
    if {"image_id", "caption_str", "reference_strs"} <= set(columns):
        # TextCaps repeats all of an image's references in the record of each one.
        keys = map(repr, zip(columns["image_id"], columns["reference_strs"], strict=True))
        table = table.select_rows(list({key: index for index, key in enumerate(keys)}.values()))
    return table


def _get_image_keys(record: dict[str, Any], selection: Selection) -> list[str]:
    return match_names(record, *fields.IMAGE_PATTERNS, fields.escape_name(selection.image_column))


def _get_caption_patterns(selection: Selection) -> list[str | None]:
    return [fields.ANY_CAPTION, fields.escape_name(selection.caption_column)]


def _number_items(path: str, items: list[Any]) -> list[str]:
    return [f"{path}item {number}" for number in range(1, len(items) + 1)]


def _transpose_columns(document: dict[str, Any], images: Any, path: str) -> Table | None:
    """Return the table of an object of columns, as pandas and `datasets` write, or None."""
    indices = list(images) if isinstance(images, dict) else range(len(images))
    columns = {
        name: [values[index] for index in indices]
        for name, values in document.items()
        if type(values) is type(images) and len(values) == len(images)
        if isinstance(values, list) or values.keys() == images.keys()
    }
    if len(columns) < len(document) or any(isinstance(images[i], dict) for i in indices):
        return None
    return Table(columns, _number_items(path, list(indices)))


def _has_records(key: str, value: Any, selection: Selection) -> bool:
    """Return whether `value` has the records of any images, rather than of the image `key`."""
    if isinstance(value, dict):
        first_item = next(iter(value.values()), None)
        if all(map(is_image_name, value)):  # It may map the images to scores instead.
            has_captions = isinstance(first_item, dict) and match_names(
                first_item, fields.ANY_CAPTION
            )
            return not is_image_name(key) and bool(
                has_captions or isinstance(first_item, str | list)
            )
        return any(_has_records(*item, selection) for item in value.items())
    if not isinstance(value, list) or not value or not isinstance(value[0], dict):
        return False
    images = _sample_images(value, selection)
    if not images or not match_names(value[0], *_get_caption_patterns(selection)):
        return False
    return len(images) > 1 or not (is_image_name(key) or split_name(key).stem in images)


def _sample_images(value: Any, selection: Selection) -> set[str]:
    """Return the stems of the images that the first records in the list `value` name."""
    records = [item for item in ensure_list(value)[:20] if isinstance(item, dict)]
    return {
        split_name(str(record[key])).stem
        for record in records
        for key in _get_image_keys(record, selection)[:1]
    }


def _select_containers(document: dict[str, Any], selection: Selection) -> list[str]:
    """Return the keys that have the records: several splits, one other key, or none."""
    containers = {key: value for key, value in document.items() if isinstance(value, list | dict)}
    if "images" in containers and "annotations" in containers:
        return ["annotations"]
    keys = [key for key, value in containers.items() if _has_records(key, value, selection)]
    if not keys:
        has_split_keys = all(get_split(key) or match_names([key], METADATA) for key in containers)
        names = match_names(containers, CONTAINER) or [
            key for key in containers if has_split_keys and get_split(key)
        ]
        keys = [
            key for key in names if any(isinstance(x, dict) for x in ensure_list(document[key]))
        ]
    if all(map(get_split, keys)):
        return [key for key in containers if get_split(key)] if keys else []
    image_sets = [_sample_images(document[key], selection) for key in keys]
    if len(keys) > 1 and len(set().union(*image_sets)) == len(keys) == sum(map(len, image_sets)):
        return []  # Each key has the captions of one image, as in pycocoevalcap's dictionaries.
    role_pattern = fields.PREDICTION if selection.role == "prediction" else fields.REFERENCE
    selected_keys = match_names(keys, fields.escape_name(selection.caption_column))
    keys = selected_keys or match_names(keys, role_pattern) or keys
    if len(keys) > 1:
        names_text = fields.format_names(keys, " and ")
        raise FormatError(f"{names_text} each have records. Select one with --caption-column.")
    return keys


def _open_key(
    document: dict[str, Any], key: str, selection: Selection, path: str
) -> Iterator[Table]:
    images = document.get("images")
    for table in find_tables(document[key], selection, f"{path}{key[:80]}, "):
        table.container_names += (key,)
        if get_split(key):
            table.defaults = {"split": key, **table.defaults}
        has_ids = key == "annotations" or "image_id" in table.columns
        if key == "images" and "sentences" in table.columns:
            table = _adapt_karpathy(table)
        elif key != "images" and has_ids and isinstance(images, list) and not table.parent:
            image_table = build_table(images, _number_items(f"{path}images, ", images))
            table = _join_coco(table, image_table)
        yield table


def _adapt_karpathy(table: Table) -> Table:
    columns = table.columns
    if "filepath" in columns and "filename" in columns:
        columns["filename"] = [
            f"{directory}/{name}" if directory and isinstance(name, str) else name
            for directory, name in zip(columns.pop("filepath"), columns["filename"], strict=True)
        ]
    if empty_count := columns["sentences"].count([]):
        table.notes.append(f"Images without sentences, excluded: {empty_count:,}")
    return table.select_rows([i for i, items in enumerate(columns["sentences"]) if items != []])


def _join_coco(annotations: Table, images: Table) -> Table:
    """Return `annotations` with `images` as their parent, joined by `image_id`."""
    image_ids = format_labels(images.columns.pop("id", [None] * len(images.locations)))
    images.columns["image_id"] = image_ids
    images.prefix = "images."
    indices: dict[str, int] = {}
    names = images.columns.get("file_name", image_ids)
    for index, (image_id, location) in enumerate(zip(image_ids, images.locations, strict=True)):
        if not image_id or names[indices.setdefault(image_id, index)] != names[index]:
            message = f"the id {image_id!r} is missing or not unique. Give each image an id."
            annotations.errors.append(ParseError(location, message))
    keys = format_labels(annotations.columns.pop("image_id", [None] * len(annotations.locations)))
    annotations.parent = adapt_layout(images)
    annotations.parent_indices = [indices.get(key, -1) for key in keys]
    if -1 not in annotations.parent_indices:
        return annotations
    valid_indices = []
    for index, parent_index in enumerate(annotations.parent_indices):
        if parent_index >= 0:
            valid_indices.append(index)
        else:
            message = f"no item of images has the id {keys[index]!r}."
            annotations.errors.append(ParseError(annotations.locations[index], message))
    return annotations.select_rows(valid_indices)


def _build_mapping_table(entries: dict[str, Any], selection: Selection, path: str) -> Table:
    records = [
        # If a record names its image, its key may be only a row number.
        (value if _get_image_keys(value, selection) else {**value, "image": key})
        if isinstance(value, dict)
        else {"image": key, "caption": value}
        for key, value in entries.items()
    ]
    return build_table(records, [f"{path}key {key[:80]!r}" for key in entries])


def _apply_metadata(metadata: dict[str, Any], tables: list[Table]) -> None:
    """Make a split or style that is beside the records the default for all of them."""
    columns = adapt_layout(build_table([dict(islice(metadata.items(), 100))], [""])).columns
    labels = {name: value for name, [value] in columns.items() if isinstance(value, str)}
    names = dict.fromkeys(match_names(labels, r"\w*(split|set)(_name|_type)?"), "split")
    names = {name: field for name, field in names.items() if get_split(labels[name])}
    names |= dict.fromkeys(match_names(labels, *fields.STYLE_PATTERNS), "style")
    for table in tables:
        table.defaults = {field: labels[name] for name, field in names.items()} | table.defaults
    if ignored_keys := [key for key in metadata if key not in names]:
        tables[0].notes.append(f"Ignored keys: {fields.format_names(ignored_keys)}")


def _get_answer(turns: Any) -> Any:
    answers = [
        turn.get("value", turn.get("content"))
        for turn in ensure_list(turns)
        if isinstance(turn, dict) and turn.get("from", turn.get("role")) in ASSISTANT_ROLES
    ]
    if len(answers) == 1:
        return answers[0]
    return InvalidValue(f"the conversation has {len(answers)} answers. Keep only the caption.")
