"""Time the captioners and methods at the papers' sizes, with random weights, in float32.

A cost is seconds × the GFLOP/s of a 1024×2048×4096 `torch.matmul` in the same run, which makes it
comparable between machines.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from captum._utils.models.linear_model import SkLearnRidge
from captum.attr import IntegratedGradients, Lime
from PIL import Image
from torch import Tensor

from benchmarks.timing import measure_seconds
from xicpipe.attribution.batch import AttributionContext, Batch, ExplainFunction
from xicpipe.attribution.runner import load_method
from xicpipe.features.extraction import ImageRegions, extract_features
from xicpipe.features.store import FeatureStore
from xicpipe.influence.latent_statistics import LatentStatistics
from xicpipe.influence.sweep import NoiseCondition, PerturbationSweep
from xicpipe.models.ada_lstm.model import AdaLSTM
from xicpipe.models.captioning import caption_images, generate_captions
from xicpipe.models.inputs import RegionInputLoader
from xicpipe.models.settings import AdaLSTMConfig, DecodingConfig, TrainingConfig
from xicpipe.models.stylish import three_m
from xicpipe.models.stylish.base import StyleCorpus
from xicpipe.models.stylish.examples import Request
from xicpipe.models.stylish.inputs import StyleInputLoader
from xicpipe.models.stylish.settings import StylishDecodingConfig
from xicpipe.models.training import Trainer
from xicpipe.models.vocabulary import SPECIAL_TOKENS, Vocabulary
from xicpipe.runtime import Runtime

VOCABULARY_WORDS = [f"w{index}" for index in range(11_027 - len(SPECIAL_TOKENS))]
IMAGE_COUNT = 128
FEATURE_DIM = 2048
REGION_COUNT = 36
GRID_VECTOR_COUNT = 50  # the pooled image and its 7 × 7 cells
CAPTION_LENGTH = 10
LIME_INSTANCE_COUNT = 667  # of `lime_1_2`, for 36 regions
END_TOKEN_BIAS = -30  # With this logit bias, every caption runs to the maximum length.
MODEL_CONFIG = AdaLSTMConfig()
DECODING = DecodingConfig(max_words=11)  # 12 steps, with the end token
RUNTIME = Runtime(batch_size=256)


@dataclass
class RandomDetector:
    """Returns `max_regions` random regions of six classes for every image."""

    max_regions: int
    feature_dim: int = FEATURE_DIM
    class_names: Sequence[str] = tuple("abcdef")
    attribute_names: Sequence[str] = ()

    def detect_regions(self, images: Sequence[Image.Image]) -> list[ImageRegions]:
        """Draw non-negative features, with empty boxes."""
        return [
            ImageRegions(
                features=torch.randn(self.max_regions, self.feature_dim).relu(),
                boxes=torch.zeros(self.max_regions, 4),
                labels=torch.arange(self.max_regions) % len(self.class_names),
                scores=torch.zeros(self.max_regions),
            )
            for _ in images
        ]


def create_random_store(directory: Path, region_count: int) -> FeatureStore:
    """Write and open a shard of `IMAGE_COUNT` images with random features."""
    image_path = directory / "image.png"
    Image.new("RGB", (8, 8)).save(image_path)
    image_paths = {str(index): image_path for index in range(IMAGE_COUNT)}
    shard_path = directory / f"{region_count}.h5"
    extract_features(RandomDetector(region_count), image_paths, "random", shard_path)
    return FeatureStore([shard_path])


def sample_caption(word_count: int) -> str:
    """Draw `word_count` words uniformly from the vocabulary."""
    indices = torch.randint(len(VOCABULARY_WORDS), (word_count,))
    return " ".join(VOCABULARY_WORDS[index] for index in indices)


def create_ada_lstm() -> AdaLSTM:
    """Create an untrained Ada-LSTM of the default size."""
    torch.manual_seed(0)
    return AdaLSTM(MODEL_CONFIG, Vocabulary(VOCABULARY_WORDS), FEATURE_DIM)


def create_latent_statistics(latent_dim: int) -> LatentStatistics:
    """Create statistics with the range [-1, 3] and unit standard deviation in each dimension."""
    ones = torch.ones(latent_dim)
    return LatentStatistics(low=-ones, high=3 * ones, min=-ones, max=3 * ones, std=ones)


def create_context(store: FeatureStore) -> AttributionContext:
    """Create an attribution context for an untrained Ada-LSTM that never ends a caption early."""
    model = create_ada_lstm().eval().requires_grad_(False)
    model.output.bias[model.tokeniser.end] = END_TOKEN_BIAS
    bounds = create_latent_statistics(MODEL_CONFIG.hidden)
    return AttributionContext(model, store, bounds, DECODING, RUNTIME)


def create_batch(context: AttributionContext, image_count: int) -> Batch:
    """Create a batch of the first `image_count` images, with random captions."""
    tokenizer = context.model.tokeniser
    captions = [tokenizer.encode(sample_caption(CAPTION_LENGTH)) for _ in range(image_count)]
    return Batch(context, context.store.image_ids[:image_count], captions)


def measure_matmul_gflops() -> float:
    """Measure the machine's float32 matrix multiplication throughput."""
    left = torch.randn(1024, 2048)
    right = torch.randn(2048, 4096)
    gigaflop_count = 2 * 1024 * 2048 * 4096 / 1e9
    return gigaflop_count / measure_seconds(lambda: left @ right, repeat_count=10)


def measure_decoding(context: AttributionContext) -> float:
    """Measure Ada-LSTM's beam search, in seconds per caption."""
    store = context.store
    run_decoding = partial(caption_images, context.model, store, store.image_ids, DECODING, RUNTIME)
    return measure_seconds(run_decoding) / IMAGE_COUNT


def measure_sweep(context: AttributionContext) -> float:
    """Measure beam search with noise on each latent in turn, in seconds per caption."""
    image_ids = context.store.image_ids[:4]
    conditions = [NoiseCondition("absolute", 0.375, seed) for seed in range(32)]
    sweeps = []
    for component in context.model.latents:
        latent_dim = MODEL_CONFIG.embedding if component == "WE" else MODEL_CONFIG.hidden
        statistics = create_latent_statistics(latent_dim)
        sweeps.append(PerturbationSweep(context.model, component, statistics, DECODING, RUNTIME))

    def run_sweeps() -> None:
        for sweep in sweeps:
            sweep.decode_conditions(context.input_loader, image_ids, conditions)

    caption_count = len(sweeps) * len(image_ids) * len(conditions)
    return measure_seconds(run_sweeps, repeat_count=1) / caption_count


def measure_lrp(context: AttributionContext) -> float:
    """Measure LRP, input loading included, in seconds per image."""
    explain = load_method("lrp", {"lrp": {}})
    image_count = 32
    return measure_seconds(lambda: explain(create_batch(context, image_count))) / image_count


def measure_lime(context: AttributionContext, target: str) -> float:
    """Measure `lime_1_2` with the scoring `target`, in seconds per instance."""
    explain = load_method("lime_1_2", {"masks": {"target": target}, "lime": {}, "seed": 0})
    seconds = measure_seconds(lambda: explain(create_batch(context, 1)), repeat_count=1)
    return seconds / LIME_INSTANCE_COUNT


def measure_style_decoding(grid_store: FeatureStore) -> float:
    """Measure 3M's beam search, in seconds per caption."""
    torch.manual_seed(0)
    corpus = StyleCorpus(VOCABULARY_WORDS, (), ["a", "b"], "ptb")
    image_shape = (GRID_VECTOR_COUNT, FEATURE_DIM)
    model, _ = three_m.create_model("3m", {"min_count": 1}, corpus, image_shape)
    model.eval().requires_grad_(False)
    model.output.bias[model.tokeniser.end] = END_TOKEN_BIAS
    dense_captions = {
        image_id: [sample_caption(6) for _ in range(5)] for image_id in grid_store.image_ids
    }
    input_loader = StyleInputLoader(model, grid_store, dense_captions)
    requests = [Request(image_id, image_id, "a") for image_id in grid_store.image_ids[:32]]
    decoding = StylishDecodingConfig(max_words=15)
    run_decoding = partial(generate_captions, model, input_loader, requests, decoding, RUNTIME)
    return measure_seconds(run_decoding, repeat_count=1) / len(requests)


def measure_training_gflops(store: FeatureStore, directory: Path) -> float:
    """Measure the useful GFLOP/s of one training step. A backward pass counts as two forward."""
    model = create_ada_lstm()
    caption_lengths = range(8, 13)
    captions = {
        image_id: [sample_caption(length) for length in caption_lengths]
        for image_id in store.image_ids[:16]
    }
    input_loader = RegionInputLoader(store, model.device)
    checkpoint_path = directory / "checkpoint.pt"
    trainer = Trainer(model, input_loader, captions, TrainingConfig(), checkpoint_path, RUNTIME)

    token_layers = [
        model.from_state,
        model.from_word,
        model.sentinel_key,
        model.query,
        model.second,
        model.output,
    ]
    tokens_per_image = sum(length + 1 for length in caption_lengths)  # with the end tokens
    token_multiplies = 3 * sum(layer.weight.numel() for layer in token_layers)
    # The projection's input, the features, needs no gradient.
    region_multiplies = 2 * model.project.weight.numel() + 3 * model.region_key.weight.numel()
    image_multiplies = tokens_per_image * token_multiplies + REGION_COUNT * region_multiplies
    gigaflop_count = len(captions) * 2 * image_multiplies / 1e9
    return gigaflop_count / measure_seconds(partial(trainer.train_batch, list(captions)), 3)


def measure_captum_speedups(context: AttributionContext) -> dict[str, float]:
    """Compare with Captum, which explains one word at a time on a full teacher-forced pass."""
    batch = create_batch(context, 1)

    def forward(regions: Tensor) -> Tensor:
        image_indices = torch.zeros(len(regions), dtype=torch.long)
        memory = batch.memory(image_indices, regions)
        rows = torch.arange(len(regions))
        return batch.model.forced(
            memory, rows, batch.tokens[image_indices], batch.real[image_indices]
        )

    def measure_speedup(run_captum: Callable[..., Tensor], explain: ExplainFunction) -> float:
        run_captum(target=0)  # warm-up
        captum_seconds = measure_seconds(
            lambda: [run_captum(target=position) for position in range(CAPTION_LENGTH)],
            repeat_count=1,
        )
        return captum_seconds / measure_seconds(partial(explain, batch))

    captum_lime = partial(
        Lime(forward, interpretable_model=SkLearnRidge(alpha=1)).attribute,
        batch.regions,
        feature_mask=torch.arange(REGION_COUNT)[None, :, None],
        n_samples=50,
        perturbations_per_eval=50,
    )
    captum_gradients = partial(IntegratedGradients(forward).attribute, batch.regions, n_steps=32)
    lime = load_method("lime_5", {"masks": {}, "lime": {}, "seed": 0})
    gradients = load_method("integrated_gradients", {"gradients": {}})
    return {
        "captum_lime_speedup": measure_speedup(captum_lime, lime),
        "captum_ig_speedup": measure_speedup(captum_gradients, gradients),
    }


def benchmark_models(scratch_directory: Path) -> dict[str, float]:
    """Run all model benchmarks, and return their results by name."""
    torch.manual_seed(0)
    matmul_gflops = measure_matmul_gflops()
    context = create_context(create_random_store(scratch_directory, REGION_COUNT))
    grid_store = create_random_store(scratch_directory, GRID_VECTOR_COUNT)
    seconds_by_name = {
        "decode": measure_decoding(context),
        "sweep": measure_sweep(context),
        "lrp": measure_lrp(context),
        "lime_decoded": measure_lime(context, "decoded"),
        "lime_forced": measure_lime(context, "forced"),
        "style_decode": measure_style_decoding(grid_store),
    }
    training_gflops = measure_training_gflops(context.store, scratch_directory)
    return {
        "matmul_gflops": matmul_gflops,
        **{f"{name}_cost": matmul_gflops * seconds for name, seconds in seconds_by_name.items()},
        "train_efficiency": training_gflops / matmul_gflops,
        **measure_captum_speedups(context),
    }
