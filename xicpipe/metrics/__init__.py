"""Caption metrics and bootstrap confidence intervals."""
