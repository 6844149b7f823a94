"""A stylish captioner (3M or 2MT) in one style, explained over its image grid."""

from collections.abc import Callable, Sequence
from typing import ClassVar, override

import torch
from torch import Tensor

from xicpipe.attribution.batch import AttributionContext, Batch
from xicpipe.attribution.engine import Replacement, create_zero_replacement
from xicpipe.attribution.registry import LABEL_DEPENDENT_METHODS
from xicpipe.errors import InputError
from xicpipe.evaluation.settings import AblationConfig
from xicpipe.models.captioner import Captioner, Latent, Probes, State, Tensors, decode_text
from xicpipe.models.captioning import caption_images
from xicpipe.models.registry import get_model_spec
from xicpipe.models.settings import DecodingConfig
from xicpipe.models.stylish.base import StylishCaptioner
from xicpipe.models.stylish.inputs import StyleInputLoader
from xicpipe.runtime import Runtime
from xicpipe.storage import paths
from xicpipe.study.backend import UNMEASURED_STATISTICS, CaptionBackend
from xicpipe.study.features import FeatureSource
from xicpipe.study.images import ResolvedImage

DEFAULT_METHOD = "occlusion"
NO_LABELS_REASON = "It requires region labels, and grid cells have none."


class ConditionedCaptioner(Captioner):
    """Adapts a stylish captioner to region attribution, with its style and dense captions fixed.

    The regions are the grid features minus those of the mean training image. A region that a
    method sets to zero therefore becomes the mean image's, the baseline of the error trees.
    """

    latents: ClassVar = {"image": Latent("image", "dimension")}
    regions = "image"

    def __init__(self, model: StylishCaptioner, style: str, dense_inputs: Tensors) -> None:
        """Wrap `model`. `dense_inputs` holds the encoded dense captions of one image."""
        super().__init__()
        self.model = model
        self.tokeniser = model.tokeniser
        self.dense_inputs = dense_inputs
        self.style_index = torch.tensor([model.styles.index(style)], device=model.device)

    @override
    def embed(self, inputs: Tensors) -> Tensors:
        return {"image": inputs["features"] - self.model.mean_image, "mask": inputs["mask"]}

    @override
    def encode(self, latents: Tensors) -> Tensors:
        row_count = len(latents["image"])
        inputs = {"image": latents["image"] + self.model.mean_image}
        for name, tensor in self.dense_inputs.items():
            inputs[name] = tensor.expand(row_count, -1, -1)
        memory = self.model.encode(self.model.embed(inputs))
        return self.model.apply_style(memory, self.style_index.expand(row_count))

    @override
    def start(self, memory: Tensors) -> State:
        return self.model.start(memory)

    @override
    def step(
        self, memory: Tensors, state: State, tokens: Tensor, probes: Probes
    ) -> tuple[Tensor, State]:
        return self.model.step(memory, state, tokens, probes)

    @override
    def logits(self, output: Tensor) -> Tensor:
        return self.model.logits(output)

    @override
    def constrain(self, log_probabilities: Tensor, last_tokens: Tensor, is_final: bool) -> None:
        self.model.constrain(log_probabilities, last_tokens, is_final)

    @override
    def forced(
        self, memory: Tensors, rows: Tensor, tokens: Tensor, wanted: Tensor, sampling: float = 0
    ) -> Tensor:
        return self.model.forced(memory, rows, tokens, wanted, sampling)


class StyleBackend(CaptionBackend):
    """Decodes one image at a time, since each has different dense captions."""

    first_region_label = "whole photo"  # Region 0 is the pooled feature vector.

    def __init__(
        self,
        name: str,
        model: StylishCaptioner,
        style: str,
        *,
        decoding: DecodingConfig,
        grid_features: FeatureSource,
        load_dense_captions: Callable[[ResolvedImage], Sequence[str]],
        study_methods: Sequence[str],
        runtime: Runtime,
    ) -> None:
        self._name = name
        self._model = model
        self._decoding = decoding
        self._grid_features = grid_features
        self._load_dense_captions = load_dense_captions
        self._runtime = runtime
        self.style = style
        self.weights_name = paths.STYLISH_CAPTIONER.format(name=name)
        self.unsupported_methods = {
            **get_model_spec(name).unsupported_methods,
            **dict.fromkeys(LABEL_DEPENDENT_METHODS, NO_LABELS_REASON),
        }
        self.methods = [
            method
            for method in dict.fromkeys([DEFAULT_METHOD, *study_methods])
            if method not in self.unsupported_methods
        ]
        self.note = (
            f"{name} in the style “{style}”. The regions are the pooled image and its grid cells. "
            "The dense captions, which also describe the image, are held constant."
        )

    @override
    def generate_captions(self, images: Sequence[ResolvedImage]) -> list[str]:
        captions = []
        for image in images:
            _, token_ids = self._decode_image(image)
            captions.append(decode_text(self._model.tokeniser, token_ids))
        return captions

    @override
    def create_batches(self, images: Sequence[ResolvedImage]) -> list[Batch]:
        if self._name == "3m_no_image":
            raise InputError(
                "3m_no_image has no image input to attribute to. Pass a different `model`."
            )
        batches = []
        for image in images:
            context, token_ids = self._decode_image(image)
            batches.append(Batch(context, [image.image_id], [token_ids]))
        return batches

    @override
    def create_replacements(
        self, batch: Batch, config: AblationConfig, seed: int
    ) -> dict[str, Replacement]:
        return {"mean": create_zero_replacement(batch)}  # The regions are centered on the mean.

    def _decode_image(self, image: ResolvedImage) -> tuple[AttributionContext, list[int]]:
        """Return a context whose model is conditioned on the image, and the caption's token ids."""
        image_ids = [image.image_id]
        dense_captions = {image.image_id: self._load_dense_captions(image)}
        (store,) = self._grid_features.open_stores([image])
        loader = StyleInputLoader(self._model, store, dense_captions)
        dense_inputs = loader.encode_dense_captions(image_ids)
        model = ConditionedCaptioner(self._model, self.style, dense_inputs)
        (token_ids,) = caption_images(model, store, image_ids, self._decoding, self._runtime).tokens
        context = AttributionContext(
            model, store, UNMEASURED_STATISTICS, self._decoding, self._runtime
        )
        return context, token_ids
