"""The perturbation sweep, which measures how noise in each latent changes the captions."""
