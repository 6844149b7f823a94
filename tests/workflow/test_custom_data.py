"""A study of a user's files, with names that a shell or Snakemake could misinterpret."""

import pytest

from tests.data.releases import CAPTIONS, create_jpeg
from tests.workflow.project import TINY_CONFIG, Project
from xicpipe.errors import InputError
from xicpipe.provenance.hashing import hash_path
from xicpipe.provenance.record import load_records
from xicpipe.provenance.upgrade import UpgradeState
from xicpipe.settings import load_settings
from xicpipe.study.audit import Audit
from xicpipe.workflow.job_spec import flatten_paths
from xicpipe.workflow.layout import StudyLayout
from xicpipe.workflow.stages.registry import create_steps
from xicpipe.workflow.staleness import StalenessChecker

SPECIAL_CHARACTERS = 'it\'s "$(x)" {y} 写真'
CAPTIONS_FILE = f"{SPECIAL_CHARACTERS}.csv"
IMAGE_DIRECTORY = f"{SPECIAL_CHARACTERS} images"
CONFIG = TINY_CONFIG | {
    "data": {"name": "own", "captions": CAPTIONS_FILE, "folder": IMAGE_DIRECTORY},
    "features": TINY_CONFIG["features"] | {"shards": {"train": 1, "val": 1, "test": 1}},
}
IMAGE_SPLITS = ["train"] * 4 + ["val", "test"]  # of images 0 to 5; image 6 has no caption
CSV_HEADER = "image,caption,split,style"


@pytest.fixture(scope="module")
def extracted_project(tmp_path_factory, pretrained_directories):
    """Return a project that has run `prepare`, and `extract` for the training shard."""
    project = Project(tmp_path_factory.mktemp("custom_data"), CONFIG)
    (project / IMAGE_DIRECTORY).mkdir()
    for index in range(7):
        write_image(project, index, create_jpeg(index))
    rows = [f"{i},{CAPTIONS[i % 2][0]},{split}," for i, split in enumerate(IMAGE_SPLITS)]
    (project / CAPTIONS_FILE).write_text("\n".join([CSV_HEADER, *rows, ""]))
    project.copy_directories(pretrained_directories)
    project.run_snakemake("results/tiny/features/train-000.h5", cores=1)
    return project


@pytest.fixture
def project(extracted_project, tmp_path, monkeypatch):
    project = extracted_project.copy_to(tmp_path / "copy")
    monkeypatch.chdir(project.directory)
    return project


def find_stale_rules(project, **config_changes):
    """Return which of the two finished jobs the planner would run again."""
    settings = load_settings(CONFIG | config_changes)
    layout = StudyLayout(settings, settings.folders.results / settings.study)
    steps = create_steps(layout)
    records = load_records(project.study_directory)
    checker = StalenessChecker(layout, steps, records, UpgradeState())
    stale_rules = set()
    for record in records:
        input_paths = flatten_paths(steps[record.step].get_external_inputs())
        if checker.find_causes(record.step, record.wildcards, input_paths):
            stale_rules.add(record.step)
    return stale_rules


def write_image(project, name, content):
    (project / IMAGE_DIRECTORY / f"{name}.jpg").write_bytes(content)


def edit_caption(project):
    project.replace_text(CAPTIONS_FILE, "chases", "follows")


def add_image_to_split(project, split):
    project.replace_text(CAPTIONS_FILE, "\n0,", f"\n6,New,{split},\n0,")


def move_images_to_subdirectory(project):
    (project / IMAGE_DIRECTORY).rename(project / "inner")
    (project / IMAGE_DIRECTORY).mkdir()
    (project / "inner").rename(project / IMAGE_DIRECTORY / "inner")


@pytest.mark.parametrize(
    ("modify_project", "expected_rules"),
    [
        (lambda project: (project / CAPTIONS_FILE).touch(), set()),
        (lambda project: write_image(project, "unused", b"?"), set()),
        (edit_caption, {"prepare"}),
        (lambda project: add_image_to_split(project, "test"), {"prepare"}),
        (lambda project: add_image_to_split(project, "train"), {"prepare", "extract"}),
        (lambda project: write_image(project, 0, create_jpeg(50)), {"extract"}),
        (move_images_to_subdirectory, {"prepare", "extract"}),
    ],
)
def test_change_invalidates_exactly_expected_rules(project, modify_project, expected_rules):
    modify_project(project)
    assert find_stale_rules(project) == expected_rules


def test_edited_caption_fails_audit_and_reruns_no_shard(project):
    assert Audit(project.study_directory).passed
    edit_caption(project)
    problems = [(entry.status, entry.file) for entry in Audit(project.study_directory).problems]
    assert problems == [("changed", str(project / CAPTIONS_FILE))]
    expected_jobs = {"prepare", "extract val 000", "extract test 000", "features"}
    assert project.plan_jobs("features") == expected_jobs


def test_image_errors_are_reported_together_before_shard_is_deleted(project):
    write_image(project, 0, b"?")
    write_image(project, 1, create_jpeg(5))
    (project / IMAGE_DIRECTORY / "2.jpg").unlink()
    original_hash = hash_path(project.study_directory)
    output = project.run_snakemake(expect_failure=True)
    for text in ["3 errors", "0.jpg cannot be read", "are the same image", "image 2: not in"]:
        assert text in output
    assert "Traceback" not in output
    assert hash_path(project.study_directory) == original_hash


def test_stages_without_suitable_captions_are_rejected_during_planning(project):
    with pytest.raises(InputError, match="Remove `style` from `stages`"):
        find_stale_rules(project, stages=["style"])

    rows = [
        f"{index},A dog,{split},{style}"
        for index, split in enumerate(IMAGE_SPLITS)
        for style in ["sad", "glad"]
    ]
    (project / CAPTIONS_FILE).write_text("\n".join([CSV_HEADER, *rows]))
    with pytest.raises(InputError, match=r"no factual captions.*`data\.factual: glad`"):
        find_stale_rules(project)
    assert find_stale_rules(project, stages=["style"]) == {"prepare"}
    assert find_stale_rules(project, data=CONFIG["data"] | {"factual": "sad"}) == {"prepare"}


def test_captions_that_tokenizer_cannot_segment_are_rejected_during_planning(project):
    project.replace_text(CAPTIONS_FILE, CAPTIONS[0][0], "一只狗在草地上跑")
    with pytest.raises(InputError, match="`characters`"):
        find_stale_rules(project)
