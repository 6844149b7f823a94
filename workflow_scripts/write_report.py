"""Write the report's index page and its provenance page."""

from pathlib import Path

from xicpipe.data.leaks import read_leaks, summarize_leaks
from xicpipe.provenance.record import load_records
from xicpipe.report.caption_checks import check_captioner
from xicpipe.report.pages import render_index_page, render_provenance_page
from xicpipe.report.settings import StudySummary
from xicpipe.storage import paths
from xicpipe.storage.parquet import read_parquet
from xicpipe.text.settings import TokenizerName

TREE_PAGE_PREFIX = Path(paths.ERROR_TREE_PAGE.format(name="")).stem


def main(
    table_paths: list[Path],
    figure_paths: list[Path],
    dataset_path: Path,
    leaks_path: Path,
    caption_paths: list[Path],
    stylish_caption_paths: list[Path],
    tree_page_paths: list[Path],
    explorer_paths: list[Path],
    subject: StudySummary,
    tokeniser: TokenizerName,
    provenance_label: str,
    index_page_path: Path,
    provenance_page_path: Path,
) -> None:
    """Write both pages.

    `figure_paths` are PNG files. `caption_paths` and `explorer_paths` have at most one item.
    """
    references = read_parquet(dataset_path, filters=[("split", "==", "test")])
    models = [subject.model for _ in caption_paths] + [path.stem for path in stylish_caption_paths]
    captioner_checks = [
        check_captioner(model, read_parquet(path), references, tokeniser)
        for model, path in zip(models, [*caption_paths, *stylish_caption_paths], strict=True)
    ]
    index_page = render_index_page(
        subject,
        tables={path.stem: read_parquet(path) for path in table_paths},
        figure_pngs={path.stem: path.read_bytes() for path in figure_paths},
        tree_page_names={
            path.stem.removeprefix(TREE_PAGE_PREFIX): path.name for path in tree_page_paths
        },
        explorer_page_name=explorer_paths[0].name if explorer_paths else None,
        provenance_label=provenance_label,
        captioner_checks=captioner_checks,
        warnings=summarize_leaks(read_leaks(leaks_path)),
    )
    index_page_path.write_text(index_page, encoding="utf-8")

    paths_by_anchor = {
        f"table-{path.stem}": paths.get_table_path(path.stem) for path in table_paths
    }
    for path in figure_paths:
        paths_by_anchor[f"figure-{path.stem}"] = paths.get_figure_path(path.stem)
    # The records are not inputs of the rule: their timestamps would make the page stale.
    study_directory = table_paths[0].parents[1]
    records = load_records(study_directory)
    provenance_page = render_provenance_page(
        subject.study, paths_by_anchor, records, provenance_label
    )
    provenance_page_path.write_text(provenance_page, encoding="utf-8")
