"""Fixtures for the tests of every stage: a tiny captioner, feature shards and a browser.

Each fixture imports what it uses, so that a test loads only the packages that it needs.
"""

import copy

import pytest
import torch

from tests.programs import require_program

CLASS_NAMES = ["dog", "cat", "ball", "tree", "hot dog"]
VOCABULARY_WORDS = ["a", "and", "ball", "cat", "dog", "hot", "near", "runs", "the", "tree"]
FEATURE_DIM = 12
HIDDEN_DIM = 16

torch.set_num_threads(1)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Assign xdist groups, so that each expensive fixture is built on one worker only."""
    for item in items:
        if "finished_project" in item.fixturenames:
            group = "finished_project"
        else:
            group = f"{item.path.parent.name}.{item.path.stem}"
        item.add_marker(pytest.mark.xdist_group(group))


class StubDetector:
    """Returns the provided (features, labels) pairs in order, regardless of the images."""

    class_names = CLASS_NAMES
    attribute_names = ()
    feature_dim = FEATURE_DIM

    def __init__(self, detections):
        self.max_regions = max((len(features) for features, _ in detections), default=1)
        self._detections = iter(detections)

    def detect_regions(self, images):
        """Return the next pair for each image, with empty boxes."""
        from xicpipe.features.extraction import ImageRegions

        detections = [next(self._detections) for _ in images]
        return [
            ImageRegions(features, torch.zeros(len(features), 4), labels, scores=features[:, 0])
            for features, labels in detections
        ]


@pytest.fixture(scope="session")
def trained_model():
    """Return an Ada-LSTM that is trained just enough for its captions to vary with the image."""
    from xicpipe.features.moments import FeatureMoments
    from xicpipe.models.ada_lstm.model import AdaLSTM
    from xicpipe.models.captioner import pad_sequences
    from xicpipe.models.settings import AdaLSTMConfig
    from xicpipe.models.vocabulary import Vocabulary

    config = AdaLSTMConfig(hidden=HIDDEN_DIM, embedding=8, attention=6, dropout=0)
    torch.manual_seed(3)
    model = AdaLSTM(config, Vocabulary(VOCABULARY_WORDS), FEATURE_DIM)
    model.standardise.fit(FeatureMoments(None, torch.linspace(-0.5, 0.5, FEATURE_DIM), 0.8))
    inputs = {
        "features": torch.randn(32, 5, FEATURE_DIM),
        "mask": torch.ones(32, 5, dtype=torch.bool),
    }
    captions = [
        [*torch.randint(3, 13, (1 + index % 7,)).tolist(), model.tokeniser.end]
        for index in range(32)
    ]
    token_ids, target_mask = pad_sequences(captions, model.device)
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(60):
        optimizer.zero_grad()
        memory = model.encode(model.embed(inputs))
        model.loss(memory, torch.arange(32), token_ids, target_mask).backward()
        optimizer.step()
    return model.eval().requires_grad_(False)


@pytest.fixture
def model(trained_model):
    """Return a copy of the trained model that the test may modify."""
    return copy.deepcopy(trained_model)


@pytest.fixture
def write_shard(tmp_path):
    """Return a function that writes {image id: (features, labels)} through `extract_features`."""
    from PIL import Image

    from xicpipe.features.extraction import extract_features

    def write_shard_file(images, name="shard", made_with="test"):
        image_path = tmp_path / "image.png"
        Image.new("RGB", (8, 8)).save(image_path)
        shard_path = tmp_path / f"{name}.h5"
        detector = StubDetector(list(images.values()))
        extract_features(detector, dict.fromkeys(images, image_path), made_with, shard_path)
        return shard_path

    return write_shard_file


@pytest.fixture
def images():
    """Return {image id: (features, labels)} for eight images with 2 to 8 regions."""
    generator = torch.Generator().manual_seed(0)
    return {
        f"image{index}": (
            torch.randn(region_count, FEATURE_DIM, generator=generator),
            torch.randint(-1, 4, (region_count,), generator=generator),
        )
        for index, region_count in enumerate([8, 5, 8, 3, 7, 8, 6, 2])
    }


@pytest.fixture
def store(write_shard, images):
    """Return a feature store that contains `images`."""
    from xicpipe.features.store import FeatureStore

    return FeatureStore([write_shard(images)])


@pytest.fixture
def bounds():
    """Return latent statistics whose range and standard deviation differ by dimension."""
    from xicpipe.influence.latent_statistics import LatentStatistics

    low = torch.zeros(HIDDEN_DIM)
    high = torch.linspace(2, 5, HIDDEN_DIM)
    return LatentStatistics(low, high, min=low, max=high, std=torch.linspace(0.5, 1, HIDDEN_DIM))


@pytest.fixture
def attribution_context(model, store, bounds):
    """Return a context whose batch size splits the eight images into two batches."""
    from xicpipe.attribution.batch import AttributionContext
    from xicpipe.models.settings import DecodingConfig
    from xicpipe.runtime import Runtime

    decoding = DecodingConfig(max_words=8)
    return AttributionContext(model, store, bounds, decoding, Runtime(batch_size=50))


@pytest.fixture
def token_ids_by_image(model, images):
    """Return a fixed caption of one, two or six words for each image."""
    captions = ["a dog runs near the cat", "the ball", "a hot dog and a tree", "dog"] * 2
    return dict(zip(images, map(model.tokeniser.encode, captions), strict=True))


@pytest.fixture
def batch(attribution_context, token_ids_by_image):
    """Return one attribution batch of all eight images."""
    from xicpipe.attribution.batch import Batch

    return Batch(attribution_context, list(token_ids_by_image), list(token_ids_by_image.values()))


@pytest.fixture(scope="session")
def pretrained_directories(tmp_path_factory):
    """Return the directories of a tiny DETR and a tiny timm model, with random weights."""
    import timm
    from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

    root = tmp_path_factory.mktemp("weights")
    torch.manual_seed(0)
    backbone = ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], out_indices=[1])
    config = DetrConfig(
        backbone_config=backbone,
        id2label={0: "dog", 1: "cat"},
        encoder_layers=1,
        decoder_layers=1,
        d_model=32,
        num_queries=9,
    )
    DetrForObjectDetection(config).save_pretrained(root / "detr")
    encoder = timm.create_model("test_resnet")
    timm.models.save_for_hf(encoder, root / "timm", safe_serialization=True)
    return root / "detr", root / "timm"


@pytest.fixture(scope="module")
def browser():
    """Yield a headless Chromium.

    The scope is the module because Playwright's event loop must stop before another test starts
    one, as the Java installer does.
    """
    from playwright.sync_api import sync_playwright

    executable_path = require_program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable_path)
