"""One module per method, named as in `attribution.methods`. Editing one re-runs only it."""
