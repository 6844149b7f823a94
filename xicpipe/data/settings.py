"""Settings of the data stage."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from xicpipe.base_config import (
    BaseConfig,
    Distinct,
    ImageCount,
    Seed,
)

Checksum = Annotated[str, Field(pattern=r"^(sha256:[0-9a-f]{64}|md5:[0-9a-f]{32})$")]
SUPPORTED_DATASETS_BY_KEY = {
    "captions": ("own", "flickr30k"),
    "image_column": ("own", "flickr30k"),
    "caption_column": ("own", "flickr30k"),
    "split": ("own",),
    "factual": ("own",),
    "max_gone": ("personality",),
}
REQUIRED_KEYS_BY_DATASET = {"own": ("captions",), "flickr30k": ("folder",)}


class LimitConfig(BaseConfig):
    """The maximum number of images in each split. None keeps all of them."""

    train: ImageCount | None = None
    val: ImageCount | None = None
    test: ImageCount | None = None


class ScenesConfig(BaseConfig):
    """The seed and split sizes of the synthetic `scenes` dataset."""

    seed: Seed = 0
    """This seed determines every image and caption."""
    train: ImageCount = 2000
    """This many images are generated for training."""
    val: ImageCount = 200
    """This many images are generated for selecting the best epoch."""
    test: ImageCount = 200
    """This many images are generated for the result tables."""


class SplitConfig(BaseConfig):
    """The seeded assignment of images to the splits that a caption file does not define."""

    seed: Seed = 0
    """This seed determines the splits that the caption file does not define."""
    val: float = Field(default=0.1, gt=0, lt=0.5)
    """This fraction of the images is used for selecting the best epoch."""
    test: float = Field(default=0.1, gt=0, lt=0.5)
    """This fraction of the images is used for the result tables."""


class DataConfig(BaseConfig):
    """The dataset, its location and the subset that the study uses."""

    name: Literal[
        "scenes", "flickr8k", "flickrstyle", "flickr30k", "coco2017", "personality", "own"
    ]
    """The study uses this dataset."""
    folder: Path | None = None
    """This directory has your images or a local copy of the dataset. It is only read, in place."""
    captions: Path | None = None
    """This is `own`'s caption file or directory of `.txt` files, or replaces `flickr30k`'s."""
    image_column: str | None = None
    """This column or field of `captions` names the image. With null, it is detected."""
    caption_column: str | None = None
    """This column or field of `captions` has the caption. With null, it is detected."""
    split: SplitConfig = SplitConfig()
    factual: str | None = None
    """For `own`, Ada-LSTM is trained on this style instead of the blank or `factual` one."""
    limit: LimitConfig = LimitConfig()
    """Only the first N images of `train`, `val` or `test` are used, for trial runs."""
    leave_out: Annotated[tuple[str, ...], Distinct] = ()
    """These images are excluded. Use their names in the dataset."""
    mirror: str | None = None
    """This base URL serves the dataset's archives, and the images of `personality`."""
    checksums: dict[str, Checksum] = Field(default={})
    """This maps the name of an archive that a mirror repacked to `sha256:` or `md5:` with hex."""
    accept_yfcc_terms: bool = False
    """The images of `personality` are downloaded only if you accept YFCC100M's terms."""
    max_gone: float = Field(default=0.01, ge=0, lt=1)
    """For `personality`, at most this fraction of the images may be missing and excluded."""
    scenes: ScenesConfig = ScenesConfig()

    @property
    def has_images(self) -> bool:
        """Return whether there are image files. Imported features of custom data need none."""
        return self.name != "own" or self.folder is not None

    @model_validator(mode="after")
    def _check_dataset_keys(self) -> Self:
        for key, dataset_names in SUPPORTED_DATASETS_BY_KEY.items():
            is_default = getattr(self, key) == DataConfig.model_fields[key].default
            if self.name not in dataset_names and not is_default:
                raise ValueError(
                    f"`{key}` is only for {' and '.join(dataset_names)}, not {self.name}"
                )
        for key in REQUIRED_KEYS_BY_DATASET.get(self.name, ()):
            if getattr(self, key) is None:
                raise ValueError(f"{self.name} needs `{key}`, since it cannot be downloaded")
        if (self.image_column or self.caption_column) and not self.captions:
            raise ValueError("`image_column` and `caption_column` need `captions`")
        return self
