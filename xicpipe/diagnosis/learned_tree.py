"""A small scikit-learn decision tree that predicts the error source from the overlap counts."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.tree import DecisionTreeClassifier

from xicpipe.diagnosis.schema import OVERLAP_COUNT_COLUMNS

MAX_LEAF_COUNTS = (2, 3, 4, 6, 8, 12, 16)  # Ascending, because a tie selects the earliest.
FOLD_COUNT = 5
INDENT = "    "


class LearnedTree:
    """A decision tree fitted on `cases`, with its size selected by cross-validation.

    `sources` lists every error source, in the order that breaks ties within a leaf.
    """

    def __init__(self, cases: pd.DataFrame, sources: Sequence[str], seed: int) -> None:
        self._sources = list(sources)
        features = cases[OVERLAP_COUNT_COLUMNS].to_numpy()
        labels = cases.source.map(self._sources.index).to_numpy("int64")
        self._classifier = _fit_classifier(features, labels, cases.image_id, seed)

    def predict_sources(self, cases: pd.DataFrame) -> list[Sequence[str]]:
        """Return the two most frequent sources in the leaf that each case reaches."""
        leaf_ids = self._classifier.apply(cases[OVERLAP_COUNT_COLUMNS].to_numpy())
        return [self._get_top_sources(leaf_id) for leaf_id in leaf_ids]

    def format_rules(self) -> str:
        """Return the tree as nested if/else statements."""
        return "\n".join(self._format_subtree(node_id=0, indent=""))

    def _count_cases(self, node_id: int) -> np.ndarray:
        """Return how many training cases of each source reach the node."""
        tree = self._classifier.tree_
        counts = np.zeros(len(self._sources), np.int64)
        class_fractions = tree.value[node_id, 0]
        counts[self._classifier.classes_] = np.rint(class_fractions * tree.n_node_samples[node_id])
        return counts

    def _get_top_sources(self, node_id: int) -> list[str]:
        source_indices = np.argsort(-self._count_cases(node_id), kind="stable")
        return [self._sources[index] for index in source_indices[:2]]

    def _format_subtree(self, node_id: int, indent: str) -> Iterator[str]:
        tree = self._classifier.tree_
        is_leaf = tree.children_left[node_id] < 0
        if is_leaf:
            case_counts = ", ".join(
                f"{count} {source}"
                for source, count in zip(self._sources, self._count_cases(node_id), strict=True)
                if count
            )
            yield f"{indent}{', then '.join(self._get_top_sources(node_id))}  ({case_counts})"
            return
        column = OVERLAP_COUNT_COLUMNS[tree.feature[node_id]]
        yield f"{indent}if {column} <= {int(tree.threshold[node_id])}:"
        yield from self._format_subtree(tree.children_left[node_id], indent + INDENT)
        yield f"{indent}else:"
        yield from self._format_subtree(tree.children_right[node_id], indent + INDENT)


def _fit_classifier(
    features: np.ndarray, labels: np.ndarray, image_ids: pd.Series, seed: int
) -> DecisionTreeClassifier:
    """Fit a tree of the size with the best cross-validated accuracy.

    Folds are grouped by image, because an image's cases have references and dense captions in
    common.
    """
    random_state = seed % 2**32
    classifier = DecisionTreeClassifier(
        max_leaf_nodes=MAX_LEAF_COUNTS[0], random_state=random_state
    )
    image_count = image_ids.nunique()
    if image_count < 2:
        return classifier.fit(features, labels)
    folds = GroupKFold(min(FOLD_COUNT, image_count), shuffle=True, random_state=random_state)
    search = GridSearchCV(
        classifier, {"max_leaf_nodes": MAX_LEAF_COUNTS}, cv=folds, error_score="raise"
    )
    image_indices, _ = pd.factorize(image_ids, sort=True)
    return search.fit(features, labels, groups=image_indices).best_estimator_
