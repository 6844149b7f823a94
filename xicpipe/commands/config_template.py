"""Render the config that `xicpipe init` writes, with heuristic hyperparameters for a CPU."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from math import ceil, inf
from pathlib import Path
from typing import NamedTuple

import yaml

from xicpipe.attribution.settings import AttributionConfig
from xicpipe.data.dataset import FACTUAL, SPLITS, Example
from xicpipe.errors import InputError
from xicpipe.text.language import check_language, is_unsegmented
from xicpipe.text.settings import TokenizerName
from xicpipe.text.tokenization import split_words
from xicpipe.workflow.stages.data import IMAGES_PER_SHARD


class TrainingPreset(NamedTuple):
    """The hyperparameters for a training set with fewer than `caption_limit` captions."""

    caption_limit: float
    hidden_dim: int
    min_word_count: int
    epoch_count: int
    learning_rate: float


TRAINING_PRESETS = (
    TrainingPreset(300, 128, 1, 60, 0.003),
    TrainingPreset(3000, 128, 2, 30, 0.003),
    TrainingPreset(15_000, 256, 3, 15, 0.0025),
    TrainingPreset(100_000, 512, 4, 8, 0.0025),
    TrainingPreset(inf, 1024, 4, 20, 0.0005),
)
MAX_SINGLE_THREAD_HIDDEN_DIM = 128
TEST_IMAGES_PER_SHARD = 250  # Test shards are smaller, because they dominate the run time.
MAX_SHARD_COUNT = 1000
COMMON_ENGLISH_WORDS = {"the", "and", "with"}
LANGUAGE_EVIDENCE_FRACTION = 0.1  # Of the captions.


def render_config(
    examples: Sequence[Example],
    captions_path: Path,
    image_directory: Path,
    config_path: Path,
    columns: Mapping[str, str] | None = None,
) -> str:
    """Return commented YAML whose stages, tokenizer and model sizes suit `examples`.

    `columns` has the values of `data.image_column` and `data.caption_column`, if any.
    """
    tokenizer_name = choose_tokenizer([example.caption for example in examples])
    stages, captioner_style = _select_stages(examples, captions_path)
    training_examples = [example for example in examples if example.split == "train"]
    study_name = _quote_yaml(_derive_study_name(config_path))
    lines = [
        "# A study of your images. The manual's settings page lists every key.",
        f"study: {study_name}  # The name of its directory in results/.",
        f"stages: [{', '.join(stages)}]",
        f"tokeniser: {tokenizer_name}  # ptb for English, else whitespace or characters.",
    ]
    if _select_preset(len(training_examples)).hidden_dim <= MAX_SINGLE_THREAD_HIDDEN_DIM:
        lines.append("threads: 1  # The models are too small to use more.")
    lines += _render_data_section(captions_path, image_directory, captioner_style)
    lines += [f"  {key}: {_quote_yaml(name)}" for key, name in (columns or {}).items()]
    lines += _render_features_section(examples)
    if "attribution" in stages:
        captions = [
            example.caption for example in training_examples if example.style == captioner_style
        ]
        lines += _render_captioner_sections(captions, tokenizer_name)
    if "style" in stages:
        captions = [example.caption for example in training_examples]
        lines += _render_style_section(captions, tokenizer_name)
    return "\n".join(lines) + "\n"


def choose_tokenizer(captions: Sequence[str]) -> TokenizerName:
    """Return the first of `ptb`, `whitespace` and `characters` that suits the language."""
    if is_unsegmented(captions):
        return "characters"
    non_ascii_count = sum(
        any(character.isalpha() and not character.isascii() for character in caption)
        for caption in captions
    )
    english_count = sum(
        not COMMON_ENGLISH_WORDS.isdisjoint(caption.lower().split()) for caption in captions
    )
    is_non_english = english_count < LANGUAGE_EVIDENCE_FRACTION * len(captions) <= non_ascii_count
    candidates: list[TokenizerName] = ["whitespace"] if is_non_english else ["ptb", "whitespace"]
    for tokenizer_name in candidates:
        with suppress(InputError):
            check_language(captions, tokenizer_name)
            return tokenizer_name
    return "characters"


def count_images_by_split(examples: Sequence[Example]) -> Counter[str]:
    """Return the number of distinct images in each split."""
    return Counter({example.image_id: example.split for example in examples}.values())


def _select_stages(examples: Sequence[Example], captions_path: Path) -> tuple[list[str], str]:
    """Return the stages that the styles permit, and the style that Ada-LSTM is trained on."""
    styles_per_split = [
        {example.style for example in examples if example.split == split} for split in SPLITS
    ]
    common_styles = set.intersection(*styles_per_split)
    has_factual_style = FACTUAL in common_styles
    if all(len(styles) > 1 for styles in styles_per_split):
        stages = ["influence", "attribution", "style"] if has_factual_style else ["style"]
        return stages, FACTUAL
    if not common_styles:
        raise InputError(f"{captions_path} has no style that is in all of train, val and test.")
    return ["influence", "attribution"], FACTUAL if has_factual_style else min(common_styles)


def _derive_study_name(config_path: Path) -> str:
    """Name the study after the file, so that two configs in one directory keep separate results."""
    name = re.sub(r"[^A-Za-z0-9]+", "-", config_path.stem).strip("-")
    if name == "config":
        return "own"
    return name or config_path.stem.encode().hex()


def _quote_yaml(text: str | Path) -> str:
    return yaml.safe_dump(str(text), default_style='"', allow_unicode=True, width=inf).strip()


def _render_data_section(
    captions_path: Path, image_directory: Path, captioner_style: str
) -> Iterator[str]:
    yield "\ndata:  # Paths are relative to the working directory."
    yield "  name: own"
    yield f"  captions: {_quote_yaml(captions_path)}"
    yield f"  folder: {_quote_yaml(image_directory)}"
    yield "  split: {seed: 0, val: 0.1, test: 0.1}  # For splits that the file does not define."
    if captioner_style != FACTUAL:
        yield f"  factual: {_quote_yaml(captioner_style)}  # Ada-LSTM is trained on this style."


def _render_features_section(examples: Sequence[Example]) -> Iterator[str]:
    image_counts = count_images_by_split(examples)
    entries = []
    for split in SPLITS:
        shard_size = TEST_IMAGES_PER_SHARD if split == "test" else IMAGES_PER_SHARD
        shard_count = min(MAX_SHARD_COUNT, ceil(image_counts[split] / shard_size))
        entries.append(f"{split}: {shard_count}")
    yield "\nfeatures:"
    yield "  detector: {name: detr, precision: float32}  # Downloaded on the first run."
    yield f"  shards: {{{', '.join(entries)}}}  # Files per split. Each is one job."


def _render_captioner_sections(
    captions: Sequence[str], tokenizer_name: TokenizerName
) -> Iterator[str]:
    preset = _select_preset(len(captions))
    max_words = _compute_max_words(captions, tokenizer_name, minimum=20, maximum=200)
    yield f"\nmodel:  # Sized for {len(captions):,} training captions."
    yield f"  hidden: {preset.hidden_dim}"
    yield f"  embedding: {preset.hidden_dim // 2}"
    yield f"  attention: {min(256, preset.hidden_dim // 2)}"
    yield "  feature_dropout: 0.2"
    yield f"  min_count: {preset.min_word_count}  # Rarer words are out of vocabulary."
    yield "\ntraining:"
    yield f"  epochs: {preset.epoch_count}  # The epoch with the best validation CIDEr is saved."
    yield f"  patience: {preset.epoch_count}"
    yield f"  learning_rate: {preset.learning_rate}"
    yield "  schedule: linear"
    yield "  precision: float32"
    yield f"\ndecoding: {{max_words: {max_words}}}"
    yield "influence: {seeds: 10}  # The paper uses 30. If you raise it, only the new seeds run."
    yield "\nattribution:"
    yield "  methods:  # Remove some for a faster run. If you add one later, only that one runs."
    for method in AttributionConfig().methods:
        yield f"    - {method}"


def _render_style_section(captions: Sequence[str], tokenizer_name: TokenizerName) -> Iterator[str]:
    preset = _select_preset(len(captions))
    max_words = _compute_max_words(captions, tokenizer_name, minimum=16, maximum=40)
    hidden_dim = min(512, preset.hidden_dim)
    dimensions = f"hidden: {hidden_dim}, embedding: {hidden_dim}, attention: {hidden_dim // 2}"
    training = f"epochs: {preset.epoch_count}, batch: 32"
    two_mt_model = "layers: 2, objective: every"
    if tokenizer_name != "ptb":  # The pretrained BERT weights are English only.
        two_mt_model = f"weights: null, hidden: {hidden_dim}, heads: 4, {two_mt_model}"
    yield f"\nstyle:  # Sized for {len(captions):,} training captions in all styles."
    yield "  grid: {side: 3}"
    yield "  three_m:"
    yield f"    model: {{{dimensions}, dropout: 0.3, min_count: {preset.min_word_count}}}"
    yield f"    training: {{{training}, learning_rate: {preset.learning_rate}, schedule: linear}}"
    yield f"    decoding: {{max_words: {max_words}}}"
    yield "  two_mt:  # Initialized from English BERT, or randomly if `weights` is null."
    yield f"    model: {{{two_mt_model}}}"
    yield f"    training: {{{training}, learning_rate: 0.0003}}"
    yield f"    decoding: {{max_words: {max_words}}}"


def _select_preset(caption_count: int) -> TrainingPreset:
    return next(preset for preset in TRAINING_PRESETS if caption_count < preset.caption_limit)


def _compute_max_words(
    captions: Sequence[str], tokenizer_name: TokenizerName, minimum: int, maximum: int
) -> int:
    """Return the 95th percentile of the caption lengths, clamped to [`minimum`, `maximum`]."""
    lengths = sorted(len(split_words(caption, tokenizer_name)) for caption in captions)
    return max(minimum, min(maximum, lengths[len(lengths) * 95 // 100]))
