"""Write benchmarks/results.json. Run this on an idle machine.

    python -m benchmarks.run [STUDY]

The scorer is timed on the sweep captions of STUDY, which defaults to results/scenes.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import torch

from benchmarks.models import benchmark_models
from benchmarks.scoring import benchmark_scoring, read_sweep_runs
from xicpipe.data.splits import load_split_captions
from xicpipe.metrics.java import find_java
from xicpipe.storage import paths

RESULTS_PATH = Path(__file__).with_name("results.json")
TARGET_RUN_COUNT = 90  # The sweep's runs are subsampled to approximately this many.


def main() -> None:
    """Run the model and scoring benchmarks, and store and print their results."""
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("study", type=Path, nargs="?", default=Path("results/scenes"))
    study_directory = parser.parse_args().study
    sweep_paths = sorted(study_directory.glob(paths.to_glob(paths.SWEEP_CAPTIONS)))
    if not sweep_paths:
        sys.exit(f"{study_directory} has no sweep captions. Create them with `make run`.")
    java = find_java()
    if java is None:
        sys.exit("The scoring benchmark requires a working `java` on the PATH.")

    with tempfile.TemporaryDirectory() as scratch_directory:
        results = {"threads": torch.get_num_threads(), **benchmark_models(Path(scratch_directory))}
    runs = read_sweep_runs(sweep_paths)
    stride = max(1, len(runs) // TARGET_RUN_COUNT)
    references = load_split_captions(study_directory / paths.DATASET, "test")
    results |= benchmark_scoring(java, references, runs[::stride])

    rounded_results = {name: float(f"{value:.3g}") for name, value in results.items()}
    text = json.dumps({"scoring_study": study_directory.name, **rounded_results}, indent=2)
    RESULTS_PATH.write_text(f"{text}\n", encoding="utf-8")
    print(text)


if __name__ == "__main__":
    main()
