"""Progress with a time estimate: a tqdm bar in a terminal, and log lines elsewhere."""

import logging
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from tqdm import tqdm

LOG_INTERVAL_SECONDS = 20
LOG_LINE_FORMAT = "{desc}: {n_fmt}/{total_fmt}, {remaining} left"
BAR_DELAY_SECONDS = 1  # Work that finishes sooner shows no bar.

logger = logging.getLogger(__name__)


class _LoggedProgress(tqdm):
    """A tqdm that emits each refresh as a log record, for log files and cluster jobs."""

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        if msg is None:  # tqdm passes an empty `msg` to erase the bar.
            logger.info("%s", str(self))  # Format it now, because the counts keep changing.
        return False


def create_progress_bar(description: str, total: int | None, unit: str = "it") -> tqdm:
    """Return a context manager whose `update(count)` reports progress towards `total`."""
    options: dict[str, Any] = {
        "desc": description,
        "total": total,
        "unit": unit,
        "unit_scale": unit == "B",
        "leave": False,
    }
    if sys.stderr.isatty():
        return tqdm(delay=BAR_DELAY_SECONDS, dynamic_ncols=True, **options)
    return _LoggedProgress(
        bar_format=LOG_LINE_FORMAT,
        delay=LOG_INTERVAL_SECONDS,
        mininterval=LOG_INTERVAL_SECONDS,
        miniters=1,
        **options,
    )


def track_progress[T](
    items: Iterable[T], description: str, total: int | None = None
) -> Iterator[T]:
    """Yield `items` and report progress. Without `total`, an iterator is read into a list first."""
    if total is None:
        items = list(items)
        total = len(items)
    with create_progress_bar(description, total) as progress_bar:
        for item in items:
            yield item
            progress_bar.update()
