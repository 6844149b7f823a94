"""Leaks: evaluation images that duplicate an image on which a captioner is trained or validated."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from xicpipe.data.dataset import SPLITS
from xicpipe.storage.parquet import read_parquet

MAX_EXAMPLES_SHOWN = 3


class Leak(NamedTuple):
    """An image and its duplicate in an earlier split. The fields are `leaks.parquet`'s columns."""

    image_id: str
    split: str
    duplicate_id: str
    duplicate_split: str
    source_study: str = ""  # The study in `model.from`, if the duplicate is one of its images.


def list_split_leaks(groups: Iterable[Sequence[str]], splits: Mapping[str, str]) -> list[Leak]:
    """Return a leak for each image that is not in the earliest split of its group of duplicates."""
    leaks: dict[str, Leak] = {}
    for group in groups:
        first_id = min(group, key=lambda image_id: SPLITS.index(splits[image_id]))
        for image_id in group:
            if splits[image_id] != splits[first_id]:
                leak = Leak(image_id, splits[image_id], first_id, splits[first_id])
                leaks.setdefault(image_id, leak)
    return sorted(leaks.values())


def read_leaks(path: Path) -> list[Leak]:
    """Read a study's `leaks.parquet`."""
    return list(map(Leak._make, read_parquet(path).to_numpy().tolist()))


def summarize_leaks(leaks: Iterable[Leak]) -> list[str]:
    """Return one message per affected split and source study, with the consequence and the fix."""
    leaks_by_origin = defaultdict(list)
    for leak in leaks:
        leaks_by_origin[leak.split, leak.source_study].append(leak)
    return [_summarize_group(group) for _, group in sorted(leaks_by_origin.items())]


def _summarize_group(leaks: Sequence[Leak]) -> str:
    split = leaks[0].split
    source_study = leaks[0].source_study
    subject = f"1 {split} image is" if len(leaks) == 1 else f"{len(leaks):,} {split} images are"
    examples = "; ".join(
        f"{leak.image_id} is {leak.duplicate_id} in {leak.duplicate_split}"
        for leak in leaks[:MAX_EXAMPLES_SHOWN]
    )
    if len(leaks) > MAX_EXAMPLES_SHOWN:
        examples += f"; and {len(leaks) - MAX_EXAMPLES_SHOWN:,} more"
    consequence = "Test scores" if split == "test" else "Validation scores"
    if source_study:
        return (
            f"{subject} among those that the captioner of the study {source_study} (`model.from`) "
            f"was trained or validated on ({examples}). {consequence} may be inflated. "
            "Add such images to `data.leave_out`, or train a captioner for this study."
        )
    return (
        f"{subject} also in another split ({examples}). {consequence} may be inflated. "
        "To exclude such images, add them to `data.leave_out`."
    )
