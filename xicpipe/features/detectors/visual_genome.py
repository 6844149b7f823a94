"""The bottom-up model of Anderson et al. (CVPR 2018), as changes to detectron2's R101-C4.

Parameter names follow airsplay/py-bottom-up-attention, which publishes the weights.
"""

from typing import Any

import torch
from torch import Tensor, nn

CLASS_COUNT = 1600
ATTRIBUTE_COUNT = 400
BASE_CONFIG = "COCO-Detection/faster_rcnn_R_101_C4_3x.yaml"
CONFIG_OVERRIDES = {
    "MODEL.PIXEL_MEAN": [102.9801, 115.9465, 122.7717],
    "MODEL.ANCHOR_GENERATOR.SIZES": [[64, 128, 256, 512]],
    "MODEL.RPN.CONV_DIMS": [512],
    "MODEL.RPN.POST_NMS_TOPK_TEST": 300,
    "MODEL.ROI_BOX_HEAD.POOLER_TYPE": "ROIPool",
    "MODEL.ROI_HEADS.NUM_CLASSES": CLASS_COUNT,
}


class CaffeStem(nn.Module):
    """A ResNet stem that pools as Caffe does: without padding, and rounding the size up."""

    def __init__(self, conv1: nn.Module) -> None:
        super().__init__()
        self.conv1 = conv1

    def forward(self, pixels: Tensor) -> Tensor:
        """Return the stem's feature maps for pixels [B, 3, H, W]."""
        return nn.functional.max_pool2d(self.conv1(pixels).relu_(), 3, 2, ceil_mode=True)


def adapt_model(model: Any) -> None:
    """Apply the changes that a config cannot express: the stem, dilated res5 and attribute head."""
    model.backbone.stem = CaffeStem(model.backbone.stem.conv1)
    res5 = model.roi_heads.res5
    res5[0].conv1.stride = (1, 1)
    res5[0].shortcut.stride = (1, 1)
    for block in res5:
        block.conv2.dilation = (2, 2)
        block.conv2.padding = (2, 2)
    box_predictor = model.roi_heads.box_predictor
    feature_dim = box_predictor.cls_score.in_features
    embedding_dim = feature_dim // 8
    hidden_dim = feature_dim // 4
    box_predictor.cls_embedding = nn.Embedding(CLASS_COUNT + 1, embedding_dim)
    box_predictor.fc_attr = nn.Linear(feature_dim + embedding_dim, hidden_dim)
    box_predictor.attr_score = nn.Linear(hidden_dim, ATTRIBUTE_COUNT + 1)


def predict_attributes(box_predictor: Any, features: Tensor, class_logits: Tensor) -> Tensor:
    """Return probabilities [P, ATTRIBUTE_COUNT], conditioned on each proposal's top class."""
    class_embeddings = box_predictor.cls_embedding(class_logits.argmax(1))
    hidden = box_predictor.fc_attr(torch.cat([features, class_embeddings], dim=1)).relu()
    # The last logit means "no attribute".
    return box_predictor.attr_score(hidden)[:, :ATTRIBUTE_COUNT].softmax(1)
