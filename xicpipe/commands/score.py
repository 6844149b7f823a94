"""`xicpipe score`: score a file of captions against a file of references."""

import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path

from xicpipe.commands.check import describe_fields
from xicpipe.commands.terminal import print_json, print_text
from xicpipe.data.captions.dataset_hooks import DATASET_HOOKS
from xicpipe.data.captions.fields import (
    REFERENCE,
    Selection,
    escape_name,
    format_names,
    match_names,
)
from xicpipe.data.captions.markers import remove_markers
from xicpipe.data.captions.pairing import CaptionPair, has_styles, pair_captions
from xicpipe.data.captions.reader import CaptionFile, load_caption_file
from xicpipe.errors import InputError
from xicpipe.metrics.java import require_java
from xicpipe.metrics.settings import find_unsupported_metrics
from xicpipe.report.labels import format_count
from xicpipe.storage.text_files import raise_file_errors
from xicpipe.text.language import check_language
from xicpipe.text.settings import TokenizerName

DOWNLOADS_DIRECTORY = Path("downloads")
MAX_SPICE_THREADS = 8


def print_scores(
    references_path: Path,
    captions_path: Path,
    as_json: bool,
    use_spice: bool = False,
    tokenizer_name: TokenizerName = "ptb",
    *,
    image_column: str | None = None,
    caption_column: str | None = None,
    reference_column: str | None = None,
) -> None:
    """Print the corpus scores. With `as_json`, stdout has only JSON, and notes go to stderr.

    `image_column` applies to each file that has it. `caption_column` applies to `captions_path`,
    or to `references_path` if only that file has it.
    """
    columns = (image_column, caption_column)
    optional_columns: tuple[str | None, ...] = (image_column,) if reference_column else columns
    predictions_file = _load_file(
        captions_path, Selection("prediction", *columns, optional_columns)
    )
    used_columns = tuple(name for name in columns if _uses_column(predictions_file, name))
    if reference_column is None and caption_column not in used_columns:
        reference_column = caption_column
    optional_columns = (image_column,) if image_column in used_columns else ()
    selection = Selection("reference", image_column, reference_column, optional_columns)
    references_file = _load_file(references_path, selection)

    reference_rows = references_file.rows + references_file.dropped_rows
    all_pairs = pair_captions(reference_rows, predictions_file.rows, captions_path)
    pairs = [pair for pair in all_pairs if pair.references]
    if not pairs:
        raise InputError(f"{references_path} has no valid reference for {captions_path}.")
    if caption_column not in used_columns:
        _reject_copied_references(pairs, predictions_file, captions_path)
    # As in pycocoevalcap, other images are excluded, also from CIDEr's document frequencies.
    references = {str(index): pair.references for index, pair in enumerate(pairs)}
    captions = {str(index): pair.caption for index, pair in enumerate(pairs)}
    # Check the language first, so that a user whose text needs no Java is not told to install it.
    check_language(chain.from_iterable(references.values()), tokenizer_name)
    unsupported_metrics = find_unsupported_metrics(tokenizer_name, use_spice)
    include_spice = use_spice and "SPICE" not in unsupported_metrics
    scores = _compute_scores(references, captions, include_spice, tokenizer_name)

    notes = [
        *(f"{references_path}: {line}" for line in describe_fields(references_file)),
        *(f"{captions_path}: {line}" for line in describe_fields(predictions_file)),
        *_describe_styles(references_file, predictions_file),
        *_describe_coverage(all_pairs, len({row.image for row in references_file.rows})),
    ]
    print_text("\n".join(notes), stderr=as_json)
    for metric, reason in unsupported_metrics.items():
        print_text(f"Left out: {metric}. {reason}", stderr=as_json)
    if as_json:
        print_json(scores)
    else:
        print_text("\n".join(f"{metric:<8} {value:.4f}" for metric, value in scores.items()))


def _load_file(path: Path, selection: Selection) -> CaptionFile:
    """Return the file's valid rows without markers. Only a prediction may be empty."""
    file = load_caption_file(path, selection, selection.role == "prediction", DATASET_HOOKS)
    raise_file_errors(path, file.errors)
    rows, marker_counts = remove_markers(file.rows)
    if marker_counts:
        counts = ", ".join(f"{marker} ({count:,})" for marker, count in marker_counts.items())
        file.notes.append(f"Removed markers: {counts}")
    return file._replace(rows=rows)


def _uses_column(file: CaptionFile, name: str | None) -> bool:
    names = [*file.used_fields, *(used.rpartition(".")[2] for used in file.used_fields)]
    return bool(match_names(names, escape_name(name)))


def _reject_copied_references(pairs: Sequence[CaptionPair], file: CaptionFile, path: Path) -> None:
    """Raise `InputError` if the captions are references and another column could be the output."""
    other_names = [name for name, is_text in file.ignored_fields.items() if is_text]
    other_names = [name for name in other_names if not match_names([name], REFERENCE)]
    if other_names and 2 * sum(pair.caption in pair.references for pair in pairs) > len(pairs):
        names = [name for name, field in file.used_fields.items() if field == "caption"]
        raise InputError(
            f"{path}: most captions in {format_names(names)} equal a reference, so the predictions "
            f"may be in {format_names(other_names, ' or ')}. Select one with --caption-column."
        )


def _describe_styles(references_file: CaptionFile, predictions_file: CaptionFile) -> Iterator[str]:
    if has_styles(references_file.rows) and has_styles(predictions_file.rows):
        yield "Each caption is scored against the references of its style."
    elif len({row.style for row in references_file.rows}) > 1:
        yield "The captions have no style, so they are scored against references of all styles."


def _compute_scores(
    references: Mapping[str, Sequence[str]],
    captions: Mapping[str, str],
    use_spice: bool,
    tokenizer_name: TokenizerName,
) -> dict[str, float]:
    java = require_java(DOWNLOADS_DIRECTORY, use_spice) if tokenizer_name == "ptb" else None
    # Import late, so that invalid input is reported without the cost of importing pandas.
    from xicpipe.metrics import corpus
    from xicpipe.metrics.corenlp import require_corenlp_jars
    from xicpipe.metrics.scorer import Scorer
    from xicpipe.metrics.spice import create_spice_scorer

    corenlp_paths = require_corenlp_jars(DOWNLOADS_DIRECTORY / "corenlp") if use_spice else None
    thread_count = min(MAX_SPICE_THREADS, os.cpu_count() or 1)
    spice = create_spice_scorer(corenlp_paths, DOWNLOADS_DIRECTORY, thread_count)
    with Scorer(java, tokenizer_name, spice) as scorer:
        prepared_references = scorer.prepare(references)
        statistics = scorer.statistics(prepared_references, list(captions), list(captions.values()))
    scores = corpus.scores(statistics.to_numpy().sum(0), scorer.columns)
    return {metric: float(value) for metric, value in scores.items()}


def _describe_coverage(all_pairs: Sequence[CaptionPair], image_count: int) -> Iterator[str]:
    """Yield notes on how many of the references' `image_count` images were scored."""
    pairs = [pair for pair in all_pairs if pair.references]
    scored_count = len({pair.image for pair in pairs})
    yield f"Scored {scored_count:,} of the references' {format_count(image_count, 'image')}."
    if scored_count < image_count:
        yield "The others have no caption and are excluded, also from CIDEr's document frequencies."
    if excluded_count := len(all_pairs) - len(pairs):
        yield f"Excluded {format_count(excluded_count, 'caption')} with only dropped references."
    if len(pairs) == 1:
        yield "CIDEr is always 0 for one image, because every IDF weight is then 0."
    if empty_count := sum(not pair.caption for pair in pairs):
        yield f"The scores include {format_count(empty_count, 'empty caption')}."
    if copy_count := sum(pair.caption in pair.references for pair in pairs):
        yield f"The scores include {format_count(copy_count, 'caption')} equal to a reference."
