"""Write benchmarks/interfaces.json: the wall time of each user-facing command, call and rule.

    python -m benchmarks.interfaces STUDY...

Run this on an idle machine. The commands and the `Study` API are timed here. The rules' times are
read from each study's job records.
"""

import argparse
import base64
import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from PIL import Image

from benchmarks.timing import measure_seconds
from xicpipe.provenance.record import load_records
from xicpipe.storage import paths
from xicpipe.storage.parquet import read_parquet
from xicpipe.study.api import Study
from xicpipe.study.reader import StudyReader

type Timings = Iterator[tuple[str, float]]  # (label, seconds)

RESULTS_PATH = Path(__file__).with_name("interfaces.json")
CLI_COMMAND = [sys.executable, "-c", "from xicpipe.cli import main; main()"]
VOCABULARY_SIZE = 5000
WORDS_PER_CAPTION = 11
REFERENCES_PER_IMAGE = 5
RNG = np.random.default_rng(0)


def measure_command(*arguments: object, cwd: Path | None = None, check: bool = True) -> float:
    """Run `xicpipe` once with `arguments` in a subprocess, and return its wall time."""
    command = [*CLI_COMMAND, *map(str, arguments)]
    run_command = partial(subprocess.run, command, cwd=cwd, check=check, capture_output=True)
    return measure_seconds(run_command, repeat_count=1)


def write_random_captions(path: Path, image_count: int, captions_per_image: int) -> Path:
    """Write a CSV file of captions whose words follow a Zipf distribution, and return its path."""
    vocabulary = np.array([f"w{index}" for index in range(VOCABULARY_SIZE)])
    shape = (image_count * captions_per_image, WORDS_PER_CAPTION)
    captions = [" ".join(words) for words in vocabulary[RNG.zipf(1.3, shape) % VOCABULARY_SIZE]]
    image_names = np.repeat([f"{index}.jpg" for index in range(image_count)], captions_per_image)
    pd.DataFrame({"image": image_names, "caption": captions}).to_csv(path, index=False)
    return path


def write_random_images(directory: Path, image_count: int) -> None:
    """Write 640 × 480 JPEGs, and 36 × 2048 features for each in Anderson's TSV layout."""
    (directory / "images").mkdir(parents=True)
    boxes = np.tile(np.float32([0, 0, 99, 99]), (36, 1))
    with (directory / "features.tsv").open("wb") as feature_file:
        for index in range(image_count):
            image = Image.fromarray(RNG.integers(256, size=(30, 40, 3), dtype=np.uint8))
            image.resize((640, 480)).save(directory / f"images/{index}.jpg")
            features = RNG.random((36, 2048), np.float32)
            fields = [b"%d\t640\t480\t36" % index, *map(base64.b64encode, (boxes, features))]
            feature_file.write(b"\t".join(fields) + b"\n")


def benchmark_file_commands(directory: Path) -> Timings:
    """Time the commands that need no finished study, on small and large synthetic inputs."""
    yield "xicpipe --help", measure_command("--help")
    yield "xicpipe run -n, built-in study", measure_command("run", "-n", cwd=directory)
    references_path = directory / "references.csv"
    candidates_path = directory / "candidates.csv"
    for image_count in (100, 120_000):
        write_random_captions(references_path, image_count, REFERENCES_PER_IMAGE)
        label = f"xicpipe check, {REFERENCES_PER_IMAGE * image_count} captions"
        yield label, measure_command("check", references_path)
    for image_count in (100, 5000):
        write_random_captions(references_path, image_count, REFERENCES_PER_IMAGE)
        write_random_captions(candidates_path, image_count, 1)
        label = f"xicpipe score, {image_count} images"
        yield label, measure_command("score", references_path, candidates_path)
    for image_count in (50, 2000):
        yield from benchmark_custom_dataset(directory / str(image_count), image_count)


def benchmark_custom_dataset(directory: Path, image_count: int) -> Timings:
    """Time `xicpipe init` and the import of precomputed features, for a synthetic data set."""
    write_random_images(directory, image_count)
    captions_path = directory / "captions.csv"
    write_random_captions(captions_path, image_count, REFERENCES_PER_IMAGE)
    label = f"xicpipe init, {image_count} images"
    yield label, measure_command("init", captions_path, "--images=images", cwd=directory)

    config_path = directory / "config.yaml"
    config = yaml.safe_load(config_path.read_text())
    detector = {"name": "imported", "layout": "anderson", "files": "features.tsv"}
    config["features"]["detector"] = detector
    config_path.write_text(yaml.safe_dump(config))
    label = f"xicpipe run features, {image_count} imported"
    yield label, measure_command("run", "features", cwd=directory)


def benchmark_study(study_directory: Path, scratch_directory: Path) -> Timings:
    """Time the commands and API calls that read a finished study."""
    reader = StudyReader(study_directory)
    images = read_parquet(study_directory / paths.DATASET).drop_duplicates("image_id")
    image_ids = list(images.image_id[images.split == "train"][:100])
    # A mirrored image has no stored features, so the detector runs on it.
    new_image_paths = [scratch_directory / f"{index}.png" for index in range(16)]
    for new_path, file_name in zip(new_image_paths, images.file, strict=False):
        with Image.open(reader.data_directory / file_name) as image:
            image.transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(new_path)

    yield "xicpipe audit", measure_command("audit", study_directory, check=False)
    for suffix in ("html", "png"):
        options = ["--study", study_directory, "--out", scratch_directory / f"explained.{suffix}"]
        label = f"xicpipe explain, a new image, {suffix}"
        yield label, measure_command("explain", new_image_paths[0], *options)

    study = Study(study_directory)
    yield "Study()", measure_seconds(partial(Study, study_directory))
    yield "Study.table", measure_seconds(partial(study.table, "caption_quality"))
    caption_inputs = {
        "1 id": image_ids[:1],
        "100 ids": image_ids,
        "1 new": new_image_paths[:1],
        "16 new": new_image_paths,
    }
    for label, inputs in caption_inputs.items():
        yield f"Study.caption, {label}", measure_seconds(partial(study.caption, inputs))
    for method in reader.layout.methods:
        explain_one = partial(study.explain, image_ids[0], method, ablate=False)
        yield f"Study.explain, {method}", measure_seconds(explain_one)
    yield "Study.explain, with ablations", measure_seconds(partial(study.explain, image_ids[0]))
    explain_all = partial(study.explain, image_ids, ablate=False)
    yield "Study.explain, 100 ids", measure_seconds(explain_all, repeat_count=1)


def read_rule_timings(study_directory: Path) -> Timings:
    """Yield the total recorded time of each rule's jobs, in descending order."""
    seconds_by_label: dict[str, float] = defaultdict(float)
    for record in load_records(study_directory):
        seconds_by_label[f"rule {record.step}"] += record.seconds
    yield from sorted(seconds_by_label.items(), key=lambda item: -item[1])


def round_timings(timings: Timings) -> dict[str, float]:
    """Run `timings` to completion, and round each to three significant digits."""
    return {label: float(f"{seconds:.3g}") for label, seconds in timings}


def main() -> None:
    """Run all benchmarks, and store and print their results."""
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("studies", type=Path, nargs="*")
    study_directories = parser.parse_args().studies
    with tempfile.TemporaryDirectory() as directory_name:
        scratch_directory = Path(directory_name)
        results = {"files": round_timings(benchmark_file_commands(scratch_directory))}
        for directory in study_directories:
            results[directory.name] = round_timings(benchmark_study(directory, scratch_directory))
            results[f"{directory.name} rules"] = round_timings(read_rule_timings(directory))
    text = json.dumps(results, indent=2)
    RESULTS_PATH.write_text(f"{text}\n", encoding="utf-8")
    print(text)


if __name__ == "__main__":
    main()
