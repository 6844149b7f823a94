"""Implementations of the commands. `xicpipe.cli` declares their arguments."""
