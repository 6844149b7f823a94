"""What follows from a study's settings: its directories, methods, shards and seed blocks."""

from dataclasses import dataclass
from functools import cached_property
from itertools import batched
from pathlib import Path

from xicpipe.attribution.registry import LABEL_DEPENDENT_METHODS
from xicpipe.data.dataset import SPLITS, get_data_directory
from xicpipe.features.importers.npz_files import lacks_inline_boxes
from xicpipe.features.settings import ImportedConfig
from xicpipe.models.registry import ModelSpec, resolve_model_spec
from xicpipe.provenance.fingerprint import format_custom_module
from xicpipe.settings import StudyConfig
from xicpipe.storage import paths

SEEDS_PER_JOB = 10
NO_LABELS_REASON = "It needs the regions' labels, and these features have none."


@dataclass(frozen=True)
class StudyLayout:
    """A study's settings, resolved against its location."""

    settings: StudyConfig
    study_directory: Path
    working_directory: Path = Path()  # the base of the relative paths in `settings`

    @property
    def downloads_directory(self) -> Path:
        """The directory of data sets, pretrained models and Java, which all studies share."""
        return self.settings.folders.downloads

    @property
    def dataset_path(self) -> Path:
        """The table of the study's images and captions."""
        return self.study_directory / paths.DATASET

    @property
    def data_directory(self) -> Path:
        """The directory of the images: the user's, the generated scenes, or a download."""
        return get_data_directory(
            self.settings.data, self.study_directory, self.downloads_directory
        )

    @property
    def has_images(self) -> bool:
        """Whether the study has image files, and not only imported features."""
        return self.settings.data.has_images

    @property
    def box_directories(self) -> list[Path]:
        """The directories of `.npy` boxes for imported `.npz` files."""
        detector = self.settings.features.detector
        if not isinstance(detector, ImportedConfig):
            return []
        # Published features in a directory NAME_att have their boxes in NAME_box.
        sibling_paths = [
            path.with_name(f"{path.name.removesuffix('_att')}_box")
            for path in detector.files
            if path.name.endswith("_att")
        ]
        return list(detector.boxes) or [
            path for path in sibling_paths if (self.working_directory / path).is_dir()
        ]

    @cached_property
    def has_boxes(self) -> bool:
        """Whether the regions have bounding boxes. Only imported `.npz` files can lack them."""
        detector = self.settings.features.detector
        if not isinstance(detector, ImportedConfig) or detector.layout != "npz":
            return True
        return bool(self.box_directories) or not all(
            lacks_inline_boxes(self.working_directory / path) for path in detector.files
        )

    @property
    def style_restriction(self) -> str | None:
        """The reason why the style stage cannot run, if there is one."""
        if not self.has_images:
            return "Its grid features are computed from the images, and `data.folder` is not set."
        if not self.has_boxes and not self.settings.style.densecap:
            return (
                "Its dense captions are composed from bounding boxes, and these features have "
                "none. Set `features.detector.boxes` or `style.densecap`."
            )
        return None

    @property
    def stages(self) -> tuple[str, ...]:
        """The requested stages that can run."""
        return tuple(
            stage
            for stage in self.settings.stages
            if stage != "style" or not self.style_restriction
        )

    @property
    def reused_model_study(self) -> Path | None:
        """The study in `model.from`, unless no requested stage uses that captioner."""
        return None if self.stages == ("style",) else self.settings.model.from_

    @property
    def model_spec(self) -> ModelSpec:
        """The capabilities of the study's captioner."""
        return resolve_model_spec(self.settings.model)

    @property
    def methods(self) -> list[str]:
        """The attribution methods that run. The `random` baseline is always among them."""
        attribution = self.settings.attribution
        requested_methods = dict.fromkeys([*attribution.methods, *attribution.own, "random"])
        return [method for method in requested_methods if method not in self.unsupported_methods]

    @property
    def method_restrictions(self) -> dict[str, str]:
        """The methods that the captioner or the features rule out, each with the reason."""
        reasons = dict(self.model_spec.unsupported_methods)
        if not self.settings.features.detector.has_labels:
            reasons |= dict.fromkeys(LABEL_DEPENDENT_METHODS, NO_LABELS_REASON)
        return reasons

    @property
    def unsupported_methods(self) -> dict[str, str]:
        """The requested methods that cannot run, each with the reason."""
        return {
            method: reason
            for method, reason in self.method_restrictions.items()
            if method in self.settings.attribution.methods
        }

    @property
    def has_object_words(self) -> bool:
        """Whether explanations can be evaluated. Object words are found only in English."""
        return self.settings.tokeniser == "ptb"

    @property
    def diagnosed_models(self) -> list[str]:
        """The stylish captioners that get error trees."""
        return [name for name in self.settings.style.models if name in ("3m", "2mt")]

    @property
    def seed_blocks(self) -> dict[str, list[int]]:
        """The sweep's seeds by `block` wildcard. Adding seeds leaves the full blocks unchanged."""
        influence = self.settings.influence
        seeds = range(influence.first_seed, influence.first_seed + influence.seeds)
        blocks = batched(seeds, SEEDS_PER_JOB)
        return {f"{index:03}": list(block) for index, block in enumerate(blocks)}

    def list_image_splits(self) -> tuple[str, ...]:
        """Return the splits that have image files: all of them, or none."""
        return SPLITS if self.has_images else ()

    def list_shards(self, split: str) -> list[str]:
        """Return the values of the `shard` wildcard in `split`."""
        return [f"{index:03}" for index in range(getattr(self.settings.features.shards, split))]

    def list_model_modules(self, method: str | None = None) -> list[str]:
        """Return the modules that loading the captioner, and running `method`, import by name."""
        spec = self.model_spec
        modules = spec.list_modules(method)
        if spec.custom_code:
            directory = self.working_directory / spec.custom_code.directory
            return [*modules, format_custom_module(directory, spec.custom_code.module_name)]
        return modules

    def get_method_module(self, method: str) -> str:
        """Return the module that implements a built-in or custom attribution method."""
        if custom_method := self.settings.attribution.own.get(method):
            return format_custom_module(self.working_directory / custom_method.folder, method)
        return f"xicpipe.attribution.methods.{method}"
