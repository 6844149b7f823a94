"""Download pretrained models from Hugging Face, and the files that `model_zoo` lists."""

import hashlib
from pathlib import Path

from huggingface_hub import snapshot_download
from huggingface_hub.utils import disable_progress_bars

from xicpipe.errors import InputError
from xicpipe.features.model_zoo import DIGESTS, get_url
from xicpipe.storage.download import RemoteFile, download_file

MODEL_FILE_PATTERNS = ["*.json", "*.safetensors", "vocab.txt"]  # None of these can contain code.


def download_model(model_id: str, output_directory: Path) -> None:
    """Download the configuration, vocabulary and safetensors weights of a Hugging Face model."""
    disable_progress_bars()
    try:
        snapshot_download(model_id, local_dir=output_directory, allow_patterns=MODEL_FILE_PATTERNS)
    except (OSError, ValueError) as error:
        cause = " ".join(str(error).split())
        raise InputError(
            f"Could not download the model {model_id} ({cause}). "
            "Check its id, or specify a directory that contains it."
        ) from error
    if not any(output_directory.glob("*.safetensors")):
        raise InputError(f"The model {model_id} has no safetensors weights. Choose one that has.")


def download_detector_file(file_name: str, cache_directory: Path, mirror: str | None) -> Path:
    """Download a weights file or name list, verify its digest prefix, and return its path."""
    url = get_url(file_name)
    path = download_file(RemoteFile(url, None), cache_directory, mirror)
    if url not in DIGESTS:
        return path
    algorithm, expected_prefix = DIGESTS[url]
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, algorithm).hexdigest()
    if not digest.startswith(expected_prefix):
        path.unlink()
        raise InputError(
            f"The download of {file_name} is corrupt: its {algorithm} is {digest}, which does "
            f"not start with {expected_prefix}. Try again."
        )
    return path
