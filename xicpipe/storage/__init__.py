"""File formats and locations: atomic writes, Parquet, safetensors, downloads and output paths."""
