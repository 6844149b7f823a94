"""A real study's explorer page, checked against the study's files."""

import json
import re

import h5py
import pandas as pd
import pytest

from tests.explain.explorer_page import get_outline_box, get_panel, open_page, select_radio
from workflow_scripts import write_explorer
from xicpipe.runtime import Runtime
from xicpipe.settings import load_settings
from xicpipe.workflow.layout import StudyLayout
from xicpipe.workflow.stages.registry import create_steps

EXPLORER_PAGE = "report/explorer.html"
IMAGE_SIZE = (50, 40)
REGION_COUNT = 8


def read_embedded_json(page_path):
    html = page_path.read_text("utf-8")
    return json.loads(re.search(r'application/json">(.*?)</script>', html)[1])


def test_clicking_word_outlines_its_most_relevant_box(finished_project, browser):
    study_directory = finished_project.study_directory
    image_id = "test3.png"
    with h5py.File(study_directory / "features/test-000.h5") as shard:
        row_index = shard["image_id"].asstr()[:].tolist().index(image_id)
        boxes = shard["boxes"][row_index] / [*IMAGE_SIZE, *IMAGE_SIZE]

    checked_regions = set()
    with open_page(browser, study_directory / EXPLORER_PAGE) as page:
        select_radio(page, image_id)
        assert page.locator("#references li").all_text_contents() == ["The cat sleeps in the sun."]
        for method in ["lrp", "lime_5", "random"]:
            rows = pd.read_parquet(study_directory / "attributions" / method)
            for position, word_rows in rows[rows.image_id == image_id].groupby("position"):
                page.locator("#words input").nth(position).click()
                top_row = word_rows.loc[word_rows.relevance.idxmax()]
                if top_row.relevance > word_rows.relevance.abs().max() / 10:
                    expected_box = pytest.approx(boxes[top_row.region], abs=0.02)
                    assert get_outline_box(page, method) == expected_box
                    checked_regions.add(top_row.region)
    assert len(checked_regions) > 2


def test_every_ablation_matches_stored_observations(finished_project):
    study_directory = finished_project.study_directory
    images = {image["name"]: image for image in read_embedded_json(study_directory / EXPLORER_PAGE)}
    rows = pd.read_parquet(study_directory / "evaluation/ablations").dropna(subset="magnitude")
    keys = ["image_id", "method", "position", "table", "k", "magnitude"]
    observations = rows.pivot_table("value", keys, "metric")
    assert observations.missing.nunique() == 2

    for (image_id, method, position, table, k, magnitude), expected in observations.iterrows():
        image = images[image_id]
        ablations = image["ablations"]
        method_index = [entry["name"] for entry in image["methods"]].index(method)
        rule_index = ablations["rules"].index([table, k])
        # A cell is the index of a region set, followed by three values per magnitude.
        set_index, *values = ablations["cells"][method_index][position][str(rule_index)]
        offset = 3 * ablations["magnitudes"].index(magnitude)
        caption_index, is_missing, logprob_drop = values[offset : offset + 3]

        ablated_words = ablations["captions"][caption_index].split()
        assert is_missing == expected.missing
        assert is_missing == (image["terms"][position]["text"] not in ablated_words)
        assert logprob_drop == pytest.approx(expected.logprob_drop, abs=0.006)
        is_top_k = table == "feature_ablation"
        removed_count = min(k, REGION_COUNT) if is_top_k else expected.regions_removed
        assert len(ablations["sets"][set_index]) == removed_count


def test_controls_select_ablation_and_noise_seed(finished_project, browser):
    study_directory = finished_project.study_directory
    ablation_rows = pd.read_parquet(study_directory / "evaluation/ablations/lrp")
    ablation_rows = ablation_rows.query("metric == 'missing' & table == 'feature_ablation'")
    sweep_rows = pd.read_parquet(study_directory / "sweep/captions").query("sigma > 0 & seed == 2")
    with open_page(browser, study_directory / EXPLORER_PAGE) as page:
        page.check("#hatch")
        for is_missing, rows in ablation_rows.groupby("value"):
            row = rows.iloc[-1]
            select_radio(page, row.image_id)
            page.locator("#words input").nth(int(row.position)).click()
            page.select_option("#rule", f"feature_ablation,{row.k}")
            page.select_option("#magnitude", row.magnitude)
            panel = get_panel(page, "lrp")
            assert ("is gone" if is_missing else "stays") in panel.inner_text()
            assert panel.locator(".hatched").count() == min(row.k, REGION_COUNT)

        page.select_option("#seed", "2")
        expected = sweep_rows[sweep_rows.image_id == row.image_id].sort_values("sigma").caption
        assert page.locator('[data-component="CT"] dd').all_text_contents() == list(expected)


@pytest.mark.parametrize("stage", ["influence", "attribution"])
def test_single_stage_gives_page_with_limited_gallery(finished_project, browser, tmp_path, stage):
    study_directory = finished_project.study_directory
    config = {
        "study": "single_stage",
        "data": {"name": "flickr8k"},
        "stages": [stage],
        "attribution": {"methods": ["random"]},
        "report": {"photos": 2},
    }
    settings = load_settings(config)
    step = create_steps(StudyLayout(settings, study_directory))["explorer"]
    step_settings = step.get_settings({})
    if stage == "influence":
        stage_arguments = {"sweep_caption_paths": list(study_directory.glob("sweep/captions/*"))}
    else:  # Object words are optional, and omitted here.
        stage_arguments = {
            "methods": step_settings["methods"],
            "decoding": settings.decoding,
            "ablation": settings.evaluation.ablation,
            "relevance_paths": [study_directory / "attributions/random/000.parquet"],
            "details_paths": [study_directory / "details/random/000.parquet"],
        }
    page_path = tmp_path / "page.html"
    write_explorer.main(
        dataset_path=study_directory / "dataset.parquet",
        feature_paths=[study_directory / "features/test-000.h5"],
        weights_path=study_directory / "models/captioner.safetensors",
        captions_path=study_directory / "captions/test.parquet",
        latent_statistics_path=study_directory / "latents/by_dimension.parquet",
        photos=step_settings["photos"],
        data_directory=finished_project / "data",
        provenance_label="label",
        runtime=Runtime(batch_size=64),
        page_path=page_path,
        **stage_arguments,
    )

    assert [image["name"] for image in read_embedded_json(page_path)] == ["test0.png", "test1.png"]
    with open_page(browser, page_path) as page:
        select_radio(page, "test1.png")
        assert "sleeps" in page.inner_text("#words")
        assert page.is_visible("#noise") == (stage == "influence")
        assert page.is_visible(".ablation-outcome") == (stage == "attribution")
