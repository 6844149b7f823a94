"""Load a detector or a grid encoder by the name of its backend module.

Backends are imported on demand. A job therefore needs only its own backend's libraries, and its
fingerprint covers only the backend that the planner lists for it (`config.backend`).

A detector backend defines `load_detector(config, files, runtime)`. A grid backend defines
`load_encoder(config, files, runtime)`, which returns a `FeatureMapEncoder`.
"""

from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from xicpipe.errors import InputError
from xicpipe.features.detectors.cell_grid import CellGridDetector
from xicpipe.features.extraction import Detector, DetectorFiles
from xicpipe.features.settings import DetectorConfig, GridConfig
from xicpipe.runtime import Runtime


def load_detector(
    backend: str, config: DetectorConfig | GridConfig, files: DetectorFiles, runtime: Runtime
) -> Detector:
    """Import the module `backend` and return its detector on `runtime.device`.

    For a `GridConfig`, the regions are the full image and the cells of the encoder's feature map.
    """
    if backend != config.backend:  # A record must not be able to import an arbitrary module.
        raise InputError(
            f"`backend` is {backend}, but its settings require {config.backend}. Audit the study."
        )
    backend_module = import_module(backend)
    if isinstance(config, GridConfig):
        encoder = backend_module.load_encoder(config, files, runtime)
        return CellGridDetector(encoder, config, runtime)
    return backend_module.load_detector(config, files, runtime)


def load_recorded_detector(
    settings: Mapping[str, Any], input_paths: Sequence[Path], runtime: Runtime
) -> Detector:
    """Return the detector of an `extract` or `extract_grid` record.

    `settings` are the record's settings, and `input_paths` are its inputs in the recorded order.
    """
    if "grid" in settings:
        grid_config = GridConfig.model_validate(settings["grid"])
        [weights_path] = input_paths
        return load_detector(settings["backend"], grid_config, DetectorFiles(weights_path), runtime)
    config: DetectorConfig = TypeAdapter(DetectorConfig).validate_python(settings["detector"])
    files = DetectorFiles(**dict(zip(config.input_names, input_paths, strict=True)))
    return load_detector(config.backend, config, files, runtime)
