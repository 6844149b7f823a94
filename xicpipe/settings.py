"""The root of a study's settings, and the error messages for an invalid config file."""

import re
from collections.abc import Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import BaseModel, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails

from xicpipe.attribution.settings import AttributionConfig
from xicpipe.base_config import (
    BaseConfig,
    Distinct,
    SampleCount,
)
from xicpipe.data.settings import DataConfig
from xicpipe.errors import InputError, suggest_name
from xicpipe.evaluation.settings import EvaluationConfig, IntervalConfig
from xicpipe.features.settings import FeaturesConfig
from xicpipe.influence.settings import InfluenceConfig
from xicpipe.metrics.settings import ScoresConfig
from xicpipe.models.registry import resolve_model_spec
from xicpipe.models.settings import (
    DecodingConfig,
    ModelConfig,
    ReusableAdaLSTMConfig,
    TrainingConfig,
)
from xicpipe.report.settings import ReportConfig
from xicpipe.style.settings import StyleConfig
from xicpipe.text.settings import TokenizerName

Stage = Literal["influence", "attribution", "style"]
SINGLE_STYLE_DATASETS = ("flickr8k", "flickr30k", "coco2017")

# Thresholds of difflib's similarity ratio between an unknown key and a valid one.
MIN_SIMILARITY = 0.6
CERTAIN_SIMILARITY = 0.85
MAX_SUGGESTIONS = 3


class DirectoryConfig(BaseConfig):
    """Where xicpipe writes."""

    results: Path = Path("results")
    """This directory contains one subdirectory per study."""
    downloads: Path = Path("downloads")
    """This directory contains the data sets, pretrained models and Java that studies share."""
    temporary: Path | None = None
    """Jobs write their temporary files here. The default is the system's `TMPDIR`."""


class StudyConfig(BaseConfig):
    """All settings of one study."""

    study: str = Field(pattern=r"^[A-Za-z0-9][\w.-]*$")
    """This names the study's directory in `folders.results`."""
    folders: DirectoryConfig = DirectoryConfig()
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Changing it re-runs nothing. Inference differs by rounding, and training as by its seed."""
    batch_size: SampleCount | None = None
    """Captions decoded at once: by default 256, or as many as a GPU fits. It re-runs nothing."""
    threads: SampleCount = 8
    """A training or SPICE job uses at most this many threads. Changing it re-runs nothing."""
    stages: Annotated[tuple[Stage, ...], Distinct] = ("influence", "attribution")
    """The target `all` runs these stages. With none, it only trains the captioner."""
    tokeniser: TokenizerName = "ptb"
    """This splits captions into words. `ptb` is for English; the others omit what needs English."""
    data: DataConfig
    features: FeaturesConfig = FeaturesConfig()
    model: ModelConfig = ReusableAdaLSTMConfig()
    training: TrainingConfig = TrainingConfig()
    decoding: DecodingConfig = DecodingConfig()
    influence: InfluenceConfig = InfluenceConfig()
    attribution: AttributionConfig = AttributionConfig()
    evaluation: EvaluationConfig = EvaluationConfig()
    style: StyleConfig = StyleConfig()
    scores: ScoresConfig = ScoresConfig()
    intervals: IntervalConfig = IntervalConfig()
    report: ReportConfig = ReportConfig()

    @model_validator(mode="after")
    def _check_section_compatibility(self) -> Self:
        trains_detector = self.features.detector.name == "torchvision"
        if trains_detector and self.data.name != "scenes":
            raise ValueError(
                "the torchvision detector is trained on ground-truth boxes, which only scenes has"
            )
        if self.style.grid.encoder is None and not trains_detector:
            raise ValueError("`style.grid.encoder` may be null only with the torchvision detector")
        if "style" in self.stages and self.data.name in SINGLE_STYLE_DATASETS:
            raise ValueError(f"{self.data.name} has one style. Remove `style` from `stages`")
        return self

    @model_validator(mode="after")
    def _check_components(self) -> Self:
        influence = self.influence
        latent_names = resolve_model_spec(self.model).latent_names
        if latent_names is None:  # A custom class declares its latents, and is not imported here.
            if "influence" in self.stages and "components" not in influence.model_fields_set:
                raise ValueError("list the latents of your captioner in `influence.components`")
            latent_names = influence.components
        for key in ("components", "absolute"):
            for name in getattr(influence, key):
                if name not in latent_names:
                    hint = suggest_name(name, latent_names)
                    hint = hint or f" Choose from {', '.join(latent_names)}."
                    raise ValueError(f"`influence.{key}`: {name} is not a component.{hint}")
        return self


def load_settings(config: Mapping[str, Any]) -> StudyConfig:
    """Validate a parsed config file. The error has one line for each invalid key."""
    try:
        return StudyConfig.model_validate(config)
    except ValidationError as error:
        messages = [_format_error(details) for details in error.errors()]
        separator = " " if len(messages) == 1 else "\n  "
        raise InputError(separator.join(["Invalid settings:", *messages])) from None


def find_config_classes(annotation: object) -> list[type[BaseModel]]:
    """Return the settings models in a field's type: none, one, or the members of a union."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [model for argument in get_args(annotation) for model in find_config_classes(argument)]


def _resolve_location(location: Sequence[str | int]) -> tuple[list[str], type[BaseModel]]:
    """Return the config key at a pydantic error location, and the section that contains it."""
    key_parts = []
    section: type[BaseModel] = StudyConfig
    candidates = [section]  # the models that the next part may belong to
    is_custom_name = False
    for part in map(str, location):
        if len(candidates) > 1:  # `part` is the tag of a union, such as `detr`, and not a key.
            candidates = [model for model in candidates if part in _list_tags(model)]
            continue
        key_parts.append(part)
        if is_custom_name:  # `part` is a key of a dictionary, such as a custom method's name.
            is_custom_name = False
        elif candidates:
            section = candidates[0]
            field = section.model_fields.get(part)
            annotation = field.annotation if field else None
            candidates = find_config_classes(annotation)
            is_custom_name = get_origin(annotation) is dict
    return key_parts, section


def _list_tags(model: type[BaseModel]) -> tuple[str, ...]:
    return get_args(model.model_fields["name"].annotation)


def _iter_keys(model: type[BaseModel], prefix: str = "") -> Iterator[str]:
    """Yield the dotted name of every key in `model` and below it."""
    for name, field in model.model_fields.items():
        key = prefix + (field.alias or name)
        yield key
        for section in find_config_classes(field.annotation):
            yield from _iter_keys(section, f"{key}.")


def _suggest_key(key_parts: list[str], section: type[BaseModel]) -> str:
    """Suggest a key of the same section, or else the sections that have this key."""
    *parent_parts, name = key_parts
    words = set(name.lower().replace("-", "_").split("_"))
    sibling_names = [field.alias or key for key, field in section.model_fields.items()]
    scores = {
        sibling: SequenceMatcher(None, name.lower(), sibling).ratio() for sibling in sibling_names
    }
    for sibling in sibling_names:
        sibling_words = sibling.split("_")
        is_initialism = len(name) > 1 and name == "".join(word[0] for word in sibling_words)
        if is_initialism or words >= set(sibling_words):  # as in `lr` and `batch_size`
            scores[sibling] += 1
    best_sibling = max(scores, key=scores.__getitem__)
    sibling_hint = f" Did you mean `{'.'.join([*parent_parts, best_sibling])}`?"
    if scores[best_sibling] >= CERTAIN_SIMILARITY:
        return sibling_hint
    if keys := [
        key for key in dict.fromkeys(_iter_keys(StudyConfig)) if key.split(".")[-1] == name
    ]:
        options = " or ".join(f"`{key}`" for key in keys[:MAX_SUGGESTIONS])
        return f" It belongs in another section, as {options}."
    if scores[best_sibling] >= MIN_SIMILARITY:
        return sibling_hint
    return f" The keys here are {', '.join(sibling_names)}."


def _format_error(details: ErrorDetails) -> str:
    key_parts, section = _resolve_location(details["loc"])
    key = ".".join(key_parts)
    if details["type"] == "extra_forbidden":
        return f"`{key}` is not a setting.{_suggest_key(key_parts, section)}"

    context = details.get("ctx", {})
    choices = re.findall(r"'(.+?)'", str(context.get("expected", context.get("expected_tags"))))
    value = str(context.get("tag", details["input"]))
    message = details["msg"].removeprefix("Value error, ")
    if hint := suggest_name(value, choices):
        message = f"{value} is not a valid value.{hint}"
    if not message.endswith((".", "?")):
        message += "."
    return f"`{key}`: {message}" if key else message
