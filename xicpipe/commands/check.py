"""`xicpipe check`: validate a caption file and its images, and print a summary."""

import gc
from collections import Counter
from collections.abc import Iterator, Sequence
from operator import attrgetter
from pathlib import Path

from xicpipe.commands.terminal import print_json, print_text
from xicpipe.data.captions.dataset_hooks import DATASET_HOOKS
from xicpipe.data.captions.fields import Selection
from xicpipe.data.captions.reader import CaptionFile, load_caption_file
from xicpipe.data.captions.rows import CaptionRow
from xicpipe.report.labels import format_count
from xicpipe.storage.text_files import raise_file_errors

PRINTED_FIELDS = ("image", "caption", "split", "style")
MAX_STYLES_SHOWN = 8


def run_check(
    captions_path: Path,
    image_directory: Path | None,
    print_rows: bool,
    image_column: str | None = None,
    caption_column: str | None = None,
) -> None:
    """Print a summary of the caption file, or its rows as JSON Lines if `print_rows` is set.

    If `image_directory` is provided, every image must be in it and must decode.
    """
    selection = Selection("reference", image_column, caption_column)
    gc.disable()  # The rows have no reference cycles, and collections would rescan all of them.
    try:
        file = load_caption_file(captions_path, selection, hooks=DATASET_HOOKS)
        summary = [] if file.errors or print_rows else list(_summarize_rows(file.rows))
    finally:
        gc.enable()
    rows = file.rows
    if image_directory is not None:
        # These modules are slow to import, and only this branch needs them.
        from xicpipe.data.sources.own import build_dataset
        from xicpipe.data.validation import validate_dataset

        dataset, duplicate_groups = build_dataset(image_directory, captions_path, rows, file.errors)
        validate_dataset(dataset, image_directory)
    raise_file_errors(captions_path, file.errors)
    if print_rows:
        for row in rows:
            print_json({field: getattr(row, field) for field in PRINTED_FIELDS})
        for note in file.notes:
            print_text(note, stderr=True)
        return
    print_text("\n".join([*summary, *describe_fields(file)]))
    if image_directory is not None:
        print_text(f"Images: all found in {image_directory}, and all readable")
        if duplicate_groups:
            group_count = format_count(len(duplicate_groups), "group")
            print_text(
                f"Identical images: {group_count}, such as {' = '.join(duplicate_groups[0][:5])}"
            )


def describe_fields(file: CaptionFile) -> Iterator[str]:
    """Yield the fields that the reader used and ignored, and its notes."""
    items = [
        name if name == field else f"{name} (as {field.replace('_', ' ')})"
        for name, field in sorted(file.used_fields.items())
    ]
    yield f"Fields used: {', '.join(items)}"
    yield f"Fields ignored: {', '.join(file.ignored_fields) or 'none'}"
    yield from dict.fromkeys(file.notes)


def _summarize_rows(rows: Sequence[CaptionRow]) -> Iterator[str]:
    caption_counts = Counter(map(attrgetter("image"), rows))
    yield f"{format_count(len(rows), 'caption')} of {format_count(len(caption_counts), 'image')}"
    yield f"Captions per image: {_format_range(list(caption_counts.values()))}"
    yield f"Words per caption: {_format_range([row.caption.count(' ') + 1 for row in rows])}"
    yield f"Splits: {_format_splits(rows)}"
    yield f"Styles: {_format_styles(rows)}"
    duplicate_count = len(rows) - len(set(rows))
    if duplicate_count:
        duplicates = format_count(duplicate_count, "caption")
        yield f"Duplicates: {duplicates} repeated for the same image (not removed)"
    yield f"First row: {rows[0].image}: {rows[0].caption}"


def _format_range(values: Sequence[int]) -> str:
    minimum = min(values)
    maximum = max(values)
    if minimum == maximum:
        return str(minimum)
    return f"{minimum} to {maximum}, mean {sum(values) / len(values):.1f}"


def _format_splits(rows: Sequence[CaptionRow]) -> str:
    if not any(map(attrgetter("split"), rows)):
        return "none"
    image_counts = Counter({row.image: row.split for row in rows}.values())
    return ", ".join(
        f"{split or 'no split'} ({format_count(image_counts[split], 'image')})"
        for split in ("train", "val", "test", None)
        if split in image_counts
    )


def _format_styles(rows: Sequence[CaptionRow]) -> str:
    caption_counts = Counter(map(attrgetter("style"), rows))
    if set(caption_counts) == {None}:
        return "none"
    items = [
        f"{style or 'no style'} ({count:,})"
        for style, count in caption_counts.most_common(MAX_STYLES_SHOWN)
    ]
    if len(caption_counts) > MAX_STYLES_SHOWN:
        items.append(f"and {len(caption_counts) - MAX_STYLES_SHOWN:,} more")
    return "; ".join(items)  # Style names can contain commas.
