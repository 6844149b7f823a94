"""`xicpipe explain`: caption images and attribute each word to image regions."""

from collections.abc import Sequence
from pathlib import Path

from xicpipe.commands.terminal import print_text
from xicpipe.errors import InputError
from xicpipe.study.api import Study
from xicpipe.study.result import check_output_path, is_html_path, save

MAX_IMAGES = 200


def run_explain(
    images: Sequence[str],
    study_directory: Path,
    output_path: Path,
    *,
    methods: Sequence[str],
    words: Sequence[str],
    style: str | None,
    model: str | None,
    device: str,
) -> None:
    """Print the caption of each image, and write the explanations to `output_path`."""
    check_output_path(output_path, words)
    if len(images) > MAX_IMAGES:
        raise InputError(
            f"Got {len(images):,} images, but the limit for one file is {MAX_IMAGES}. "
            "Split them over several calls."
        )
    if output_path.resolve() in {Path(image).resolve() for image in images}:
        raise InputError(f"{output_path} is one of the input images. Use another path for --out.")
    study = Study(study_directory, device)
    # A figure does not show ablations, and they take most of the time.
    ablate = is_html_path(output_path)
    results = study.explain(images, methods, style=style, model=model, ablate=ablate)
    for result in results:
        print_text(f"{result.name}: {result.caption}".replace("\n", " "))
    save(results, output_path, words)
    print_text(f"Wrote {output_path}", stderr=True)
