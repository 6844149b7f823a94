"""Text processing that needs no Java: tokenization, language checks and lemmas."""
