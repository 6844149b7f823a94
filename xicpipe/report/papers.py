"""Published values for the table cells that a study has in common with the reproduced papers."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml

from xicpipe.report.labels import DATASET_LABELS
from xicpipe.report.settings import StudySummary

LATENT_PAPER = "latent"
CITATIONS = {LATENT_PAPER: "Elguendouze et al. (2023)", "stylish": "Li and Harrison (2021)"}
PUBLISHED_ABLATION_SIGMA = 1.5
PUBLISHED_SIGMA_DECIMALS = 4
ERROR_TREE_NOTE = (
    "Table 4 of Li and Harrison (2021) gives 64.25% for 3M and 84.26% for 2MT. Our tree is a "
    "reconstruction and our ground truth is different, so those values are not comparable."
)


def load_published_values(table_name: str) -> pd.DataFrame:
    """Return the published values of a table in long format, in the column `paper`."""
    entry = _load_paper_entries()[table_name]
    [(column_key, column_values)] = entry["columns"].items()
    wide = pd.DataFrame(entry["rows"], columns=[*entry["keys"], *column_values])
    rows = wide.melt(entry["keys"], var_name=column_key, value_name="paper")
    return rows.assign(paper=rows.paper / entry.get("divisor", 1), **entry.get("constants", {}))


def join_published_values(
    table_name: str, table: pd.DataFrame, summary: StudySummary
) -> tuple[pd.DataFrame, str]:
    """Return `table`, with a column `paper` if any cell is comparable, and a note on comparing."""
    if summary.data == "scenes":
        return table, ""
    if table_name == "error_trees":
        return table, ERROR_TREE_NOTE
    entry = _load_paper_entries().get(table_name)
    if entry is None or (entry["paper"] == LATENT_PAPER and summary.model != "ada_lstm"):
        return table, ""

    published = load_published_values(table_name)
    if table_name == "feature_ablation" and summary.ablation_sigma != PUBLISHED_ABLATION_SIGMA:
        published = published[published.magnitude != "normal"]
    keys = list(published.columns.drop("paper"))
    value_by_cell = dict(zip(published[keys].itertuples(index=False), published.paper, strict=True))
    cells = table[keys].round(PUBLISHED_SIGMA_DECIMALS).itertuples(index=False)
    paper_values = np.array([value_by_cell.get(cell, np.nan) for cell in cells])
    if np.isnan(paper_values).all():
        return table, ""
    return table.assign(paper=paper_values), _describe_comparison(entry, summary)


@cache
def _load_paper_entries() -> dict[str, Any]:
    return yaml.safe_load(Path(__file__).with_name("papers.yaml").read_bytes())


def _describe_comparison(entry: dict[str, Any], summary: StudySummary) -> str:
    """Return the source of the published values, and how their setup differs from the study's."""
    dataset = DATASET_LABELS.get(summary.data, summary.data)
    sentences = [f"“Paper” is {entry['source']} of {CITATIONS[entry['paper']]}."]
    if entry["data"] is None:
        sentences.append("It does not say whether its values are for COCO 2017 or Flickr30k.")
        sentences.append(f"This study uses {dataset}.")
    elif entry["data"] != summary.data:
        paper_dataset = DATASET_LABELS[entry["data"]]
        sentences.append(f"Its values are for {paper_dataset}, and this study uses {dataset}.")
    else:
        sentences.append(f"Both use {dataset}.")
    if entry["paper"] == LATENT_PAPER:
        sentences.append(
            f"Its regions come from a Visual Genome Faster R-CNN, and ours from {summary.regions}."
        )
    sentences.append(entry["remark"])
    return " ".join(sentences)
