"""Metrics of the faithfulness and localization of attribution methods."""
