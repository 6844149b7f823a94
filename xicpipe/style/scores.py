"""Score stylish captions, and summarize the scores in tables.

An example, which is an image in one style, is one document for CIDEr. Confidence intervals
resample images, each with all its styles.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import Pipeline, make_pipeline

from xicpipe.metrics import corpus
from xicpipe.metrics.bootstrap import Bootstrap, Estimate
from xicpipe.metrics.ranges import CIDER_RANGE, METRIC_RANGES
from xicpipe.metrics.scorer import Scorer
from xicpipe.models.stylish.examples import StyledExample
from xicpipe.stream_keys import derive_stream_key
from xicpipe.text.settings import TokenizerName
from xicpipe.text.tokenization import split_words

# Each of these metrics of `style_checks` is the mean of one column of `score_examples`.
CHECK_COLUMNS = {
    "in_style": "in_style",
    "references_in_style": "references_in_style",
    "CIDEr": "cider",
    "shuffled_CIDEr": "shuffled_cider",
    "length": "length",
}

type MetricEstimator = Callable[[pd.DataFrame, Bootstrap], dict[str, Estimate]]


def train_style_classifier(
    train_captions: Mapping[StyledExample, Sequence[str]], tokenizer_name: TokenizerName = "ptb"
) -> Pipeline:
    """Fit naive Bayes from a caption's words to its style, with a uniform prior."""
    texts = [text for captions in train_captions.values() for text in captions]
    styles = [style for (_, style), captions in train_captions.items() for _ in captions]
    vectorizer = CountVectorizer(analyzer=partial(split_words, tokenizer_name=tokenizer_name))
    return make_pipeline(vectorizer, MultinomialNB(fit_prior=False)).fit(texts, styles)


def score_examples(
    scorer: Scorer,
    generated: pd.DataFrame,
    test_captions: Mapping[StyledExample, Sequence[str]],
    classifier: Pipeline,
) -> pd.DataFrame:
    """Append the metric statistics and the `CHECK_COLUMNS` to each row of `generated`.

    `generated` has the columns `model`, `image_id`, `style` and `caption`. `shuffled_cider` scores
    a caption against the references of another image, and is NaN if its style has only one image.
    """
    references = scorer.prepare(
        {json.dumps(example): texts for example, texts in test_captions.items()}
    )
    captions = list(generated.caption)
    document_ids = _format_document_ids(generated.image_id, generated["style"])
    statistics = scorer.statistics(references, document_ids, captions)

    shuffled_image_ids = pd.concat(
        _shuffle_image_ids(model_rows) for _, model_rows in generated.groupby("model")
    ).loc[generated.index]
    shuffled_document_ids = _format_document_ids(shuffled_image_ids, generated["style"])
    shuffled_cider = scorer.compute_cider(references, shuffled_document_ids, captions)

    examples = pd.MultiIndex.from_frame(generated[["image_id", "style"]])
    reference_accuracy = _compute_reference_accuracy(classifier, test_captions)
    return pd.concat([generated, statistics], axis=1).assign(
        shuffled_cider=np.where(shuffled_image_ids != generated.image_id, shuffled_cider, np.nan),
        in_style=classifier.predict(generated.caption) == generated["style"],
        references_in_style=reference_accuracy.loc[examples].to_numpy(),
        length=[len(caption.split()) for caption in captions],
    )


def estimate_quality(rows: pd.DataFrame, bootstrap: Bootstrap) -> dict[str, Estimate]:
    """Estimate the corpus metrics of scored `rows`, and count their unique words."""
    columns = corpus.select_statistic_columns(rows.columns)
    statistics = rows.groupby("image_id")[columns].sum().to_numpy()
    compute_metrics = partial(corpus.scores, columns=columns)
    estimates = bootstrap.estimate_metrics(statistics, compute_metrics, METRIC_RANGES)
    unique_words = {word for caption in rows.caption for word in caption.split()}
    return estimates | {"unique_words": Estimate(len(unique_words))}


def estimate_style_checks(rows: pd.DataFrame, bootstrap: Bootstrap) -> dict[str, Estimate]:
    """Estimate whether the captions have the requested style, depend on the image, and vary."""
    by_image = rows.groupby("image_id")
    estimates = {
        metric: bootstrap.estimate_mean(
            by_image[column].sum(), by_image[column].count(), METRIC_RANGES[metric]
        )
        for metric, column in CHECK_COLUMNS.items()
    }
    return estimates | {"distinct_captions": Estimate(rows.caption.nunique() / len(rows))}


def compare_models(scores: pd.DataFrame, bootstrap: Bootstrap) -> pd.DataFrame:
    """Return each model's CIDEr minus that of each later model, paired by example."""
    cider = scores.pivot_table("cider", ["image_id", "style"], "model", sort=False)
    by_image = cider.groupby("image_id")
    differences = bootstrap.estimate_differences(by_image.sum(), by_image.size(), CIDER_RANGE)
    rows = [
        (model, other, "CIDEr", *estimate, len(cider), p_value)
        for model, other, *estimate, p_value in differences.itertuples(index=False)
    ]
    return pd.DataFrame(
        rows, columns=["model", "other", "metric", *Estimate._fields, "n", "p_value"]
    )


def build_score_table(
    scores: pd.DataFrame,
    key_columns: Sequence[str],
    estimate_metrics: MetricEstimator,
    bootstrap: Bootstrap,
) -> pd.DataFrame:
    """Return one row per group of `key_columns` and metric. The column `n` counts examples."""
    rows = [
        (*key, metric, *estimate, len(group))
        for key, group in scores.groupby(list(key_columns), sort=False)
        for metric, estimate in estimate_metrics(group, bootstrap).items()
    ]
    return pd.DataFrame(rows, columns=[*key_columns, "metric", *Estimate._fields, "n"])


def _shuffle_image_ids(rows: pd.DataFrame) -> pd.Series:
    """Map each row to the previous image of its style, in a deterministic cyclic order."""
    sort_keys = rows.image_id.map(lambda image_id: derive_stream_key("shuffled", image_id))
    shuffled_rows = rows.loc[sort_keys.sort_values().index]
    return shuffled_rows.groupby("style").image_id.transform(np.roll, 1).loc[rows.index]


def _compute_reference_accuracy(
    classifier: Pipeline, test_captions: Mapping[StyledExample, Sequence[str]]
) -> pd.Series:
    """Return the classifier's accuracy on each example's references, by image id and style."""
    references = pd.Series(dict(test_captions), dtype=object).explode()
    is_correct = classifier.predict(references) == references.index.get_level_values(1)
    return pd.Series(is_correct, references.index).groupby(level=[0, 1]).mean()


def _format_document_ids(image_ids: pd.Series, styles: pd.Series) -> list[str]:
    return [json.dumps(example) for example in zip(image_ids, styles, strict=True)]
