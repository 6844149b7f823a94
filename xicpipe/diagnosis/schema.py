"""The column names and values of the stored cases. They are part of the file format."""

SPLITS = ("val", "test")
INPUTS = ("style", "dense", "image")  # The fields of a `Request`.
ERROR_SOURCES = (*INPUTS, "other")
# The values of `truth`: counterfactual ground truth, and injected faults.
ERROR_SOURCES_BY_TRUTH = {"causal": ERROR_SOURCES, "planted": INPUTS}
PREDICTORS = ("tree", "constant", "random", "learned")

# A view selects the generated captions: that of the current style, or those of all other styles.
VIEWS = ("current", "others")
# G, C and T are the content words of the generated captions, the dense captions and the
# references, and S = G ∩ C.
OVERLAP_FORMULAS = {
    "shared": "S",
    "shared_right": "S ∩ T",
    "shared_wrong": "S \\ T",
    "right": "G ∩ T",
}
OVERLAP_COUNT_COLUMNS = [f"{view}_{overlap}" for view in VIEWS for overlap in OVERLAP_FORMULAS]

CASE_DTYPES = {
    "truth": "str",
    "split": "str",
    "image_id": "str",
    "style": "str",
    "source": "str",
    # The captioner's inputs. With an injected fault, one of them is from another example.
    "given_image": "str",
    "given_dense": "str",
    "given_style": "str",
    "caption": "str",
    "bleu": "float64",
    "threshold": "float64",
    "dense_captions": "object",
    "references": "object",
    "other_styles": "object",
    "other_captions": "object",
    # The result of replacing each input, for causal cases only.
    **{f"{source}_replaced_caption": "str" for source in INPUTS},
    **{f"{source}_replaced_bleu": "float64" for source in INPUTS},
    "tied": "bool",
    "tokeniser": "str",
}


def get_prediction_columns(predictor: str) -> tuple[str, str]:
    """Return the columns of the first and the second prediction of `predictor`."""
    return f"{predictor}_first", f"{predictor}_second"
