"""Display labels of keys, metrics and numbers. A name without a label is displayed unchanged."""

from collections.abc import Sequence
from typing import Any

from xicpipe.table_specs import TABLES, MetricSpec

METHOD_LABELS = {
    "lrp": "LRP",
    "lime_1_2": "LIME-1-2",
    "lime_5": "LIME-5",
    "lime_5_obj": "LIME-5-OBJ",
    "lime_8_obj": "LIME-8-OBJ",
    "kernel_shap": "Kernel SHAP",
    "occlusion": "Occlusion",
    "integrated_gradients": "Integrated gradients",
    "gradient_x_input": "Gradient × input",
    "attention": "Attention",
    "random": "Random",
}
MODEL_LABELS = {
    "ada_lstm": "Ada-LSTM",
    "3m": "3M",
    "3m_no_style": "3M without style",
    "3m_no_dense": "3M without dense captions",
    "3m_no_image": "3M without image",
    "2mt": "2MT",
}
DATASET_LABELS = {
    "flickr8k": "Flickr8k",
    "flickr30k": "Flickr30k",
    "flickrstyle": "FlickrStyle10K",
    "coco2017": "COCO 2017",
    "personality": "PERSONALITY-CAPTIONS",
    "own": "a custom dataset",
}
# A custom captioner may use the same abbreviations for other latents.
ADA_LSTM_COMPONENT_LABELS = {
    "VF": "the visual features",
    "CT": "the context vector",
    "WE": "the word embedding",
    "HT": "the hidden state",
}
METRIC_SPECS = {
    metric.name: metric
    for table in sorted(TABLES, key=lambda table: table.page_position)
    for metric in table.metrics
}

_KEY_HEADINGS = {"sigma": "σ", "k": "k", "percent": "% of regions"}
_VALUE_LABELS_BY_KEY = {
    "method": METHOD_LABELS,
    "model": MODEL_LABELS,
    "other": METHOD_LABELS | MODEL_LABELS,
}
_PHRASE_TEMPLATES = {
    "scale": "{} σ",
    "reference": "{} references",
    "k": "k = {}",
    "magnitude": "{} magnitude",
}


def get_metric_direction(metric: str) -> int:
    """Return 1 if a higher `metric` is better, -1 if a lower one is, and otherwise 0."""
    return METRIC_SPECS.get(metric, MetricSpec(metric)).direction


def format_key_heading(key: str) -> str:
    """Return the heading of the key column `key`."""
    return _KEY_HEADINGS.get(key) or _format_identifier(key)


def format_key_value(key: str, value: Any) -> str:
    """Return the label of `value` in the key column `key`."""
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:g}"
    if key in ("metric", "score"):
        return METRIC_SPECS.get(value, MetricSpec(value)).label or _format_identifier(value)
    if key in ("table", "reason", "test"):
        return _format_identifier(value)
    return _VALUE_LABELS_BY_KEY.get(key, {}).get(value, str(value))


def format_key_phrase(key: str, value: Any) -> str:
    """Return a label of `value` that needs no column heading, such as "k = 3"."""
    return _PHRASE_TEMPLATES.get(key, "{}").format(format_key_value(key, value))


def format_number(value: float, *, is_integer: bool = False, is_signed: bool = False) -> str:
    """Format `value` with three decimals, or with four if it is below 0.001."""
    if is_integer:
        decimal_count = 0
    elif 0.00005 <= abs(value) < 0.00095:
        decimal_count = 4
    else:
        decimal_count = 3
    sign = "+" if is_signed else ""
    return f"{value:{sign}z,.{decimal_count}f}".replace("-", "−")


def format_count(count: float, noun: str) -> str:
    """Return `count` followed by `noun` in the singular or plural, such as "1,200 images"."""
    suffix = "" if count == 1 else "s"
    return f"{count:,.0f} {noun}{suffix}"


def join_names(names: Sequence[str]) -> str:
    """Join `names` as in "a, b and c"."""
    if len(names) < 2:
        return "".join(names)
    return f"{', '.join(names[:-1])} and {names[-1]}"


def _format_identifier(name: str) -> str:
    """Return a snake_case `name` with a capital first letter and spaces."""
    return name[:1].upper() + name[1:].replace("_", " ")
