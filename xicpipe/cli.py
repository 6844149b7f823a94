"""The command-line interface.

Each command imports its implementation when it is called, so `--help` and the light commands do
not load torch or pandas.
"""

import logging
import re
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from xicpipe import __version__
from xicpipe.commands.terminal import print_text
from xicpipe.errors import InputError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

CaptionsArgument = Annotated[
    Path, typer.Argument(metavar="CAPTIONS", help="A caption file, or a directory of .txt files.")
]
ImageColumnOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="The column or key that names the image.")
]
CaptionColumnOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="The column or key that has the captions.")
]


def main() -> None:
    """Run the command in `sys.argv`. An `InputError` prints its message and exits with code 1."""
    logging.basicConfig(format="%(message)s")
    logging.getLogger("xicpipe").setLevel(logging.INFO)
    try:
        app(list(map(_expand_home, sys.argv[1:])), prog_name="xicpipe")
    except InputError as error:
        print_text(f"Error: {error}", stderr=True)
        sys.exit(1)


def _expand_home(argument: str) -> str:
    """Expand a leading `~/`, which a shell leaves in `--out=~/a.html` and in quotes."""
    return re.sub(
        r"^(--[\w-]+=)?~(?=/|$)", lambda match: f"{match[1] or ''}{Path.home()}", argument
    )


def _print_version(requested: bool) -> None:
    if requested:
        print_text(f"xicpipe {__version__}")
        raise typer.Exit


@app.callback()
def parse_global_options(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_print_version, is_eager=True),
    ] = False,
) -> None:
    """Explain and evaluate the output of image captioning models."""


@app.command("run", context_settings={"ignore_unknown_options": True, "allow_extra_args": True})
def handle_run(context: typer.Context) -> None:
    """Run the workflow in the current directory. Arguments such as --cores go to Snakemake."""
    from xicpipe.commands.run import run_workflow

    run_workflow(context.args)


@app.command("status")
def handle_status(
    config_paths: Annotated[
        list[Path] | None,
        typer.Option("--configfile", metavar="FILE", help="The study's config file. Repeatable."),
    ] = None,
) -> None:
    """Print which jobs would run in each stage, why, and their estimated cost."""
    from xicpipe.commands.status import run_status

    run_status(config_paths or [])


@app.command("init")
def handle_init(
    captions_path: CaptionsArgument,
    image_directory: Annotated[
        Path, typer.Option("--images", metavar="DIR", help="The directory of the images.")
    ],
    output_path: Annotated[
        Path, typer.Option("--out", metavar="FILE", help="The config file to write.")
    ] = Path("config.yaml"),
    image_column: ImageColumnOption = None,
    caption_column: CaptionColumnOption = None,
) -> None:
    """Write a commented config file for a study of a custom dataset."""
    from xicpipe.commands.init import run_init

    run_init(captions_path, image_directory, output_path, image_column, caption_column)


@app.command("check")
def handle_check(
    captions_path: CaptionsArgument,
    image_directory: Annotated[
        Path | None,
        typer.Option("--images", metavar="DIR", help="Also find and open each image in DIR."),
    ] = None,
    print_rows: Annotated[
        bool, typer.Option("--print", help="Print the rows as JSON Lines instead of a summary.")
    ] = False,
    image_column: ImageColumnOption = None,
    caption_column: CaptionColumnOption = None,
) -> None:
    """Validate a caption file and print a summary."""
    from xicpipe.commands.check import run_check

    run_check(captions_path, image_directory, print_rows, image_column, caption_column)


@app.command("score")
def handle_score(
    references_path: Annotated[
        Path, typer.Argument(metavar="REFERENCES", help="One or more captions per image.")
    ],
    captions_path: Annotated[
        Path, typer.Argument(metavar="CAPTIONS", help="The captions to score, one per image.")
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print the scores as JSON.")] = False,
    use_spice: Annotated[bool, typer.Option("--spice", help="Also compute SPICE.")] = False,
    tokenizer: Annotated[
        Literal["ptb", "whitespace", "characters"],
        typer.Option("--tokeniser", help="The tokenizer. Use ptb for English only."),
    ] = "ptb",
    image_column: ImageColumnOption = None,
    caption_column: CaptionColumnOption = None,
    reference_column: Annotated[
        str | None, typer.Option(metavar="NAME", help="The caption column of REFERENCES.")
    ] = None,
) -> None:
    """Score captions with BLEU, METEOR, ROUGE-L, CIDEr and MS-F1."""
    from xicpipe.commands.score import print_scores

    print_scores(
        references_path,
        captions_path,
        as_json,
        use_spice,
        tokenizer,
        image_column=image_column,
        caption_column=caption_column,
        reference_column=reference_column,
    )


@app.command("explain")
def handle_explain(
    images: Annotated[
        list[str], typer.Argument(metavar="IMAGE...", help="Image files, or the study's image ids.")
    ],
    study_directory: Annotated[
        Path, typer.Option("--study", metavar="DIR", help="The study that trained the captioner.")
    ],
    output_path: Annotated[
        Path, typer.Option("--out", metavar="FILE", help="The .html, .png or .pdf file to write.")
    ],
    methods: Annotated[
        list[str] | None,
        typer.Option(
            "--method",
            metavar="NAME",
            help="An attribution method, or all. Repeatable. Default: the study's first method.",
        ),
    ] = None,
    words: Annotated[
        list[str] | None,
        typer.Option(
            "--word",
            metavar="TEXT",
            help="A word to show in a figure. Repeatable. Default: the object words.",
        ),
    ] = None,
    style: Annotated[
        str | None, typer.Option(metavar="NAME", help="Generate in one of the study's styles.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="The stylish captioner, such as 3m or 2mt.")
    ] = None,
    device: Annotated[
        Literal["auto", "cpu", "cuda"], typer.Option(help="The device to compute on.")
    ] = "auto",
) -> None:
    """Caption images and explain each word, as a page or a figure."""
    from xicpipe.commands.explain import run_explain

    run_explain(
        images,
        study_directory,
        output_path,
        methods=methods or [],
        words=words or [],
        style=style,
        model=model,
        device=device,
    )


@app.command("audit")
def handle_audit(
    path: Annotated[
        Path, typer.Argument(metavar="PATH", help="A study, or a file or directory in one.")
    ],
    config_paths: Annotated[
        list[Path] | None,
        typer.Option(
            "--configfile",
            metavar="FILE",
            help="The study's config file, if it or the data has moved. Repeatable.",
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Print and verify the provenance of a file or a study. Exits with 1 if the audit fails."""
    from xicpipe.commands.audit import run_audit

    run_audit(path, config_paths or [], as_json)


@app.command("freeze")
def handle_freeze(
    study_directory: Annotated[Path, typer.Argument(metavar="STUDY", help="A study directory.")],
) -> None:
    """Make a finished study read-only. No run can then replace its files."""
    from xicpipe.commands.audit import run_freeze

    run_freeze(study_directory)


@app.command("compare")
def handle_compare(
    study_directories: Annotated[
        list[Path], typer.Argument(metavar="STUDY...", help="Two or more study directories.")
    ],
    table_name: Annotated[
        str, typer.Option("--table", metavar="NAME", help="The table to compare.")
    ] = "caption_quality",
    as_csv: Annotated[bool, typer.Option("--csv", help="Print the table as CSV.")] = False,
) -> None:
    """Compare studies of one test set, with paired intervals."""
    from xicpipe.commands.compare import run_compare

    run_compare(study_directories, table_name, as_csv)
