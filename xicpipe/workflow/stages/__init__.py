"""One module per stage. `iter_steps` yields a `Step` for each of the stage's rules."""
