"""Derive the key of a named random stream.

This is separate from `rng` so that modules which must not import torch can seed a NumPy generator.
"""

import hashlib
import json


def derive_stream_key(*names: str | int) -> int:
    """Return the 63-bit key of the random stream that `names` identify.

    Typical names are a seed, a purpose and an image ID. Stored results depend on their exact
    values and order.
    """
    digest = hashlib.sha256(json.dumps(names).encode()).digest()
    return int.from_bytes(digest[:8]) >> 1
