"""Find duplicate images by their stored features, where the image files are unavailable."""

from collections.abc import Iterator, Sequence

import numpy as np

from xicpipe.features.store import FeatureStore

# Extraction in another batch or on another processor changes features by rounding.
RELATIVE_TOLERANCE = 1e-4


def iter_equal_features(
    store: FeatureStore,
    image_ids: Sequence[str],
    other_store: FeatureStore,
    other_ids: Sequence[str],
) -> Iterator[tuple[str, str]]:
    """Yield each pair from `image_ids` and `other_ids` whose features are equal up to rounding."""
    if not image_ids or not other_ids:
        return
    norms = np.array([np.linalg.norm(_read_features(store, image_id)) for image_id in image_ids])
    for other_id in other_ids:
        other_features = _read_features(other_store, other_id)
        other_norm = np.linalg.norm(other_features)
        max_distance = RELATIVE_TOLERANCE * other_norm
        # |‖a‖ − ‖b‖| ≤ ‖a − b‖, so this prefilter loses no pair.
        for index in np.flatnonzero(abs(norms - other_norm) <= max_distance).tolist():
            features = _read_features(store, image_ids[index])
            if np.linalg.norm(features - other_features) <= max_distance:
                yield image_ids[index], other_id


def _read_features(store: FeatureStore, image_id: str) -> np.ndarray:
    return store.read_field("features", [image_id])[0].astype(np.float64)
