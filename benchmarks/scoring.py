"""Compare the CPU time of xicpipe's caption metrics with pycocoevalcap's, JVMs included.

    python benchmarks/scoring.py REFERENCES [SWEEP.parquet ...]

REFERENCES is a caption file, or a study's dataset.parquet. A sweep table has the columns `image_id`
and `caption`, and an image's k-th caption belongs to run k. Without a sweep, each image gets other
images' captions, so that no pair repeats and xicpipe gains nothing from deduplication.
"""

import argparse
import json
import time
from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

from xicpipe.data.captions.reader import read_captions
from xicpipe.metrics import corpus
from xicpipe.metrics.java import find_java
from xicpipe.metrics.scorer import PreparedReferences, Scorer
from xicpipe.metrics.tokenization import tokenize_captions

type CaptionsByImage = dict[str, list[str]]
type Run = dict[str, str]  # one candidate caption per image id

MISMATCHED_IMAGE_COUNT = 1000
RUN_COUNT = 10  # of the n-gram benchmark, and of both benchmarks without a sweep


def get_cpu_seconds() -> float:
    """Return the CPU time of this process and of its children, running or terminated."""
    process = psutil.Process()
    times = process.cpu_times()
    running_times = [child.cpu_times() for child in process.children()]
    running_seconds = sum(child_times.user + child_times.system for child_times in running_times)
    return time.process_time() + times.children_user + times.children_system + running_seconds


def measure_cpu_seconds[T](function: Callable[..., T], *arguments: Any) -> tuple[float, T]:
    """Call `function(*arguments)`, and return its CPU time and its result."""
    start = get_cpu_seconds()
    result = function(*arguments)
    return get_cpu_seconds() - start, result


def benchmark_ngrams(java: Path, references: CaptionsByImage, runs: list[Run]) -> dict[str, float]:
    """Time BLEU, ROUGE-L and CIDEr on tokenized text, one run at a time, without deduplication."""
    tokenized = tokenize_captions(
        java, chain(*references.values(), *(run.values() for run in runs))
    )
    tokenized_references = {
        image_id: [tokenized[caption] for caption in captions]
        for image_id, captions in references.items()
    }
    prepared_references = PreparedReferences(tokenized_references)
    xicpipe_seconds = 0.0
    baseline_seconds = 0.0
    for run in runs:
        candidates = [tokenized[run[image_id]] for image_id in references]
        candidates_by_image = {image_id: [tokenized[run[image_id]]] for image_id in references}
        xicpipe_seconds += measure_cpu_seconds(
            prepared_references.compute_ngram_statistics, range(len(candidates)), candidates
        )[0]
        baseline_seconds += measure_cpu_seconds(
            _compute_baseline_ngrams, tokenized_references, candidates_by_image
        )[0]
    caption_count = len(runs) * len(references)
    return {
        "ngram_speedup": baseline_seconds / xicpipe_seconds,
        "ngram_ms_per_caption": 1000 * xicpipe_seconds / caption_count,
        "ngram_ms_per_caption_pycocoevalcap": 1000 * baseline_seconds / caption_count,
    }


def benchmark_all_metrics(
    java: Path, references: CaptionsByImage, runs: list[Run]
) -> dict[str, float]:
    """Time the path from raw text to every run's scores, after one warm-up run on each side."""
    warm_up_run = {image_id: captions[0] for image_id, captions in references.items()}
    with Scorer(java) as scorer:
        startup_seconds, _ = measure_cpu_seconds(_score_runs, scorer, references, [warm_up_run])
        xicpipe_seconds, scores = measure_cpu_seconds(_score_runs, scorer, references, runs)
    meteor = Meteor()
    _score_baseline_run(meteor, references, warm_up_run)
    baseline_seconds, expected_scores = measure_cpu_seconds(
        lambda: [_score_baseline_run(meteor, references, run) for run in runs]
    )
    caption_count = len(runs) * len(references)
    distinct_pairs = {pair for run in runs for pair in run.items()}
    return {
        "scoring_speedup": baseline_seconds / xicpipe_seconds,
        "scoring_ms_per_caption": 1000 * xicpipe_seconds / caption_count,
        "scoring_ms_per_caption_pycocoevalcap": 1000 * baseline_seconds / caption_count,
        "scoring_start_seconds": startup_seconds,
        "scoring_captions": caption_count,
        "scoring_distinct_share": len(distinct_pairs) / caption_count,
        "scoring_largest_difference": float(np.abs(scores - expected_scores).max()),
    }


def _score_runs(scorer: Scorer, references: CaptionsByImage, runs: list[Run]) -> np.ndarray:
    """Compute xicpipe's scores [runs, metrics], for the metrics that pycocoevalcap also has."""
    image_ids = list(references) * len(runs)
    captions = [run[image_id] for run in runs for image_id in references]
    statistics = scorer.statistics(scorer.prepare(references), image_ids, captions)
    run_totals = statistics.to_numpy().reshape(len(runs), len(references), -1).sum(axis=1)
    scores = corpus.scores(run_totals)
    return np.column_stack([scores[metric] for metric in corpus.METRICS if metric != "MS-F1"])


def _score_baseline_run(meteor: Meteor, references: CaptionsByImage, run: Run) -> list[float]:
    """Follow pycocoevalcap's COCOEvalCap, which tokenizes the references again for every run."""
    tokenized_references = _tokenize_baseline(references)
    candidates = _tokenize_baseline({image_id: [run[image_id]] for image_id in references})
    *bleu, rouge, cider = _compute_baseline_ngrams(tokenized_references, candidates)
    meteor_score, _ = meteor.compute_score(tokenized_references, candidates)
    return [*bleu, meteor_score, rouge, cider]


def _tokenize_baseline(captions_by_image: CaptionsByImage) -> CaptionsByImage:
    annotations = {
        image_id: [{"caption": caption} for caption in captions]
        for image_id, captions in captions_by_image.items()
    }
    return PTBTokenizer().tokenize(annotations)


def _compute_baseline_ngrams(
    references: CaptionsByImage, candidates: CaptionsByImage
) -> list[float]:
    bleu, _ = Bleu().compute_score(references, candidates, verbose=0)
    rouge, _ = Rouge().compute_score(references, candidates)
    cider, _ = Cider().compute_score(references, candidates)
    return [*bleu, rouge, cider]


def read_references(path: Path) -> CaptionsByImage:
    """Read a study's dataset.parquet, or a caption file."""
    if path.suffix == ".parquet":
        pairs = pd.read_parquet(path)[["image_id", "caption"]].to_numpy().tolist()
    else:
        pairs = [(row.image, row.caption) for row in read_captions(path)]
    references: CaptionsByImage = {}
    for image_id, caption in pairs:
        references.setdefault(image_id, []).append(caption)
    return references


def read_sweep_runs(sweep_paths: list[Path]) -> list[Run]:
    """Read sweep tables, and assign each image's k-th caption to run k."""
    table = pd.concat(map(pd.read_parquet, sweep_paths), ignore_index=True)
    runs = table.groupby(table.groupby("image_id").cumcount())
    return [dict(zip(run["image_id"], run["caption"], strict=True)) for _, run in runs]


def create_mismatched_runs(references: CaptionsByImage) -> list[Run]:
    """Create runs in which each image gets the first reference of another image."""
    image_ids = list(references)[:MISMATCHED_IMAGE_COUNT]
    captions = [references[image_id][0] for image_id in image_ids]
    return [
        dict(zip(image_ids, captions[shift:] + captions[:shift], strict=True))
        for shift in range(1, RUN_COUNT + 1)
    ]


def benchmark_scoring(java: Path, references: CaptionsByImage, runs: list[Run]) -> dict[str, float]:
    """Run both benchmarks on the images of `runs`."""
    run_references = {image_id: references[image_id] for image_id in runs[0]}
    ngram_results = benchmark_ngrams(java, run_references, runs[:RUN_COUNT])
    return ngram_results | benchmark_all_metrics(java, run_references, runs)


def main() -> None:
    """Print the results as JSON."""
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("references", type=Path)
    parser.add_argument("sweep", type=Path, nargs="*")
    arguments = parser.parse_args()
    java = find_java()
    if java is None:
        parser.error("pycocoevalcap requires a working `java` on the PATH.")
    references = read_references(arguments.references)
    if arguments.sweep:
        runs = read_sweep_runs(arguments.sweep)
    else:
        runs = create_mismatched_runs(references)
    print(json.dumps(benchmark_scoring(java, references, runs), indent=2))


if __name__ == "__main__":
    main()
