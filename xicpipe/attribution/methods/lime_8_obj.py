"""Object-level LIME (the first paper's BU-LIME) on sets of up to eight objects."""

from xicpipe.attribution.batch import Batch, Explanation
from xicpipe.attribution.lime import explain_objects
from xicpipe.attribution.settings import LimeConfig, MaskConfig

MAX_OBJECTS = 8


def explain(batch: Batch, masks: MaskConfig, lime: LimeConfig, seed: int) -> Explanation:
    """Regress each word's score drop on masks that cover all regions of the selected classes."""
    return explain_objects(batch, MAX_OBJECTS, masks, lime, seed)
