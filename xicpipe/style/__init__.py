"""The style stage: dense captions, and the generation and scoring of stylish captions."""
