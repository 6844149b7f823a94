"""Settings of the caption metrics."""

from pathlib import Path

from xicpipe.base_config import BaseConfig
from xicpipe.text.settings import TokenizerName

# Metric -> why it supports only English.
ENGLISH_ONLY_METRICS = {
    "METEOR": "Its stems, synonyms and paraphrases are English",
    "MS-F1": "Its stems, synonyms and function words are English",
    "SPICE": "Its parser reads only English",
}


class ScoresConfig(BaseConfig):
    """The `scores` section of a study's settings."""

    spice: bool = False
    """Also compute SPICE. Its jobs need 8 GB more memory, and use `threads` cores."""
    corenlp: Path | None = None
    """Read SPICE's two CoreNLP 3.6.0 jars from this directory. By default, they are downloaded."""


def find_unsupported_metrics(tokenizer_name: TokenizerName, use_spice: bool) -> dict[str, str]:
    """Return the requested metrics that `tokenizer_name` does not support, with the reasons."""
    if tokenizer_name == "ptb":
        return {}
    return {
        metric: f"{reason}, and the tokeniser is `{tokenizer_name}`."
        for metric, reason in ENGLISH_ONLY_METRICS.items()
        if use_spice or metric != "SPICE"
    }
