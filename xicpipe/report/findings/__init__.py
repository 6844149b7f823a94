"""Derive the findings of the report, as sentences, from the result tables."""
