"""Captioners, their decoding and their training."""
