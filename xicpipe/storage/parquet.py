"""Read and write Parquet files that carry a format version."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from xicpipe.errors import InputError

FORMAT_KEY = b"xicpipe_format"
FORMAT_VERSION = b"1"


def write_parquet(
    frame: pd.DataFrame, path: Path, metadata: Mapping[str, str] | None = None
) -> None:
    """Write `frame` without its index, and add `metadata` to the file's schema."""
    table = pa.Table.from_pandas(frame, preserve_index=False)
    schema_metadata = {**table.schema.metadata, **(metadata or {}), FORMAT_KEY: FORMAT_VERSION}
    pq.write_table(table.replace_schema_metadata(schema_metadata), path, compression="zstd")


def write_tables(frames_by_name: Mapping[str, pd.DataFrame], table_paths: Iterable[Path]) -> None:
    """Write to each path the frame that its stem names."""
    for path in table_paths:
        write_parquet(frames_by_name[path.stem], path)


def read_parquet(paths: Path | Iterable[Path], **options: Any) -> pd.DataFrame:
    """Read one or several files as one frame. `options` go to `pyarrow.parquet.read_table`."""
    frames = [_read_file(path, options) for path in ([paths] if isinstance(paths, Path) else paths)]
    # An empty frame has untyped columns, which would change the dtypes of the concatenation.
    nonempty_frames = [frame for frame in frames if len(frame)]
    return pd.concat(nonempty_frames or frames[:1], ignore_index=True)


def _read_file(path: Path, options: Mapping[str, Any]) -> pd.DataFrame:
    try:
        table = pq.read_table(path, partitioning=None, **options)
    except pa.ArrowInvalid as error:
        raise InputError(f"{path} is corrupt ({error}). Delete it to recompute it.") from None
    if (table.schema.metadata or {}).get(FORMAT_KEY) != FORMAT_VERSION:
        raise InputError(f"{path} was not written by this or an earlier xicpipe.")
    return table.to_pandas()
