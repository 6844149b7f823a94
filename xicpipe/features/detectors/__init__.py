"""Detectors. Each value of `features.detector.name` that runs a model has a module here."""
