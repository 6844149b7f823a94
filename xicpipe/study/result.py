"""The result of `Study.explain`, and its export as HTML, PNG or PDF."""

import html
import os
import sys
import webbrowser
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile

import numpy as np

from xicpipe.errors import InputError, suggest_path
from xicpipe.provenance.manifest import find_study
from xicpipe.report.explanation import ImageExplanation
from xicpipe.report.explorer import render_explorer
from xicpipe.storage.atomic import write_atomically

OUTPUT_SUFFIXES = (".html", ".png", ".pdf")


@dataclass(repr=False, eq=False)
class Result(ImageExplanation):
    """The explanation of one image, which can display and save itself."""

    provenance_label: str = ""  # Identifies the study and the captioner in every saved file.

    @property
    def relevance(self) -> np.ndarray:
        """Return the first method's relevance [words, regions]. `by_method` has every method's."""
        if not self.by_method:  # The caption is empty.
            return np.zeros((0, len(self.labels)), np.float32)
        return next(iter(self.by_method.values()))

    def save(self, path: str | os.PathLike, words: Sequence[str] = ()) -> None:
        """Write a .html, .png or .pdf file.

        A figure shows `words`. The default is the object words, or all words if there are none.
        """
        save([self], path, words)

    def show(self) -> None:
        """Display the explorer in the running notebook, or else in a web browser."""
        ipython = sys.modules.get("IPython")
        if ipython and hasattr(ipython.get_ipython(), "kernel"):
            ipython.display.display(self)
            return
        with NamedTemporaryFile("w", encoding="utf-8", suffix=".html", delete=False) as file:
            file.write(render_explorer([self], self.provenance_label))
        if not webbrowser.open(Path(file.name).as_uri()):
            print(f"Could not start a web browser. Open {file.name}")

    def _repr_html_(self) -> str:
        """Return the explorer in an iframe, which isolates its ids, CSS and script."""
        page = html.escape(render_explorer([self], self.provenance_label))
        title = html.escape(self.name)
        style = "border: 0; height: 48rem; width: 100%"
        return f'<iframe title="{title}" style="{style}" srcdoc="{page}"></iframe>'

    def __repr__(self) -> str:
        return f"<Result {self.name!r}: {self.caption!r}, by {', '.join(self.by_method)}>"


def save(results: Sequence[Result], path: str | os.PathLike, words: Sequence[str] = ()) -> None:
    """Write several results to one file, with the options of `Result.save`."""
    path = Path(path).expanduser()
    check_output_path(path, words)
    provenance_label = "; ".join(dict.fromkeys(result.provenance_label for result in results))
    try:
        with write_atomically(path) as temporary_path:
            if is_html_path(path):
                page = render_explorer(results, provenance_label)
                temporary_path.write_text(page, encoding="utf-8")
            else:
                # Deferred, because matplotlib is slow to import.
                from xicpipe.report.explanation_figure import save_explanation_figure

                save_explanation_figure(results, words, provenance_label, temporary_path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None


def is_html_path(path: Path) -> bool:
    """Return whether `save` writes the explorer to `path`, as opposed to a figure."""
    return path.suffix.lower() == ".html"


def check_output_path(path: Path, words: Sequence[str]) -> None:
    """Raise `InputError` if `save` cannot write to `path` with these `words`."""
    if path.suffix.lower() not in OUTPUT_SUFFIXES or path.is_dir():
        raise InputError(f"{path} must be a file that ends in .html, .png or .pdf.")
    if not path.parent.is_dir():
        raise InputError(f"{path.parent} is not a directory.{suggest_path(path.parent)}")
    if study_directory := find_study(path.parent.resolve()):
        raise InputError(
            f"{path} is inside the study {study_directory}, which only the workflow writes to. "
            "Use a path outside it."
        )
    if words and is_html_path(path):
        raise InputError(f"{path} will show every word. Select words only for a .png or .pdf.")
