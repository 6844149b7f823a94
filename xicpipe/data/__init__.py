"""Datasets: their captions, images, object annotations and splits."""
