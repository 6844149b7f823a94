"""Download a pretrained model from Hugging Face."""

from pathlib import Path

from xicpipe.features.download import download_model


def main(owner: str, name: str, model_directory: Path) -> None:
    """Download the repository `owner/name` to `model_directory`."""
    download_model(f"{owner}/{name}", model_directory)
