"""The specification of every result table and figure.

The workflow, the modules that compute the tables, and the report all read these specifications.
To add a table, add a `TableSpec` to `TABLES` and write the function that computes it. The planner
imports this module, so it must not import pandas, numpy or torch.
"""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from xicpipe.storage import paths


class Section(StrEnum):
    """A section of the report, in page order. The value is the section's heading."""

    QUALITY = "Caption quality"
    INFLUENCE = "Components"
    ATTRIBUTION = "Explanations"
    STYLE = "Styles"
    ERROR_TREES = "Error trees"
    OTHER = "Other tables"


@dataclass(frozen=True)
class MetricSpec:
    """The display of one value of the `metric` column, in every table that contains it."""

    name: str
    label: str | None = None
    """The column heading. By default it is the name, capitalized and with spaces."""
    direction: Literal[-1, 0, 1] = 0
    """1 if higher is better, -1 if lower is better, and 0 if neither is."""


@dataclass(frozen=True, kw_only=True)
class TableSpec:
    """A long-format table: key columns, then `metric`, `value`, `ci_low`, `ci_high` and `n`."""

    name: str
    rule: str
    """The Snakemake rule that writes the table."""
    stage: str
    """The Snakemake target that requests the table."""
    keys: tuple[str, ...]
    """The columns before `metric`, in order."""
    section: Section
    page_position: int
    """The sort key of the table within its section of the report."""
    title: str
    caption: str
    """The description in the report, which is also a comment in the LaTeX file."""
    count_unit: str
    """What the column `n` counts."""
    metrics: tuple[MetricSpec, ...] = ()
    """The metrics that need a label or a direction. Those with a direction are in column order."""
    panel_keys: tuple[str, ...] = ()
    """The columns whose values split the displayed table into panels."""
    column_key: str = "metric"
    """The column whose values become the displayed columns. The remaining keys label the rows."""
    is_collapsed: bool = False
    """Whether the report initially shows only the title."""
    is_paired: bool = False
    """Whether the values are paired differences from a baseline."""

    @property
    def figures(self) -> list["FigureSpec"]:
        """Return the figures that are drawn from this table."""
        return [figure for figure in FIGURES if figure.table == self.name]


@dataclass(frozen=True, kw_only=True)
class FigureSpec:
    """A figure, drawn either from a result table or from another Parquet file of the study."""

    name: str
    stage: str
    section: Section
    title: str
    caption: str
    table: str | None = None
    """The name of the source table."""
    source_file: str | None = None
    """The source file, relative to the study directory, of a figure without a `table`."""

    @property
    def source_path(self) -> str:
        """Return the path of the file to draw from, relative to the study directory."""
        return self.source_file or str(paths.get_table_path(str(self.table)))


_COMPARISON_PANEL_KEYS = ("table", "k", "magnitude")

TABLES = (
    TableSpec(
        name="caption_quality",
        rule="score_captions",
        stage="train",
        keys=(),
        section=Section.QUALITY,
        page_position=1,
        title="Caption scores",
        caption=(
            "The test captions, which the sweep and the explanations start from, against the "
            "references."
        ),
        count_unit="images",
    ),
    TableSpec(
        name="influence",
        rule="influence_tables",
        stage="influence",
        keys=("component", "scale", "sigma", "reference"),
        section=Section.INFLUENCE,
        page_position=1,
        title="Scores under noise",
        caption=(
            "The mean score over seeds, ± their standard deviation, with noise on one component. "
            "Machine references are the captions without noise."
        ),
        count_unit="images",
        panel_keys=("scale", "reference"),
    ),
    TableSpec(
        name="influence_differences",
        rule="influence_tables",
        stage="influence",
        keys=("scale", "reference", "component", "other"),
        section=Section.INFLUENCE,
        page_position=2,
        title="Differences between components",
        caption="CIDEr at one component's largest σ minus that at another's, on the same images.",
        count_unit="images",
        panel_keys=("scale", "reference"),
        is_collapsed=True,
    ),
    TableSpec(
        name="influence_noise",
        rule="influence_tables",
        stage="influence",
        keys=("component", "scale", "sigma"),
        section=Section.INFLUENCE,
        page_position=4,
        title="Noise after truncation",
        caption="The mean and root mean square of the noise applied to each component.",
        count_unit="images",
        metrics=(MetricSpec("rms", "RMS"),),
        panel_keys=("scale",),
        is_collapsed=True,
    ),
    TableSpec(
        name="latent_bounds",
        rule="influence_tables",
        stage="influence",
        keys=("component",),
        section=Section.INFLUENCE,
        page_position=3,
        title="Ranges of the latents",
        caption="Each component's extremes and standard deviation on training images.",
        count_unit="training images",
    ),
    TableSpec(
        name="correlation",
        rule="attribution_tables",
        stage="attribution",
        keys=("method",),
        section=Section.ATTRIBUTION,
        page_position=4,
        title="Correlation with the detector",
        caption=(
            "How far a method ranks the named object below its rank by detection score. "
            "Common words are those whose class was detected."
        ),
        count_unit="words",
        metrics=(
            MetricSpec("distance", direction=-1),
            MetricSpec("score", direction=1),
            MetricSpec("non_common_words", "Non-common words"),
        ),
    ),
    TableSpec(
        name="feature_ablation",
        rule="attribution_tables",
        stage="attribution",
        keys=("method", "k", "magnitude"),
        section=Section.ATTRIBUTION,
        page_position=2,
        title="Feature ablation",
        caption=(
            "The effect on a word when its top k regions are ablated and the caption is decoded "
            "again. Higher is better."
        ),
        count_unit="words",
        metrics=(
            MetricSpec("missing", "Word missing", direction=1),
            MetricSpec("logprob_drop", "Log-probability drop", direction=1),
            MetricSpec("drop_frequency", direction=1),
        ),
        panel_keys=("metric", "magnitude"),
        column_key="k",
    ),
    TableSpec(
        name="object_ablation",
        rule="attribution_tables",
        stage="attribution",
        keys=("method", "k", "magnitude"),
        section=Section.ATTRIBUTION,
        page_position=3,
        title="Object ablation",
        caption=(
            "The same for all the regions of a word's first k objects. Read it beside the regions "
            "removed, since large objects come first in any ranking."
        ),
        count_unit="words",
        panel_keys=("metric", "magnitude"),
        column_key="k",
    ),
    TableSpec(
        name="faithfulness",
        rule="attribution_tables",
        stage="attribution",
        keys=("method",),
        section=Section.ATTRIBUTION,
        page_position=1,
        title="Faithfulness",
        caption=(
            "Areas under the deletion and insertion curves, and pointing game accuracy. Of the "
            "sanity checks, weight randomization should be near 0, and word specificity should not."
        ),
        count_unit="words",
        metrics=(
            MetricSpec("deletion_auc", "Deletion AUC", direction=-1),
            MetricSpec("insertion_auc", "Insertion AUC", direction=1),
            MetricSpec("pointing", direction=1),
            MetricSpec("weight_randomisation", "Weight randomization"),
        ),
    ),
    TableSpec(
        name="faithfulness_curves",
        rule="attribution_tables",
        stage="attribution",
        keys=("method", "percent"),
        section=Section.ATTRIBUTION,
        page_position=11,
        title="Points of the deletion and insertion curves",
        caption="The word's probability as regions are zeroed, or restored, in ranking order.",
        count_unit="words",
        panel_keys=("metric",),
        column_key="method",
        is_collapsed=True,
    ),
    TableSpec(
        name="versus_random",
        rule="attribution_tables",
        stage="attribution",
        keys=("table", "method", "k", "magnitude"),
        section=Section.ATTRIBUTION,
        page_position=5,
        title="Differences from chance",
        caption="Each method's value minus that of a random ranking, on the same words.",
        count_unit="words",
        panel_keys=_COMPARISON_PANEL_KEYS,
        is_collapsed=True,
        is_paired=True,
    ),
    TableSpec(
        name="method_differences",
        rule="attribution_tables",
        stage="attribution",
        keys=("table", "k", "magnitude", "method", "other"),
        section=Section.ATTRIBUTION,
        page_position=6,
        title="Differences between methods",
        caption="One method's value minus another's, on the same words.",
        count_unit="words",
        panel_keys=_COMPARISON_PANEL_KEYS,
        is_collapsed=True,
        is_paired=True,
    ),
    TableSpec(
        name="by_grounding",
        rule="attribution_tables",
        stage="attribution",
        keys=("table", "method", "k", "magnitude", "words"),
        section=Section.ATTRIBUTION,
        page_position=7,
        title="Words by grounding",
        caption=(
            "The same scores for words whose class a reference caption names, and for unreferenced "
            "words. Where ground truth exists, words for absent objects form a third group."
        ),
        count_unit="words",
        panel_keys=_COMPARISON_PANEL_KEYS,
        is_collapsed=True,
    ),
    TableSpec(
        name="agreement",
        rule="attribution_tables",
        stage="attribution",
        keys=("method", "other"),
        section=Section.ATTRIBUTION,
        page_position=8,
        title="Agreement between methods",
        caption="The similarity of two methods' rankings. The diagonal compares two seeds.",
        count_unit="words",
        panel_keys=("metric",),
        column_key="other",
        is_collapsed=True,
    ),
    TableSpec(
        name="fit",
        rule="attribution_tables",
        stage="attribution",
        keys=("method",),
        section=Section.ATTRIBUTION,
        page_position=9,
        title="Fit",
        caption=(
            "How often a method gives every region the same relevance, how well LIME's regression "
            "fits, and the completeness error of integrated gradients."
        ),
        count_unit="words",
        metrics=(MetricSpec("r2", "R²"), MetricSpec("r2_above_half", "R² above 0.5")),
        is_collapsed=True,
    ),
    TableSpec(
        name="left_out",
        rule="attribution_tables",
        stage="attribution",
        keys=("table", "method", "score", "reason"),
        section=Section.ATTRIBUTION,
        page_position=12,
        title="Excluded images and words",
        caption=(
            "The images and words that a table excludes, and why. An empty method or score "
            "stands for all of them."
        ),
        count_unit="all images or words",
        panel_keys=("table",),
        is_collapsed=True,
    ),
    TableSpec(
        name="cost",
        rule="cost_table",
        stage="attribution",
        keys=("method",),
        section=Section.ATTRIBUTION,
        page_position=10,
        title="Cost",
        caption="The time to explain one caption. Its intervals are over batches.",
        count_unit="images",
        metrics=(MetricSpec("cpu_seconds_per_image", "CPU seconds per image"),),
        is_collapsed=True,
    ),
    TableSpec(
        name="style_quality",
        rule="score_styles",
        stage="style",
        keys=("model",),
        section=Section.STYLE,
        page_position=1,
        title="Stylish caption scores",
        caption="Each model's captions against the references in the requested style.",
        count_unit="examples",
    ),
    TableSpec(
        name="style_quality_by_style",
        rule="score_styles",
        stage="style",
        keys=("model", "style"),
        section=Section.STYLE,
        page_position=4,
        title="Scores by style",
        caption="The stylish caption scores, for one style at a time.",
        count_unit="examples",
        panel_keys=("model",),
        is_collapsed=True,
    ),
    TableSpec(
        name="style_differences",
        rule="score_styles",
        stage="style",
        keys=("model", "other"),
        section=Section.STYLE,
        page_position=2,
        title="Differences between models",
        caption="One model's CIDEr minus another's, on the same examples.",
        count_unit="examples",
        is_collapsed=True,
    ),
    TableSpec(
        name="style_checks",
        rule="score_styles",
        stage="style",
        keys=("model",),
        section=Section.STYLE,
        page_position=3,
        title="Checks of the captions",
        caption=(
            "Whether a classifier predicts the requested style, whether the captions fit their own "
            "image better than a shuffled one, and whether they vary."
        ),
        count_unit="examples",
    ),
    TableSpec(
        name="error_trees",
        rule="error_tree_tables",
        stage="style",
        keys=("model", "truth", "predictor"),
        section=Section.ERROR_TREES,
        page_position=1,
        title="Accuracy of the predictions",
        caption=(
            "The fraction of low-scoring captions whose error source is the predictor's first "
            "prediction, or one of its two. Compare it with the constant baseline."
        ),
        count_unit="cases",
        metrics=(
            MetricSpec("first_guess", "Top-1 accuracy", direction=1),
            MetricSpec("either_guess", "Top-2 accuracy", direction=1),
        ),
        panel_keys=("model",),
    ),
    TableSpec(
        name="versus_constant",
        rule="error_tree_tables",
        stage="style",
        keys=("model", "truth", "predictor"),
        section=Section.ERROR_TREES,
        page_position=2,
        title="Differences from the constant baseline",
        caption="Each predictor's accuracy minus the constant baseline's, on the same cases.",
        count_unit="cases",
        panel_keys=("model",),
        is_collapsed=True,
        is_paired=True,
    ),
    TableSpec(
        name="error_cases",
        rule="error_tree_tables",
        stage="style",
        keys=("model", "truth", "source"),
        section=Section.ERROR_TREES,
        page_position=3,
        title="Cases by source",
        caption="The number of test and validation cases attributed to each input.",
        count_unit="cases",
        panel_keys=("model",),
        is_collapsed=True,
    ),
)

FIGURES = (
    FigureSpec(
        name="influence_relative",
        table="influence",
        stage="influence",
        section=Section.INFLUENCE,
        title="Scores against relative σ",
        caption=(
            "Noise on one component at a time, in standard deviations of each dimension. This is "
            "the scale on which components can be compared. Lower means more influence."
        ),
    ),
    FigureSpec(
        name="influence_absolute",
        table="influence",
        stage="influence",
        section=Section.INFLUENCE,
        title="Scores against absolute σ",
        caption=(
            "Noise on one component at a time, in the units of the latent. The same σ means more "
            "to a latent with a small spread."
        ),
    ),
    FigureSpec(
        name="faithfulness_curves",
        table="faithfulness_curves",
        stage="attribution",
        section=Section.ATTRIBUTION,
        title="Deletion and insertion",
        caption=(
            "The probability of an object word as regions are zeroed, or restored, from the most "
            "relevant down. A faithful ranking falls early on deletion and rises early on "
            "insertion."
        ),
    ),
    FigureSpec(
        name="feature_ablation",
        table="feature_ablation",
        stage="attribution",
        section=Section.ATTRIBUTION,
        title="Words lost to ablation",
        caption=(
            "The fraction of object words that leave the caption when their top k regions are "
            "ablated. Higher is better."
        ),
    ),
    FigureSpec(
        name="lrp_dimensions",
        source_file=paths.LRP_DIMENSIONS,
        stage="attribution",
        section=Section.ATTRIBUTION,
        title="LRP by dimension",
        caption=(
            "One word's relevance for each feature value. Each heatmap is a region, with its "
            "number, label and total, and the most relevant comes first."
        ),
    ),
    FigureSpec(
        name="style_checks",
        table="style_checks",
        stage="style",
        section=Section.STYLE,
        title="The stylish models",
        caption=(
            "CIDEr against the image's references and against another image's, and how often a "
            "classifier predicts the requested style, in the captions and in the references."
        ),
    ),
    FigureSpec(
        name="error_trees",
        table="error_trees",
        stage="style",
        section=Section.ERROR_TREES,
        title="Accuracy of the predictors",
        caption=(
            "How often each predictor identifies the input that caused the error. A tree is "
            "useful only where it lies above the constant prediction."
        ),
    ),
)


def get_table_spec(name: str) -> TableSpec:
    """Return the specification of table `name`, or a generic one if `TABLES` has none."""
    for spec in TABLES:
        if spec.name == name:
            return spec
    return TableSpec(
        name=name,
        rule="",
        stage="",
        keys=(),
        section=Section.OTHER,
        page_position=1,
        title=name,
        caption="",
        count_unit="",
        is_collapsed=True,
    )


def list_tables(*, rule: str | None = None, stage: str | None = None) -> list[TableSpec]:
    """Return the tables that match `rule` and `stage`, in workflow order. None matches all."""
    return [spec for spec in TABLES if rule in (None, spec.rule) and stage in (None, spec.stage)]


def list_figures(*, stage: str | None = None) -> list[FigureSpec]:
    """Return the figures of `stage`, or all figures, in page order."""
    return [spec for spec in FIGURES if stage in (None, spec.stage)]
