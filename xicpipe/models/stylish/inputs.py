"""Load the inputs and the training data of the stylish captioners."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

import torch
from torch import Tensor

from xicpipe.errors import InputError
from xicpipe.features.moments import compute_feature_moments
from xicpipe.features.store import FeatureStore
from xicpipe.models.captioner import Tensors, pad_sequences
from xicpipe.models.family import Metadata, TrainingJob, TrainingSetup
from xicpipe.models.stylish.base import (
    DENSE_CAPTION_COUNT,
    MAX_CONTEXT_TOKENS,
    StyleCorpus,
    StylishCaptioner,
)
from xicpipe.models.stylish.examples import (
    Request,
    create_request,
    read_dense_captions,
    read_styled_captions,
)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class StyleInputLoader:
    """The `InputLoader` of a stylish captioner."""

    model: StylishCaptioner
    grid_store: FeatureStore
    dense_captions: Mapping[str, Sequence[str]]  # By image id.

    def load_inputs(self, requests: Sequence[Request]) -> Tensors:
        """Return the inputs of `embed`, with one row per unique (image, dense captions) pair.

        `request_rows` and `style_indices`, with one element per request, select its row and style.
        """
        index_by_style = {style: index for index, style in enumerate(self.model.styles)}
        unknown_styles = {request.style for request in requests} - index_by_style.keys()
        if unknown_styles:
            raise InputError(f"The captioner was not trained on the style {min(unknown_styles)!r}.")
        pairs = [(request.image, request.dense) for request in requests]
        row_by_pair = {pair: row for row, pair in enumerate(dict.fromkeys(pairs))}
        grid_image_ids, dense_image_ids = zip(*row_by_pair, strict=True)
        style_indices = [index_by_style[request.style] for request in requests]
        device = self.model.device
        return {
            "image": self._load_grids(grid_image_ids),
            **self.encode_dense_captions(dense_image_ids),
            "request_rows": torch.tensor([row_by_pair[pair] for pair in pairs], device=device),
            "style_indices": torch.tensor(style_indices, device=device),
        }

    def encode_dense_captions(self, image_ids: Sequence[str | None]) -> Tensors:
        """Return `dense` and `dense_mask`, each [n, DENSE_CAPTION_COUNT, L]. None has no text."""
        sequences = []
        for image_id in image_ids:
            texts = [] if image_id is None else self.dense_captions[image_id]
            padded_texts = [*texts, *[""] * DENSE_CAPTION_COUNT][:DENSE_CAPTION_COUNT]
            for text in padded_texts:
                sequences.append(self.model.tokeniser.encode_context(text)[:MAX_CONTEXT_TOKENS])
        token_ids, mask = pad_sequences(sequences, self.model.device)
        shape = (len(image_ids), DENSE_CAPTION_COUNT)
        return {"dense": token_ids.unflatten(0, shape), "dense_mask": mask.unflatten(0, shape)}

    def _load_grids(self, image_ids: Sequence[str | None]) -> Tensor:
        """Return grid features [n, 1 + cells, feature_dim], with the mean image for None."""
        grids = self.model.mean_image.repeat(len(image_ids), 1, 1)
        id_by_row = {row: value for row, value in enumerate(image_ids) if value is not None}
        if id_by_row:
            features, _ = self.grid_store.read_features(list(id_by_row.values()))
            grids[list(id_by_row)] = torch.from_numpy(features).to(grids.device)
        return grids


def report_truncation(model: StylishCaptioner, corpus: StyleCorpus) -> Metadata:
    """Log how many texts of `corpus` the model truncates, and return any counts as metadata."""
    truncations = [item for item in model.count_truncated_texts(corpus) if item.truncated_count]
    for item in truncations:
        logger.warning(
            "%s of %s %s exceed %d tokens, and are truncated to that length.",
            f"{item.truncated_count:,}",
            f"{item.total_count:,}",
            item.text_type,
            item.max_tokens,
        )
    return {"truncated": [item._asdict() for item in truncations]} if truncations else {}


def prepare_stylish_training(
    job: TrainingJob,
    create_model: Callable[[StyleCorpus, Sequence[int]], tuple[StylishCaptioner, Metadata]],
) -> TrainingSetup[Request]:
    """Read the training data, and call `create_model` with the corpus and the image shape."""
    train_captions = read_styled_captions(job.dataset_path, "train")
    val_captions = read_styled_captions(job.dataset_path, "val")
    dense_captions = read_dense_captions(job.dense_caption_paths)
    image_ids = sorted({image_id for image_id, _ in train_captions})
    corpus = StyleCorpus(
        captions=list(chain.from_iterable(train_captions.values())),
        dense_captions=[text for image_id in image_ids for text in dense_captions[image_id]],
        styles=sorted({style for _, style in train_captions}),
        tokenizer_name=job.tokenizer_name,
    )
    torch.manual_seed(job.seed)
    model, metadata = create_model(corpus, (job.store.max_regions, job.store.feature_dim))
    metadata |= report_truncation(model, corpus)
    model.set_feature_moments(compute_feature_moments(job.store, image_ids))
    model.to(job.device)
    return TrainingSetup(
        model,
        metadata,
        StyleInputLoader(model, job.store, dense_captions),
        {create_request(example): texts for example, texts in train_captions.items()},
        {create_request(example): texts for example, texts in val_captions.items()},
    )
