"""The model family of users' `Captioner` subclasses: import, configuration and validation."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from inspect import signature
from itertools import chain
from pathlib import Path

import torch

from xicpipe.data.splits import load_split_captions
from xicpipe.errors import InputError, suggest_name
from xicpipe.features.external_weights import load_external_weights
from xicpipe.models.captioner import Captioner
from xicpipe.models.family import Metadata, TrainingJob, TrainingSetup
from xicpipe.models.inputs import RegionInputLoader
from xicpipe.models.registry import resolve_model_spec
from xicpipe.models.settings import CustomModelConfig
from xicpipe.models.validation import validate_captioner
from xicpipe.plugins import fingerprint_custom_module, import_custom_module
from xicpipe.storage.atomic import write_atomically


def prepare_training(job: TrainingJob) -> TrainingSetup[str]:
    """Create the user's model, load `model.checkpoint` if it is set, and validate the hooks."""
    config = CustomModelConfig.model_validate(job.model_settings)
    train_captions = load_split_captions(job.dataset_path, "train")
    texts = list(chain.from_iterable(train_captions.values()))

    # A resumed job needs the same arguments, and `configure` may train a tokenizer at random.
    metadata_path = job.checkpoint_path.with_suffix(".json")
    if not metadata_path.exists():
        with write_atomically(metadata_path) as temporary_path:
            metadata = create_metadata(config, texts, job.store.feature_dim)
            temporary_path.write_text(json.dumps(metadata))
    metadata = json.loads(metadata_path.read_bytes())

    factory = create_factory(metadata, Path())
    torch.manual_seed(job.seed)
    model = factory().to(job.device)
    if config.checkpoint:
        load_external_weights(model, config.checkpoint, "Save `model.state_dict()` alone.")
    input_loader = RegionInputLoader(job.store, job.device)
    validate_captioner(model, input_loader.load_inputs(job.store.image_ids[:2]), texts[0])
    return TrainingSetup(
        model,
        metadata | {"features": job.store.made_with},
        input_loader,
        train_captions,
        load_split_captions(job.dataset_path, "val"),
        resolve_model_spec(config).requires_training,
    )


def create_factory(metadata: Metadata, working_directory: Path) -> Callable[[], Captioner]:
    """Return the user's constructor, if its source code still has the stored fingerprint."""
    directory = working_directory / metadata["folder"]
    module_name = metadata["class"].partition(":")[0]
    hashes = fingerprint_custom_module(directory, module_name)
    changed_files = {file for file, _ in hashes.items() ^ metadata["code"].items()}
    if changed_files:
        raise InputError(
            f"{directory / min(changed_files)} has changed since the study's captioner was "
            "created. Restore the file, or run the study again."
        )
    return partial(import_captioner_class(metadata["class"], directory), **metadata["arguments"])


def create_metadata(
    config: CustomModelConfig, captions: Sequence[str], feature_dim: int
) -> Metadata:
    """Call the class's `configure` and return the checkpoint metadata that rebuilds the model."""
    captioner_class = import_captioner_class(config.class_, config.folder)
    class_name = captioner_class.__name__
    options = {**config.options, **config.files}
    try:
        signature(captioner_class.configure).bind(captions, feature_dim, **options)
    except TypeError as error:
        raise InputError(
            f"`model.options` do not match the signature of {class_name}.configure: {error}."
        ) from None
    arguments = captioner_class.configure(captions, feature_dim, **options)
    try:
        signature(captioner_class).bind(**arguments)
        json.dumps(arguments)
        _require_string_keys(arguments)
    except TypeError as error:
        raise InputError(
            f"{class_name}.configure must return the keyword arguments of __init__, as "
            f"JSON-serializable values: {error}."
        ) from None
    return {
        "class": config.class_,
        "folder": config.folder.as_posix(),
        "code": fingerprint_custom_module(config.folder, config.module_name),
        "arguments": arguments,
    }


def import_captioner_class(class_path: str, directory: Path) -> type[Captioner]:
    """Import `class_path`, which has the form `module:Class`, from `directory`."""
    module_name, _, class_name = class_path.partition(":")
    module = import_custom_module(module_name, directory)
    subclasses = {
        name: value
        for name, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, Captioner) and value is not Captioner
    }
    if class_name not in subclasses:
        raise InputError(
            f"{module.__file__} has no subclass of Captioner named {class_name}."
            f"{suggest_name(class_name, subclasses)}"
        )
    missing_methods = sorted(subclasses[class_name].__abstractmethods__)
    if missing_methods:
        raise InputError(
            f"{class_path} does not implement {', '.join(missing_methods)}. See docs/own-model.md."
        )
    return subclasses[class_name]


def _require_string_keys(value: object) -> None:
    """Raise TypeError for a nested dict key that JSON would convert, such as 1 to "1"."""
    if isinstance(value, dict):
        for key, item in value.items():
            if not isinstance(key, str):
                raise TypeError(f"dict keys must be strings, not {key!r}")
            _require_string_keys(item)
    elif isinstance(value, list | tuple):
        for item in value:
            _require_string_keys(item)
