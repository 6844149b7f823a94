"""The registry entries of the stylish captioners."""

from xicpipe.models.registry import NO_LRP_REASON, ModelSpec

UNSUPPORTED_METHODS = {
    "lrp": NO_LRP_REASON,
    "attention": "A stylish captioner has no single set of attention weights over the image.",
}


def _create_spec(name: str, family: str, module_name: str) -> ModelSpec:
    return ModelSpec(
        name, family, module_name, latent_names=("grid",), unsupported_methods=UNSUPPORTED_METHODS
    )


MODEL_SPECS = (
    *(
        _create_spec(name, "three_m", "xicpipe.models.stylish.three_m")
        for name in ("3m", "3m_no_style", "3m_no_dense", "3m_no_image")
    ),
    _create_spec("2mt", "two_mt", "xicpipe.models.stylish.two_mt_factory"),
)
