"""Error trees: predict which input of a stylish captioner caused a low-scoring caption."""
