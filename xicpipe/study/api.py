"""`xicpipe.Study`: the tables of a finished study, and captions and explanations of any image."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from xicpipe.attribution.batch import Batch
from xicpipe.attribution.registry import list_method_names
from xicpipe.attribution.result import AttributionResult
from xicpipe.attribution.runner import load_method, run_attribution
from xicpipe.attribution.settings import AttributionConfig
from xicpipe.data.dataset import FACTUAL
from xicpipe.errors import InputError, suggest_name
from xicpipe.evaluation.settings import AblationConfig
from xicpipe.models.settings import DecodingConfig
from xicpipe.models.stylish.base import StylishCaptioner, load_stylish_model
from xicpipe.runtime import create_runtime
from xicpipe.storage import paths
from xicpipe.storage.parquet import read_parquet
from xicpipe.study.backend import UNMEASURED_STATISTICS, CaptionBackend
from xicpipe.study.explanations import add_ablations, add_attribution, create_explanation
from xicpipe.study.features import DenseCaptionSource, FeatureSource
from xicpipe.study.images import ImageResolver, PathOrId, ResolvedImage
from xicpipe.study.reader import StudyReader
from xicpipe.study.region_backend import RegionBackend
from xicpipe.study.result import Result
from xicpipe.study.style_backend import StyleBackend

type MethodSelection = str | Sequence[str] | None

DEVICE_NAMES = ("auto", "cpu", "cuda")
IMAGES_PER_CHUNK = 64  # Limits the memory that `explain` needs for a long list.
MAX_NAMES_IN_MESSAGE = 12


class _LoadedStylishModel(NamedTuple):
    model: StylishCaptioner
    decoding: DecodingConfig
    dense_captions: DenseCaptionSource


class Study:
    """Read-only access to a study directory, such as `results/flickr8k`.

    Settings and weights come from the study's records. Each model is loaded on first use.
    """

    def __init__(self, folder: str | os.PathLike, device: str = "auto") -> None:
        """Open the study in `folder`, to compute on `device`: "auto", "cpu" or "cuda"."""
        directory = Path(folder).expanduser()
        # A missing path stays unresolved, so that the error shows it as the caller wrote it.
        self._reader = StudyReader(directory.resolve() if directory.exists() else directory)
        self.directory = self._reader.directory
        _check_name(device, DEVICE_NAMES, "device")
        self._runtime = create_runtime(device, self._reader.settings.batch_size)
        self._images = ImageResolver(self._reader)
        self._region_features = FeatureSource(self._reader, paths.SHARD, self._runtime)
        self._grid_features = FeatureSource(self._reader, paths.GRID_SHARD, self._runtime)
        self._stylish_models: dict[str, _LoadedStylishModel] = {}

    def __repr__(self) -> str:
        return f"Study({str(self.directory)!r})"

    @property
    def tables(self) -> list[str]:
        """Return the names of the tables that the study has computed."""
        output_names = self._reader.list_outputs(paths.get_table_path("*"))
        return sorted(Path(name).stem for name in output_names)

    @property
    def models(self) -> list[str]:
        """Return the names of the stylish captioners that the study has trained."""
        return [
            name
            for name in self._reader.settings.style.models
            if paths.STYLISH_CAPTIONS.format(name=name) in self._reader.records_by_output
        ]

    @property
    def styles(self) -> list[str]:
        """Return the styles that the stylish captioners can generate."""
        if not self.models:
            return []
        return list(self._load_stylish_model(self.models[0]).model.styles)

    def table(self, name: str) -> pd.DataFrame:
        """Return one of `tables`, after checking that it is unchanged and up to date."""
        _check_name(name, self.tables, "table")
        output_name = paths.get_table_path(name)
        self._reader.get_current_record(output_name)  # Rejects a table whose inputs were replaced.
        return read_parquet(self._reader.get_verified_path(output_name))

    def caption(
        self,
        images: PathOrId | Iterable[PathOrId],
        *,
        style: str | None = None,
        model: str | None = None,
    ) -> str | list[str]:
        """Return the caption of a path or an image id, or a list of captions for an iterable.

        `style` or `model` selects a stylish captioner.
        """
        resolved_images = self._resolve_images(images)
        captions = self._select_backend(style, model).generate_captions(resolved_images)
        return captions if _is_collection(images) else captions[0]

    def explain(
        self,
        images: PathOrId | Iterable[PathOrId],
        method: MethodSelection = None,
        *,
        style: str | None = None,
        model: str | None = None,
        ablate: bool = True,
    ) -> Any:
        """Return the `Result` of a path or an image id, or a list of results for an iterable.

        `method` is a name, a list of names, or "all" for the study's methods. The default is the
        study's first method. `style` or `model` selects a stylish captioner. `ablate=False` skips
        the ablations, which take most of the time.
        """
        resolved_images = self._resolve_images(images)
        backend = self._select_backend(style, model)
        methods = _select_methods(method, backend)
        results = []
        for chunk in batched(resolved_images, IMAGES_PER_CHUNK):
            results += self._explain_chunk(chunk, backend, methods, ablate)
        return results if _is_collection(images) else results[0]

    def _resolve_images(self, images: Any) -> list[ResolvedImage]:
        requested = images if _is_collection(images) else [images]
        return [self._images.resolve_image(image) for image in requested]

    def _explain_chunk(
        self,
        images: Sequence[ResolvedImage],
        backend: CaptionBackend,
        methods: Sequence[str],
        ablate: bool,
    ) -> list[Result]:
        batches = backend.create_batches(images)
        ablation_config, seed = self._ablation_settings
        attributions = {method: self._run_method(method, batches) for method in methods}
        results = []
        for image, batch in zip(images, batches, strict=True):
            result = self._create_result(image, batch, backend)
            for method in methods:
                relevance, details, _ = attributions[method][image.image_id]
                add_attribution(result, method, image.image_id, relevance, details, seed)
            if ablate and result.words:
                replacements = backend.create_replacements(batch, ablation_config, seed)
                if replacements:
                    add_ablations(result, batch, ablation_config, replacements)
            results.append(result)
        return results

    def _run_method(self, method: str, batches: Sequence[Batch]) -> dict[str, AttributionResult]:
        """Run the method once per context, and map each image id to its context's result."""
        options = self._get_method_options(method, batches[0])
        explain = self._reader.load_custom_code(partial(load_method, method, options))
        batches_by_context = defaultdict(list)
        for batch in batches:
            batches_by_context[id(batch.context)].append(batch)
        attributions: dict[str, AttributionResult] = {}
        for group in batches_by_context.values():
            token_ids_by_image = {
                batch.image_ids[0]: batch.tokens[0][batch.real[0]].tolist() for batch in group
            }
            attribution = run_attribution(explain, group[0].context, token_ids_by_image)
            attributions |= dict.fromkeys(token_ids_by_image, attribution)
        return attributions

    def _create_result(self, image: ResolvedImage, batch: Batch, backend: CaptionBackend) -> Result:
        """Create a result that has the caption and the regions, and no attributions yet."""
        explanation = create_explanation(
            batch.context.store,
            image.image_id,
            self._images.load_pixels(image),
            [word.text for word in batch.words[0]],
            backend.find_object_words(batch),
        )
        result = Result(**vars(explanation))
        result.name = image.name
        result.note = backend.note or result.note
        result.references = self._images.get_references(image, backend.style)
        if backend.first_region_label:
            result.labels[0] = backend.first_region_label
        study_name = self._reader.settings.study
        record_hash = self._reader.get_record(backend.weights_name).hash
        result.provenance_label = f"xicpipe study {study_name}, captioner of record {record_hash}"
        return result

    def _get_method_options(self, method: str, batch: Batch) -> dict[str, Any]:
        """Return the options in the method's records or, if it has not run, in the settings."""
        output_names = self._reader.list_outputs(paths.to_glob(paths.RELEVANCE, method=method))
        if output_names:
            record = self._reader.get_record(output_names[0])
            config = AttributionConfig(**record.settings["options"])
        else:
            config = self._reader.settings.attribution
        options = config.get_method_options(method)
        uses_noise = "masks" in options and config.masks.perturbation == "gaussian"
        if uses_noise and batch.context.bounds is UNMEASURED_STATISTICS:
            raise InputError(
                f"Method `{method}` uses `masks.perturbation: gaussian`, but the study has not "
                "measured this captioner's latent range. Use a gradient method."
            )
        return options

    @cached_property
    def _ablation_settings(self) -> tuple[AblationConfig, int]:
        """Return the ablation config, and the seed of its noise and of tie-breaking in rankings."""
        output_names = self._reader.list_outputs(paths.to_glob(paths.ABLATIONS))
        if output_names:
            recorded_settings = self._reader.get_record(output_names[0]).settings
            return AblationConfig(**recorded_settings["ablation"]), recorded_settings["seed"]
        evaluation = self._reader.settings.evaluation
        return evaluation.ablation, evaluation.seed

    def _select_backend(self, style: str | None, model_name: str | None) -> CaptionBackend:
        """Select the region captioner, unless a stylish one is requested or is the only type."""
        has_only_stylish = self.models and paths.CAPTIONER not in self._reader.records_by_output
        if style is None and model_name is None and not has_only_stylish:
            return self._region_backend
        if not self.models:
            raise InputError(f"{self.directory} has no stylish captioner. Run its `style` stage.")
        model_name = self.models[0] if model_name is None else model_name
        _check_name(model_name, self.models, "stylish captioner")
        loaded = self._load_stylish_model(model_name)
        style = FACTUAL if style is None else style
        _check_name(style, loaded.model.styles, "style")
        return StyleBackend(
            model_name,
            loaded.model,
            style,
            decoding=loaded.decoding,
            grid_features=self._grid_features,
            load_dense_captions=loaded.dense_captions.load_captions,
            study_methods=self._reader.layout.methods,
            runtime=self._runtime,
        )

    @cached_property
    def _region_backend(self) -> RegionBackend:
        return RegionBackend(self._reader, self._region_features, self._runtime)

    def _load_stylish_model(self, name: str) -> _LoadedStylishModel:
        """Load the model with the settings of its test captions, or return it from the cache."""
        if name not in self._stylish_models:
            record = self._reader.get_current_record(paths.STYLISH_CAPTIONS.format(name=name))
            weights_path = self._reader.get_verified_path(paths.STYLISH_CAPTIONER.format(name=name))
            self._stylish_models[name] = _LoadedStylishModel(
                load_stylish_model(weights_path, self._runtime.device),
                DecodingConfig(**record.settings["decoding"]),
                DenseCaptionSource(self._reader, record, self._images, self._region_features),
            )
        return self._stylish_models[name]


def _is_collection(images: object) -> bool:
    return isinstance(images, Iterable) and not isinstance(images, str)


def _select_methods(selection: MethodSelection, backend: CaptionBackend) -> list[str]:
    """Expand the default and "all", and check that `backend` supports each method."""
    requested = [selection] if isinstance(selection, str) else selection or backend.methods[:1]
    methods: list[str] = []
    for name in requested:
        methods += backend.methods if name == "all" else [name]
    valid_names = sorted({*list_method_names(), *backend.methods})
    for method in methods:
        _check_name(method, valid_names, "method")
        if reason := backend.unsupported_methods.get(method):
            raise InputError(
                f"Method `{method}` is not supported by this captioner. {reason} "
                f"Choose from {', '.join(backend.methods)}."
            )
    return list(dict.fromkeys(methods))


def _check_name(name: str, valid_names: Sequence[str], description: str) -> None:
    """Raise `InputError`, with a suggestion, unless `name` is in `valid_names`."""
    if name in valid_names:
        return
    if not valid_names:
        raise InputError(f"Unknown {description} `{name}`. The study has none yet.")
    choices = ", ".join(valid_names[:MAX_NAMES_IN_MESSAGE])
    if len(valid_names) > MAX_NAMES_IN_MESSAGE:
        choices += ", …"
    hint = suggest_name(name, valid_names) or f" Choose from {choices}."
    raise InputError(f"Unknown {description} `{name}`.{hint}")
