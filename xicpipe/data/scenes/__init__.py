"""Synthetic images of colored pictograms, with a ground-truth object for each noun."""
