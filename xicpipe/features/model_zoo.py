"""The URLs and digests of the pretrained Faster R-CNNs and of Visual Genome's name lists."""

from pathlib import PurePosixPath

VISUAL_GENOME = "visual_genome"
_VOCABULARY_URL = (
    "https://raw.githubusercontent.com/peteanderson80/bottom-up-attention/master/data/genome"
    "/1600-400-20"
)
CLASSES_URL = f"{_VOCABULARY_URL}/objects_vocab.txt"
ATTRIBUTES_URL = f"{_VOCABULARY_URL}/attributes_vocab.txt"

_DETECTRON2_BASE_URL = "https://dl.fbaipublicfiles.com/detectron2"
# Config name -> (training run id, prefix of the weights file's MD5).
_DETECTRON2_MODELS = {
    "COCO-Detection/faster_rcnn_R_50_C4_1x": (137257644, "721ade"),
    "COCO-Detection/faster_rcnn_R_50_C4_3x": (137849393, "f97cb7"),
    "COCO-Detection/faster_rcnn_R_50_DC5_1x": (137847829, "51d356"),
    "COCO-Detection/faster_rcnn_R_50_DC5_3x": (137849425, "68d202"),
    "COCO-Detection/faster_rcnn_R_50_FPN_1x": (137257794, "b275ba"),
    "COCO-Detection/faster_rcnn_R_50_FPN_3x": (137849458, "280758"),
    "COCO-Detection/faster_rcnn_R_101_C4_3x": (138204752, "298dad"),
    "COCO-Detection/faster_rcnn_R_101_DC5_3x": (138204841, "3e0943"),
    "COCO-Detection/faster_rcnn_R_101_FPN_3x": (137851257, "f6e8b1"),
    "COCO-Detection/faster_rcnn_X_101_32x8d_FPN_3x": (139173657, "68b088"),
    "PascalVOC-Detection/faster_rcnn_R_50_C4": (142202221, "b1acc2"),
    "Detectron1-Comparisons/faster_rcnn_R_50_FPN_noaug_1x": (137781054, "7ab50c"),
}
# Model name -> (suffix in the file name, prefix of the weights file's SHA-256).
_TORCHVISION_MODELS = {
    "fasterrcnn_resnet50_fpn": ("_coco", "258fb6c6"),
    "fasterrcnn_resnet50_fpn_v2": ("_coco", "dd69338a"),
    "fasterrcnn_mobilenet_v3_large_fpn": ("", "fb6a3cc7"),
}

# The keys of these three tables are the values of `features.detector.model`.
DETECTRON2_URLS = {
    VISUAL_GENOME: "http://nlp.cs.unc.edu/models/faster_rcnn_from_caffe_attr.pkl",
    **{
        f"{name}.yaml": f"{_DETECTRON2_BASE_URL}/{name}/{run_id}/model_final_{md5_prefix}.pkl"
        for name, (run_id, md5_prefix) in _DETECTRON2_MODELS.items()
    },
}
TORCHVISION_URLS = {
    name: f"https://download.pytorch.org/models/{name}{suffix}-{sha256_prefix}.pth"
    for name, (suffix, sha256_prefix) in _TORCHVISION_MODELS.items()
}
WEIGHTS_URLS = DETECTRON2_URLS | TORCHVISION_URLS

# URL -> (hash algorithm, digest prefix). No digest is published for Visual Genome's files.
DIGESTS = {
    **{
        WEIGHTS_URLS[f"{name}.yaml"]: ("md5", md5_prefix)
        for name, (_, md5_prefix) in _DETECTRON2_MODELS.items()
    },
    **{
        WEIGHTS_URLS[name]: ("sha256", sha256_prefix)
        for name, (_, sha256_prefix) in _TORCHVISION_MODELS.items()
    },
}


def get_file_name(url: str) -> str:
    """Return the last path segment of `url`, which names the downloaded file."""
    return PurePosixPath(url).name


def get_url(file_name: str) -> str:
    """Return the URL of the weights file or name list called `file_name`."""
    urls = [*WEIGHTS_URLS.values(), CLASSES_URL, ATTRIBUTES_URL]
    return next(url for url in urls if get_file_name(url) == file_name)
