"""The example of a custom attribution method, run through the workflow."""

import numpy as np
import pandas as pd
import pytest

from xicpipe import Study


@pytest.mark.slow
def test_custom_method_is_evaluated_fingerprinted_and_available_in_api(project):
    study_directory = project.study_directory
    method_config = {"folder": "examples", "options": {"samples": 2}}
    project.update_settings(attribution__own={"smoothgrad": method_config})
    method_jobs = {job for job in project.plan_jobs() if job.startswith(("attribute ", "ablate "))}
    assert {job.split()[1] for job in method_jobs} == {"smoothgrad"}
    project.run_snakemake("results/tiny/tables/method_differences.parquet")
    assert "smoothgrad" in set(project.read_table("method_differences").other)

    rows = pd.read_parquet(study_directory / "attributions/smoothgrad")
    image_id = rows.image_id[0]
    result = Study(study_directory).explain(image_id, method="smoothgrad", ablate=False)
    training_hash = project.read_record("train_captioner")["hash"]
    assert result.provenance_label.endswith(f"record {training_hash}")
    expected = rows.relevance[rows.image_id == image_id]
    np.testing.assert_allclose(result.relevance.ravel(), expected, atol=1e-4)

    _, output = project.run_cli("audit", study_directory / "attributions")
    assert "custom module smoothgrad.py" in output
    project.append_code("examples/smoothgrad.py")
    assert method_jobs <= project.plan_jobs()
    report = project.audit_study(study_directory / "tables/faithfulness.parquet")
    assert "source code of smoothgrad.py changed" in str(report["problems"])
    (project / "examples/smoothgrad.py").unlink()
    assert "smoothgrad.py, which does not exist" in project.run_snakemake(expect_failure=True)
