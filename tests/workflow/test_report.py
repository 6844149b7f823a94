"""The HTML report of a real study."""

import re
import shutil
import zipfile
from pathlib import PurePosixPath

LINK_PATTERN = re.compile(r'<a [^>]*href="([^"#]*)#?([^"]*)"')


def test_links_resolve_after_study_is_moved(finished_project, tmp_path):
    study_directory = shutil.copytree(finished_project.study_directory, tmp_path / "moved")
    report_directory = study_directory / "report"
    pages = {
        name: (report_directory / name).read_text(encoding="utf-8")
        for name in ["index.html", "provenance.html"]
    }
    for name, html in pages.items():
        for file, anchor in set(LINK_PATTERN.findall(html)):
            assert (report_directory / (file or name)).is_file()
            assert anchor in ("", "top") or f'id="{anchor}"' in pages[file or name]
        assert not re.search(r'src="(?!data:)|https?://', html)

    for table_path in study_directory.glob("tables/*.parquet"):
        assert f'href="provenance.html#table-{table_path.stem}"' in pages["index.html"]
    cider = finished_project.read_table("caption_quality").set_index("metric").value["CIDEr"]
    assert f"CIDEr is {cider:.3f} " in pages["index.html"]
    assert finished_project.read_record("influence_tables")["hash"] in pages["provenance.html"]


def test_rerun_with_identical_output_keeps_audit_passing(project):
    original_record = project.read_record("influence_tables")
    project.run_snakemake("results/tiny/tables/influence.parquet", "--force")
    assert project.read_record("influence_tables") != original_record
    assert project.audit_study(project.study_directory / "report")["holds"]


def test_snakemake_report_has_captions_and_categories(project):
    project.run_snakemake("--report", "all.zip")
    with zipfile.ZipFile(project / "all.zip") as archive:
        html = archive.read("all/report.html").decode()
        file_names = {PurePosixPath(name).name for name in archive.namelist()}
    assert {"index.html", "influence.csv", "influence_absolute.png"} <= file_names
    for text in ["Components", "Explanations", "Noise on one component at a time", "counts words"]:
        assert text in html
