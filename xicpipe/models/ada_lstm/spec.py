"""The registry entry of Ada-LSTM."""

from xicpipe.models.registry import ModelSpec

ADA_LSTM_SPEC = ModelSpec(
    name="ada_lstm",
    family="ada_lstm",
    module_name="xicpipe.models.ada_lstm.model",
    latent_names=("VF", "CT", "WE", "HT"),
    method_modules={"lrp": "xicpipe.models.ada_lstm.lrp"},
)
MODEL_SPECS = (ADA_LSTM_SPEC,)
