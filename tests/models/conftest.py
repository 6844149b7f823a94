"""Fixtures for the tests of the captioners."""

import pytest

from xicpipe.models.inputs import RegionInputLoader


@pytest.fixture
def inputs(store):
    """Return the model inputs of every image in `store`."""
    return RegionInputLoader(store, "cpu").load_inputs(store.image_ids)
