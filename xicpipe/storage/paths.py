"""The location of every file in a study, relative to the study directory.

Each pattern is both a `str.format` template and a Snakemake output with wildcards.
"""

from string import Formatter

MANIFEST = "study.json"
FREEZE_MANIFEST = "frozen.json"
UPGRADE_STATE = "upgrade.json"
RECORD = "provenance/{job}.json"
LOG = "logs/{job}.log"
RUN_LOCK = "logs/.lock"
SUPERSEDED = "superseded/{time}"

SCENES = "scenes"
DATASET = "dataset.parquet"
SPLIT_LEAKS = "leaks.parquet"
DETECTOR = "models/detector.safetensors"
SHARD = "features/{split}-{shard}.h5"

CAPTIONER = "models/captioner.safetensors"
TRAINING_HISTORY = "models/history.parquet"
CHECKPOINT = "models/checkpoints/{job_hash}.pt"
RESTART_REQUEST = "models/checkpoints/{job}.restart"
CAPTIONS = "captions/test.parquet"
CAPTION_SCORES = "captions/scores.parquet"
SPICE_CACHE = "spice/references.mdb"

LATENTS_BY_DIMENSION = "latents/by_dimension.parquet"
LATENTS_BY_IMAGE = "latents/by_image.parquet"
SWEEP_CAPTIONS = "sweep/captions/{component}-{block}-{shard}.parquet"
SWEEP_SCORES = "sweep/scores/{block}.parquet"

RELEVANCE = "attributions/{method}/{shard}.parquet"
DETAILS = "details/{method}/{shard}.parquet"
TIMINGS = "timings/{method}/{shard}.parquet"
REINITIALIZED_RELEVANCE = "controls/reinitialised/{method}/{shard}.parquet"
RESEEDED_RELEVANCE = "controls/reseeded/{method}/{shard}.parquet"
LRP_DIMENSIONS = "details/lrp_dimensions.parquet"

OBJECT_WORDS = "evaluation/object_words.parquet"
IMAGE_COVERAGE = "evaluation/images.parquet"
ABLATIONS = "evaluation/ablations/{method}/{shard}.parquet"
RANKING_SCORES = "evaluation/rankings.parquet"

GRID_SHARD = "grids/{split}-{shard}.h5"
COMPOSED_DENSE_CAPTIONS = "dense/{split}-{shard}.parquet"
IMPORTED_DENSE_CAPTIONS = "dense/densecap.parquet"
STYLISH_CAPTIONER = "models/{name}.safetensors"
STYLISH_HISTORY = "models/{name}-history.parquet"
STYLISH_CAPTIONS = "styles/captions/{name}.parquet"
STYLE_SCORES = "styles/scores.parquet"
ERROR_CASES = "styles/cases/{name}.parquet"
DIAGNOSED_CASES = "styles/diagnosed/{name}.parquet"

TABLE = "tables/{name}.{suffix}"
FIGURE = "figures/{name}.{suffix}"
INDEX_PAGE = "report/index.html"
PROVENANCE_PAGE = "report/provenance.html"
EXPLORER_PAGE = "report/explorer.html"
ERROR_TREE_PAGE = "report/error-trees-{name}.html"


def get_table_path(name: str, suffix: str = "parquet") -> str:
    """Return the path of the table `name`, as `parquet`, `csv` or `tex`."""
    return TABLE.format(name=name, suffix=suffix)


def get_figure_path(name: str, suffix: str = "png") -> str:
    """Return the path of the figure `name`, as `png` or `pdf`."""
    return FIGURE.format(name=name, suffix=suffix)


def to_glob(pattern: str, **wildcards: str) -> str:
    """Fill in `wildcards`, and replace the pattern's other fields by `*`."""
    fields = {field: "*" for _, field, _, _ in Formatter().parse(pattern) if field}
    return pattern.format_map(fields | wildcards)
