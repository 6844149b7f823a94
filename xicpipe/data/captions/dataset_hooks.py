"""Corrections for two published datasets, which callers pass to the reader as `hooks`.

Each hook returns the table of any other dataset unchanged.
"""

import re
from typing import Any

from xicpipe.data.captions.table import Table, ensure_list

PLATFORM_NOTICES = ("[DISCONNECT]", "[TIMEOUT]", "[RETURNED]")


def repair_kaggle_flickr30k(table: Table) -> Table:
    """Repair the row of Kaggle's `results.csv` that has no delimiter after `comment_number`."""
    comments = table.columns.get("comment", [])
    for index, number in enumerate(table.columns.get("comment_number", []) if comments else []):
        if not comments[index] and (match := re.fullmatch(r"\s*\d+ {2,}(\S.*)", str(number))):
            comments[index] = match[1]
    return table


def expand_personality_comments(table: Table) -> Table:
    """Add the `additional_comments` of PERSONALITY-CAPTIONS as rows, and flag its notices."""
    if not {"image_hash", "comment"} <= set(table.columns):
        return table
    additional_comments = table.columns.pop("additional_comments", [None] * len(table.locations))
    groups = [
        [comment, *ensure_list(others or [])]
        for comment, others in zip(table.columns["comment"], additional_comments, strict=True)
    ]
    table = table.select_rows([index for index, group in enumerate(groups) for _ in group])
    table.columns["comment"] = [comment for group in groups for comment in group]
    table.columns["platform_notice"] = list(map(is_platform_notice, table.columns["comment"]))
    table.flag_names += ("platform_notice",)
    return table


def is_platform_notice(comment: Any) -> bool:
    """Return whether `comment` is a status message of PERSONALITY-CAPTIONS' crowdsourcing tool."""
    return isinstance(comment, str) and any(notice in comment for notice in PLATFORM_NOTICES)


DATASET_HOOKS = (repair_kaggle_flickr30k, expand_personality_comments)
