"""Tables as CSV and LaTeX."""

import csv
import io
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from tests.report.synthetic_tables import build_random_table, build_study_tables, build_table
from xicpipe.report.labels import format_number
from xicpipe.report.latex import format_latex
from xicpipe.report.tables import format_csv

FORMULAS = ["=1+1", "+A1", "-A1", "@SUM(1)", " =2", "\t=3"]
ASCII_TEXTS = ["[1em]", "*", r"\input{x}", "50%&#{}", "$(ls)", "a--b", "<b>|</b>", "'q'", '"q"']
SPECIAL_TEXTS = [*ASCII_TEXTS, "café"]


def build_style_table(styles):
    return build_table(["model", "style"], [("3m", style, "CIDEr", -0.5) for style in styles])


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (0.57249, "0.572"),
        (-0.5, "−0.500"),
        (-1e-9, "0.000"),
        (0.00021, "0.0002"),
        (2e3, "2,000.000"),
    ],
)
def test_small_numbers_get_an_extra_decimal(value, expected):
    assert format_number(value) == expected


def test_csv_escapes_formulas_and_preserves_other_values():
    content = format_csv(build_style_table(FORMULAS + SPECIAL_TEXTS))
    rows = list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"))))
    assert [row["style"] for row in rows] == [f"'{text}" for text in FORMULAS] + SPECIAL_TEXTS
    assert {row["value"] for row in rows} == {"-0.5"}
    for table in build_study_tables().values():
        reloaded = pd.read_csv(io.BytesIO(format_csv(table)))
        assert reloaded.to_csv() == table.reset_index(drop=True).to_csv()


@pytest.mark.filterwarnings("ignore:Workbook contains no default style")
def test_spreadsheet_imports_text_and_numbers_but_no_formulas(run_program, tmp_path):
    (tmp_path / "table.csv").write_bytes(format_csv(build_style_table(["=1+1", "-A1", "café"])))
    run_program("ssconvert", "table.csv", "table.xlsx")
    with zipfile.ZipFile(tmp_path / "table.xlsx") as workbook:
        assert b"<f>" not in workbook.read("xl/worksheets/sheet1.xml")
    _, *rows = openpyxl.load_workbook(tmp_path / "table.xlsx").active.values
    assert [(row[1], row[3]) for row in rows] == [("=1+1", -0.5), ("-A1", -0.5), ("café", -0.5)]


def test_latex_aligns_values_with_columns_and_puts_intervals_below():
    cells = [("lrp", 1, 0.25), ("lrp", 3, -0.5), ("random", 3, np.nan)]
    rows = [(method, k, "min", "missing", value) for method, k, value in cells]
    table = build_table(["method", "k", "magnitude"], rows)
    lines = format_latex("feature_ablation", table, "record 123").splitlines()
    header = lines.index(r"Method & k = 1 & k = 3 \\")
    assert lines[header + 2] == r"LRP & 0.250 & $-$0.500 \\"
    assert lines[header + 3].endswith(r"[0.230, 0.270]} & {\scriptsize [$-$0.520, $-$0.480]} \\")
    assert lines[header + 5] == r"Random &  & -- \\"


def test_latex_escapes_user_text():
    table = build_style_table([*SPECIAL_TEXTS, "two\n\nlines_"])
    latex = format_latex("style_quality_by_style", table, "record 123")
    for escaped in [r"\textbackslash{}input\{x\}", r"50\%\&\#\{\}", r"\$(ls)", r"two  lines\_"]:
        assert f"\n{escaped} & " in latex
    assert "\n[" not in latex
    assert "\n*" not in latex


def test_latex_compiles_within_margins_and_typesets_user_text(run_program, tmp_path):
    tables = build_study_tables(styles=[*SPECIAL_TEXTS, *(f"style{index}" for index in range(40))])
    tables["left_out"] = build_random_table(["images"], table=[])
    body = "".join(format_latex(name, table, "record 123") for name, table in tables.items())
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "tables.tex").write_text(f"{preamble}\n{body}\\end{{document}}", encoding="utf-8")
    assert "Overfull" not in run_program("pdflatex", "-halt-on-error", "tables.tex")
    pdf_text = "".join(run_program("pdftotext", "-raw", "tables.pdf", "-").split())
    assert [text for text in ASCII_TEXTS if text not in pdf_text] == []
