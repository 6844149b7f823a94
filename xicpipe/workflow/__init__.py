"""Plan a study's jobs for Snakemake, and run each one with a log, atomic outputs and a record."""
