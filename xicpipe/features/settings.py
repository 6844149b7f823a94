"""Settings of the features stage, and of the grid features that the stylish captioners read."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, override

from pydantic import BeforeValidator, Field, model_validator

from xicpipe.base_config import (
    BaseConfig,
    ImageCount,
    Precision,
    RegionCount,
    SampleCount,
    Seed,
)
from xicpipe.features.model_zoo import DETECTRON2_URLS, VISUAL_GENOME


def _wrap_single_path(value: Any) -> Any:
    return [value] if isinstance(value, str | Path) else value


Fractions = Annotated[tuple[Annotated[float, Field(ge=0, le=1)], ...], Field(min_length=1)]
Paths = Annotated[tuple[Path, ...], BeforeValidator(_wrap_single_path)]


class BaseDetectorConfig(BaseConfig):
    """The interface of every `features.detector` section."""

    if TYPE_CHECKING:  # Each subclass declares the field, at its stored position in the JSON.
        name: str

    @property
    def backend(self) -> str:
        """Return the module that `features.loader` imports for this detector."""
        return f"xicpipe.features.detectors.{self.name}"

    @property
    def input_names(self) -> tuple[str, ...]:
        """Return the `DetectorFiles` fields that this detector reads.

        Records list their inputs in this order, and shards store the hashes in it.
        """
        return ("weights_path",)

    @property
    def has_labels(self) -> bool:
        """Return whether the regions have labels and scores."""
        return True


class DetrConfig(BaseDetectorConfig):
    """DETR for the boxes and labels, with a timm encoder for the features."""

    name: Literal["detr"] = "detr"
    regions: RegionCount = 36
    """Each image has this many regions: detections first, then grid cells."""
    weights: str = "facebook/detr-resnet-50"
    """The detector is loaded from this Hugging Face id or directory."""
    encoder: str = "timm/convnext_tiny.fb_in22k"
    """The timm model that computes the features is loaded from this id or directory."""
    detector_pixels: int = Field(default=400, ge=32, le=2000)
    """The image's short side is resized to this length for the detector."""
    encoder_pixels: int = Field(default=224, ge=32, le=2000)
    """The encoder's input has this width and height. A transformer takes only its native size."""
    threshold: float = Field(default=0.5, ge=0, lt=1)
    """A detection must score above this threshold."""
    detections: RegionCount = 16
    """An image has at most this many detections."""
    grids: tuple[Annotated[int, Field(ge=1, le=30)], ...] = (3, 4, 5)
    """Grids with these numbers of cells per side supply the remaining regions, in this order."""
    precision: Precision = "float32"
    """The detector runs in this precision. The encoder always runs in float32."""

    @property
    @override
    def input_names(self) -> tuple[str, ...]:
        return ("weights_path", "encoder_path")

    @model_validator(mode="after")
    def _check_detection_count(self) -> Self:
        if self.detections > self.regions:
            raise ValueError(
                f"`detections` must not exceed `regions` ({self.detections} > {self.regions})"
            )
        return self


class TorchvisionConfig(BaseDetectorConfig):
    """The small Faster R-CNN that the workflow trains on the scenes dataset."""

    name: Literal["torchvision"]
    regions: int = Field(default=16, ge=1, le=64)
    """Each image has this many regions."""
    steps: ImageCount = 1000
    """The detector is trained for this many steps, of eight images each."""
    seed: Seed = 0
    """This seeds the detector's training."""


class FasterRCNNConfig(BaseDetectorConfig):
    """The settings that the pretrained Faster R-CNNs have in common."""

    regions: RegionCount = 36
    """An image has at most this many regions."""
    weights: Path | None = None
    """This local weights file replaces the download."""
    pixels: int = Field(default=800, ge=32, le=2000)
    """The image's short side is resized to this length."""
    max_pixels: int = Field(default=1333, ge=32, le=4000)
    """The resized image's long side is limited to this length."""
    proposals: SampleCount | None = None
    """This many proposals reach the box head. With null, the model's default applies."""
    thresholds: Fractions = (0.2, 0.1)
    """A detection must score above the first. The next is tried if too few regions result."""
    overlaps: Fractions = (0.5, 0.6, 0.7, 0.8, 0.9)
    """Per-class NMS tries these IoUs in turn at each threshold, until enough regions result."""


class Detectron2Config(FasterRCNNConfig):
    """A Faster R-CNN on detectron2."""

    name: Literal["detectron2"]
    model: str = VISUAL_GENOME
    """A model zoo config, such as `COCO-Detection/faster_rcnn_R_50_FPN_3x.yaml`, also works."""
    classes: Path | None = None
    """This local copy of Visual Genome's objects_vocab.txt replaces the download."""
    attributes: Path | None = None
    """This local copy of Visual Genome's attributes_vocab.txt replaces the download."""

    @property
    @override
    def input_names(self) -> tuple[str, ...]:
        if self.model == VISUAL_GENOME:
            return ("weights_path", "classes_path", "attributes_path")
        return ("weights_path",)

    @model_validator(mode="after")
    def _check_model(self) -> Self:
        if self.model not in DETECTRON2_URLS:
            raise ValueError(f"`model` must be one of {', '.join(DETECTRON2_URLS)}")
        if self.model != VISUAL_GENOME and (self.classes or self.attributes):
            raise ValueError("`classes` and `attributes` are for the model visual_genome only")
        return self


class TorchvisionCocoConfig(FasterRCNNConfig):
    """A Faster R-CNN from torchvision, with its COCO weights."""

    name: Literal["torchvision_coco"]
    model: Literal[
        "fasterrcnn_resnet50_fpn", "fasterrcnn_resnet50_fpn_v2", "fasterrcnn_mobilenet_v3_large_fpn"
    ] = "fasterrcnn_resnet50_fpn"
    """This selects one of torchvision's Faster R-CNNs."""


class ImportedConfig(BaseDetectorConfig):
    """Precomputed features, read from TSV or `.npz` files in place of running a detector."""

    name: Literal["imported"]
    layout: Literal["anderson", "lxmert", "npz"]
    """The first two are TSV formats, and `npz` reads directories. Only `lxmert` has labels."""
    files: Paths = Field(min_length=1)
    """Features are read from these TSV files or directories: one path, or a list."""
    boxes: Paths = ()
    """These directories contain `.npy` boxes for the `.npz` files that contain only `feat`."""
    regions: RegionCount = 36
    """An image has at most this many regions. `lxmert` keeps the best; the others reject more."""
    repeats: Literal["refuse", "first"] = "refuse"
    """If an image has several different rows, the import either fails or keeps the first."""
    classes: Path | None = None
    """For `lxmert`, this file has one object name per line. With null, Visual Genome's is used."""
    attributes: Path | None = None
    """For `lxmert`, this file has one attribute per line. With null, Visual Genome's is used."""

    @property
    @override
    def has_labels(self) -> bool:
        return self.layout == "lxmert"

    @model_validator(mode="after")
    def _check_layout_options(self) -> Self:
        if self.boxes and self.layout != "npz":
            raise ValueError("`boxes` is for the layout npz only")
        if (self.classes or self.attributes) and not self.has_labels:
            raise ValueError("`classes` and `attributes` are for the layout lxmert only")
        return self


DetectorConfig = Annotated[
    DetrConfig | TorchvisionConfig | Detectron2Config | TorchvisionCocoConfig | ImportedConfig,
    Field(discriminator="name"),
]


class ShardsConfig(BaseConfig):
    """The number of shards of each split."""

    train: int = Field(default=12, ge=1, le=1000)
    val: int = Field(default=2, ge=1, le=1000)
    test: int = Field(default=2, ge=1, le=1000)


class FeaturesConfig(BaseConfig):
    """The `features` section."""

    detector: DetectorConfig = DetrConfig()
    shards: ShardsConfig = ShardsConfig()
    """Each split has this many files. Each file is one job, in every stage that reads it."""
    from_: Path | None = Field(default=None, alias="from")
    """The regions of the study in this directory are verified by hash and copied, not extracted."""


class GridConfig(BaseConfig):
    """The `style.grid` section: the encoder of the stylish captioners' grid features."""

    encoder: str | None = "timm/resnext50_32x4d.a1h_in1k"
    """This is a timm model's Hugging Face id or directory. Null selects the scenes detector."""
    pixels: int = Field(default=224, ge=32, le=2000)
    """A timm model's input has this width and height."""
    side: int = Field(default=7, ge=1, le=20)
    """The feature map is pooled to this many cells per side."""
    precision: Precision = "float32"
    """The encoder runs in this precision."""

    @property
    def backend(self) -> str:
        """Return the module that `features.loader` imports. Records store it as `backend`."""
        if self.encoder:
            return "xicpipe.features.grid"
        return "xicpipe.features.detectors.torchvision"
