"""Remove the special tokens that a decoder or a training script leaves in captions."""

import re
from collections import Counter
from collections.abc import Sequence

from xicpipe.data.captions.rows import CaptionRow

MARKER_NAMES = "start|end|bos|eos|sos|pad|cls|sep|stop|eoc|null"
# `<unk>` is not a marker: it stands for a word, which must count against precision.
MARKER_PATTERN = re.compile(
    rf"</?(?:s|{MARKER_NAMES}|(?:start|end)_of_\w+)>|\[(?:{MARKER_NAMES})\]|<\|\w+\|>"
    r"|\b(?:start|end)seq\b",
    re.IGNORECASE,
)
# Without brackets these can be words, so they are markers only if they enclose every caption.
BARE_MARKERS_PATTERN = re.compile(r"(start|sos|bos) (.*) (end|eos)", re.IGNORECASE)


def remove_markers(rows: Sequence[CaptionRow]) -> tuple[list[CaptionRow], Counter[str]]:
    """Return `rows` without markers such as `<start>`, and how often each marker occurred."""
    counts: Counter[str] = Counter()
    has_bare_markers = all(BARE_MARKERS_PATTERN.fullmatch(row.caption) for row in rows)
    cleaned_rows = []
    for row in rows:
        caption = row.caption
        if has_bare_markers and (match := BARE_MARKERS_PATTERN.fullmatch(caption)):
            counts.update(match.group(1, 3))
            caption = match[2]
        if markers := MARKER_PATTERN.findall(caption):
            counts.update(markers)
            caption = " ".join(MARKER_PATTERN.sub(" ", caption).split())
        cleaned_rows.append(row if caption == row.caption else row._replace(caption=caption))
    return cleaned_rows, counts
