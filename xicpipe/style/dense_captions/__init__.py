"""Dense captions: a few short phrases per image, each of which describes one region."""
