"""The example of a custom captioner, run through the workflow."""

import pandas as pd
import pytest
import torch
import yaml

from xicpipe.attribution.batch import AttributionContext
from xicpipe.attribution.runner import load_method, run_attribution
from xicpipe.attribution.settings import AttributionConfig
from xicpipe.features.store import FeatureStore
from xicpipe.influence.latent_statistics import load_latent_statistics
from xicpipe.models.checkpoint import load_model
from xicpipe.models.settings import DecodingConfig
from xicpipe.runtime import Runtime

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def custom_project(finished_project, tmp_path_factory):
    """Return the tiny study with the example's Transformer. `run.log` has the run's output."""
    project = finished_project.copy_to(tmp_path_factory.mktemp("custom_model") / "project")
    example_config = yaml.safe_load((project / "examples/transformer.yaml").read_text())
    project.update_settings(
        model=example_config["model"] | {"options": {"size": 16}},
        influence={"components": ["hidden"], "seeds": 1, "scales": ["relative"]},
        attribution__methods=["lrp", "occlusion"],
        training__epochs=30,
    )
    (project / "run.log").write_text(project.run_snakemake())
    return project


def load_captioner(project):
    weights_path = project.study_directory / "models/captioner.safetensors"
    return load_model(weights_path, working_directory=project.directory)


def read_captions(project):
    return pd.read_parquet(project.study_directory / "captions/test.parquet")


def test_latents_are_swept_and_attributions_are_evaluated(custom_project):
    output = (custom_project / "run.log").read_text()
    assert "Left out: lrp. It has rules for Ada-LSTM only." in output
    influence = custom_project.read_table("influence")
    influence = influence.query("reference == 'machine' & metric == 'ROUGE-L'")
    scores = influence.set_index(["component", "sigma"]).value
    assert scores["hidden", 0] == 1 > scores["hidden", 2]
    components = custom_project.read_table("latent_bounds").component
    assert set(components) == {"regions", "words", "hidden"}
    deletion = custom_project.read_table("faithfulness").query("metric == 'deletion_auc'")
    assert list(deletion.method) == ["occlusion", "random"]
    assert deletion.value.between(0, 1).all()


@pytest.mark.parametrize("method", [name for name in AttributionConfig().methods if name != "lrp"])
def test_method_attributes_words_that_span_several_tokens(custom_project, method):
    study_directory = custom_project.study_directory
    model = load_captioner(custom_project)
    statistics_path = study_directory / "latents/by_dimension.parquet"
    context = AttributionContext(
        model,
        FeatureStore([study_directory / "features/test-000.h5"]),
        load_latent_statistics(statistics_path, "regions", "cpu"),
        DecodingConfig(),
        Runtime(batch_size=64),
    )
    token_ids = model.tokeniser.encode("the cat sleeps")
    assert len(token_ids) == 4
    explain = load_method(method, AttributionConfig().get_method_options(method))
    rows = run_attribution(explain, context, {"test0.png": token_ids}).relevance
    assert list(rows.word) == ["the"] * 8 + ["cat"] * 8 + ["sleeps"] * 8
    assert rows.relevance.abs().sum() > 0


def test_editing_model_invalidates_dependent_jobs_and_fails_audit(custom_project, tmp_path):
    project = custom_project.copy_to(tmp_path / "copy")
    project.append_code("examples/transformer.py", "# A comment.")
    assert project.plan_jobs() == set()
    project.append_code("examples/transformer.py")
    rule_names = project.plan_rules()
    assert {"train_captioner", "sweep", "attribute", "ablate"} <= rule_names
    assert rule_names.isdisjoint({"prepare", "extract"})
    report = project.audit_study(project.study_directory / "tables/caption_quality.csv")
    assert "source code of transformer.py changed" in str(report["problems"])


def test_provided_checkpoint_replaces_training(custom_project, tmp_path):
    project = custom_project.copy_to(tmp_path / "copy")
    torch.save(load_captioner(custom_project).state_dict(), project / "trained.pt")
    project.update_settings(model__checkpoint="trained.pt", training__seed=7)
    project.run_snakemake("results/tiny/captions/test.parquet")
    assert pd.read_parquet(project.study_directory / "models/history.parquet").empty
    pd.testing.assert_frame_equal(read_captions(project), read_captions(custom_project))
