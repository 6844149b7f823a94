"""The random baseline, which is evaluated in the same way as every other method."""

from xicpipe.attribution.batch import Batch, Explanation
from xicpipe.rng import derive_stream_keys, draw_uniform


def explain(batch: Batch, seed: int) -> Explanation:
    """Draw uniform relevance for each word and region, as a function of `seed` and the image id."""
    key_names = ((seed, "random", image_id) for image_id in batch.image_ids)
    keys = derive_stream_keys(key_names, batch.model.device)
    _, word_count, region_count = batch.relevance_shape
    return Explanation(draw_uniform(keys, 0, word_count, region_count))
