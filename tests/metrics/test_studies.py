"""End-to-end workflow runs of two tiny studies: one with SPICE, and one in Chinese."""

import hashlib
import io
import os
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from tests.data.conftest import server  # noqa: F401
from tests.metrics.stubs import build_corenlp_archive, write_java_stub
from tests.workflow.project import TINY_CONFIG, Project
from xicpipe.metrics import corpus
from xicpipe.metrics.corenlp import ARCHIVE, RELEASE

pytestmark = pytest.mark.slow

# Style -> (caption of the even images, caption of the odd images)
ENGLISH = {"": ["A dog runs.", "The cat sleeps."], "glad": ["What a fine dog!", "What a fine cat!"]}
CHINESE = {"": ["一只狗在跑。", "猫在睡觉。"], "glad": ["多么可爱的狗！", "多么可爱的猫！"]}
CONFIG = {
    **{key: TINY_CONFIG[key] for key in ("study", "threads", "model", "training", "intervals")},
    "data": {"name": "own", "folder": "images", "captions": "captions.csv"},
    "features": TINY_CONFIG["features"] | {"shards": {"train": 1, "val": 1, "test": 1}},
    "influence": TINY_CONFIG["influence"] | {"seeds": 11},
    "stages": ["influence", "style"],
    "style": {
        "models": ["3m"],
        "grid": {"encoder": "timm", "pixels": 64, "side": 2},
        "three_m": {
            "model": TINY_CONFIG["model"],
            "training": {"epochs": 15, "learning_rate": 0.02, "batch": 8},
        },
        "error_trees": {"planted": 2},
    },
}
TABLE_NAMES = ["caption_quality", "influence", "style_quality"]
TARGETS = [f"results/tiny/tables/{name}.parquet" for name in TABLE_NAMES]


def create_project(directory, pretrained_directories, captions_by_style):
    """Return a project whose images alternate between dark and bright, with a caption for each."""
    project = Project(directory, CONFIG)
    project.copy_directories(pretrained_directories)
    (project / "images").mkdir()
    rng = np.random.default_rng(0)
    rows = []
    for index, split in enumerate(["train"] * 24 + ["val"] * 4 + ["test"] * 6):
        pixels = rng.integers(100, size=(40, 50, 3), dtype=np.uint8) + 150 * (index % 2)
        Image.fromarray(pixels).save(project / f"images/{index}.png")
        for style, captions in captions_by_style.items():
            rows.append((f"{index}.png", captions[index % 2], split, style))
    table = pd.DataFrame(rows, columns=["image", "caption", "split", "style"])
    table.to_csv(project / "captions.csv", index=False)
    return project


def test_chinese_study_runs_without_java(tmp_path, pretrained_directories):
    project = create_project(tmp_path, pretrained_directories, CHINESE)
    failing_java = write_java_stub(tmp_path / "bin", "exit 1")
    environment = {"PATH": f"{failing_java.parent}{os.pathsep}{os.environ['PATH']}"}
    output = project.run_snakemake(*TARGETS, cores=1, expect_failure=True)
    assert "Set the tokeniser to `characters`" in output
    assert not (project.study_directory / "features").exists()

    project.update_settings(tokeniser="characters", scores__spice=True)
    error_tree_page = "results/tiny/report/error-trees-3m.html"
    output = project.run_snakemake(*TARGETS, error_tree_page, cores=1, env=environment)

    assert not (project / "downloads/java").exists()
    for name in ("METEOR", "MS-F1", "SPICE", "the error trees' stop words"):
        assert f"Left out: {name}. " in output
    expected_metrics = {*(f"BLEU-{order}" for order in corpus.BLEU_ORDERS), "ROUGE-L", "CIDEr"}
    for name in TABLE_NAMES:
        assert set(project.read_table(name).metric) - {"unique_words"} == expected_metrics
    captions = pd.read_parquet(project.study_directory / "captions/test.parquet").caption
    assert list(captions) == ["一 只 狗 在 跑", "猫 在 睡 觉"] * 3
    scores = project.read_table("caption_quality").set_index("metric").value
    assert scores["BLEU-4"] == pytest.approx(1)
    assert project.audit_study(project.study_directory / "tables/style_quality.parquet")["holds"]


def test_spice_study_downloads_its_dependencies_and_parses_references_once(
    tmp_path,
    pretrained_directories,
    corenlp_paths,
    read_parse_log,
    server,  # noqa: F811
):
    project = create_project(tmp_path, pretrained_directories, ENGLISH)
    study_directory = project.study_directory
    archive = build_corenlp_archive({path.name: path.read_bytes() for path in corenlp_paths})
    server.add_file(f"/{RELEASE}.zip", archive)
    checksum = f"sha1:{hashlib.sha1(archive).hexdigest()}"
    project.replace_text("xicpipe/metrics/corenlp.py", ARCHIVE.checksum, checksum)
    project.update_settings(scores__spice=True, data__mirror=server.url)

    project.run_snakemake(*TARGETS, cores=1)

    for name in TABLE_NAMES:
        rows = project.read_table(name).query("metric == 'SPICE'")
        assert len(rows)
        assert rows.value.between(-1, 1).all()
        assert rows[["ci_low", "ci_high"]].isna().all(axis=None)  # Six images are too few.
    assert project.read_table("caption_quality").set_index("metric").value["SPICE"] == 1
    assert read_parse_log().count("a dog runs") == 1
    assert read_parse_log().count("what a fine cat") == 1
    assert project.audit_study(study_directory / "tables/influence.parquet")["holds"]
    assert project.plan_jobs(*TARGETS) == set()

    # Disabling SPICE invalidates only the scoring job. A difference needs SPICE in the first study.
    spice_study = shutil.copytree(study_directory, tmp_path / "results/with_spice")
    project.update_settings(scores__spice=False)
    assert not project.audit_study(study_directory / "tables/caption_quality.parquet")["holds"]
    assert project.plan_jobs(TARGETS[0]) == {"score_captions"}
    project.run_snakemake(TARGETS[0], cores=1)
    for table_name, studies, expected_differences in [
        ("influence", [spice_study, study_directory], {0}),
        ("caption_quality", [study_directory, spice_study], set()),
    ]:
        exit_code, output = project.run_cli("compare", *studies, "--table", table_name, "--csv")
        assert exit_code == 0, output
        rows = pd.read_csv(io.StringIO(output)).query("metric == 'SPICE'")
        assert len(rows)
        assert set(rows.difference.dropna()) == expected_differences

    # Scores under different tokenizers are not comparable.
    project.update_settings(tokeniser="whitespace")
    project.run_snakemake(TARGETS[0], cores=1)
    exit_code, output = project.run_cli("compare", spice_study, study_directory)
    assert exit_code != 0
    assert "different tokenizers (ptb and whitespace)" in output
