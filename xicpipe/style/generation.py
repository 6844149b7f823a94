"""Load a trained stylish captioner as a function from requests to captions."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from xicpipe.features.store import FeatureStore
from xicpipe.models.captioning import generate_captions
from xicpipe.models.settings import DecodingConfig
from xicpipe.models.stylish.base import load_stylish_model
from xicpipe.models.stylish.examples import Request
from xicpipe.models.stylish.inputs import StyleInputLoader
from xicpipe.runtime import Runtime


def load_caption_generator(
    weights_path: Path,
    grid_paths: Sequence[Path],
    dense_captions: Mapping[str, Sequence[str]],
    decoding: DecodingConfig,
    runtime: Runtime,
) -> Callable[[Sequence[Request]], list[str]]:
    """Return a function that generates one caption per request, in the order of the requests."""
    model = load_stylish_model(weights_path, runtime.device)
    input_loader = StyleInputLoader(model, FeatureStore(grid_paths), dense_captions)

    def caption_requests(requests: Sequence[Request]) -> list[str]:
        # Sorting puts the styles of an image into one batch, which encodes the image once.
        unique_requests = sorted(set(requests), key=_get_sort_key)
        generated = generate_captions(model, input_loader, unique_requests, decoding, runtime)
        caption_by_request = dict(zip(unique_requests, generated.caption, strict=True))
        return [caption_by_request[request] for request in requests]

    return caption_requests


def _get_sort_key(request: Request) -> tuple[str, str, str]:
    return request.image or "", request.dense or "", request.style
