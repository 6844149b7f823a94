"""Importers of precomputed region features, with one module per file format."""
