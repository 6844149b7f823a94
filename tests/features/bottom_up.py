"""A reference implementation of the Visual Genome model, after py-bottom-up-attention's source.

It does not use detectron2, so it checks the backend independently.
"""

import pickle

import numpy as np
import torch
from torch.nn import functional as F
from torchvision.ops import roi_pool

# Stage name -> (block count, stride, dilation).
STAGES = {
    "backbone.res2": (3, 1, 1),
    "backbone.res3": (4, 2, 1),
    "backbone.res4": (23, 2, 1),
    "roi_heads.res5": (3, 1, 2),
}
NORM_TENSOR_NAMES = ("weight", "bias", "running_mean", "running_var")
PREDICTOR = "roi_heads.box_predictor"
HEAD_WEIGHT_SHAPES = {
    "proposal_generator.rpn_head.conv": (512, 1024, 3, 3),
    "proposal_generator.rpn_head.objectness_logits": (12, 512, 1, 1),
    "proposal_generator.rpn_head.anchor_deltas": (48, 512, 1, 1),
    f"{PREDICTOR}.cls_score": (1601, 2048),
    f"{PREDICTOR}.bbox_pred": (6400, 2048),
    f"{PREDICTOR}.fc_attr": (512, 2304),
    f"{PREDICTOR}.attr_score": (401, 512),
}
# Suffix of a layer's name -> factor on its initial weights.
LAYER_GAINS = {"stem.conv1": 0.02, "conv3": 0.2, "deltas": 0.1, "bbox_pred": 0.3, "_score": 4}


def get_weight_shapes():
    """Return the shape of each tensor in the published weights file, by key."""
    convolution_shapes = {"backbone.stem.conv1": (64, 3, 7, 7)}
    input_channels = 64
    for stage_index, (stage, (block_count, _, _)) in enumerate(STAGES.items()):
        inner_channels = 64 << stage_index
        output_channels = 256 << stage_index
        convolution_shapes[f"{stage}.0.shortcut"] = (output_channels, input_channels, 1, 1)
        for block in range(block_count):
            convolution_shapes[f"{stage}.{block}.conv1"] = (inner_channels, input_channels, 1, 1)
            convolution_shapes[f"{stage}.{block}.conv2"] = (inner_channels, inner_channels, 3, 3)
            convolution_shapes[f"{stage}.{block}.conv3"] = (output_channels, inner_channels, 1, 1)
            input_channels = output_channels
    layer_shapes = convolution_shapes | HEAD_WEIGHT_SHAPES
    shapes = {f"{layer}.weight": shape for layer, shape in layer_shapes.items()}
    for layer, shape in convolution_shapes.items():
        shapes |= {f"{layer}.norm.{name}": shape[:1] for name in NORM_TENSOR_NAMES}
    shapes |= {f"{layer}.bias": shape[:1] for layer, shape in HEAD_WEIGHT_SHAPES.items()}
    return shapes | {f"{PREDICTOR}.cls_embedding.weight": (1601, 256)}


def create_random_weights(shapes):
    """Return seeded arrays that keep activations near 1 at any depth, with peaked class scores."""
    rng = np.random.default_rng(0)
    weights = {}
    for key, shape in shapes.items():
        values = rng.standard_normal(shape, np.float32)
        if len(shape) > 1:
            gains = (gain for suffix, gain in LAYER_GAINS.items() if f"{suffix}.weight" in key)
            weights[key] = values * np.float32(next(gains, 1) / np.prod(shape[1:]) ** 0.5)
        else:
            mean = 1 if key.endswith(("weight", "running_var")) else 0
            weights[key] = values / 20 + mean
    return weights


def save_weights(weights, path):
    """Write `weights` in detectron2's pickle format, and return `path`."""
    path.write_bytes(pickle.dumps({"model": weights, "__author__": "a test"}, protocol=3))
    return path


def write_name_lists(directory):
    """Write placeholder class and attribute lists, and return their two paths."""
    paths = []
    for prefix, name_count in [("objects", 1600), ("attributes", 400)]:
        path = directory / f"{prefix}_vocab.txt"
        path.write_text("".join(f"{prefix}{index}\n" for index in range(name_count)))
        paths.append(path)
    return paths


def compute_features(weights, rgb_pixels, boxes):
    """Return the features [P, 2048] of boxes [P, 4] in pixels [H, W, 3] that need no resizing."""

    def apply_conv_norm(layer, inputs, **options):
        scale, shift, mean, variance = (
            torch.tensor(weights[f"{layer}.norm.{name}"]) for name in NORM_TENSOR_NAMES
        )
        outputs = F.conv2d(inputs, torch.tensor(weights[f"{layer}.weight"]), **options)
        return F.batch_norm(outputs, mean, variance, scale, shift)

    bgr_pixels = torch.tensor(rgb_pixels).flip(2) - torch.tensor([102.9801, 115.9465, 122.7717])
    hidden = bgr_pixels.permute(2, 0, 1)[None]
    hidden = apply_conv_norm("backbone.stem.conv1", hidden, stride=2, padding=3).relu()
    hidden = F.max_pool2d(hidden, 3, 2, padding=0, ceil_mode=True)
    for stage, (block_count, stride, dilation) in STAGES.items():
        if stage == "roi_heads.res5":
            hidden = roi_pool(hidden, [boxes], 14, 1 / 16)
        for block in range(block_count):
            prefix = f"{stage}.{block}"
            block_stride = stride if block == 0 else 1
            branch = apply_conv_norm(f"{prefix}.conv1", hidden, stride=block_stride).relu()
            branch = apply_conv_norm(f"{prefix}.conv2", branch, padding=dilation, dilation=dilation)
            if block == 0:
                hidden = apply_conv_norm(f"{prefix}.shortcut", hidden, stride=stride)
            hidden = (hidden + apply_conv_norm(f"{prefix}.conv3", branch.relu())).relu()
    return hidden.mean((2, 3))


def compute_probabilities(weights, features):
    """Return the class probabilities [P, 1601] and the attribute probabilities [P, 400]."""

    def apply_linear(layer, inputs):
        weight = torch.tensor(weights[f"{PREDICTOR}.{layer}.weight"])
        bias = torch.tensor(weights[f"{PREDICTOR}.{layer}.bias"])
        return F.linear(inputs, weight, bias)

    class_logits = apply_linear("cls_score", features)
    embedding_table = torch.tensor(weights[f"{PREDICTOR}.cls_embedding.weight"])
    class_embeddings = embedding_table[class_logits.argmax(1)]
    hidden = apply_linear("fc_attr", torch.cat([features, class_embeddings], 1)).relu()
    return class_logits.softmax(1), apply_linear("attr_score", hidden)[:, :-1].softmax(1)
