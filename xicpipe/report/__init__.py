"""Render result tables as CSV, LaTeX, figures and HTML pages. Nothing here imports torch."""
