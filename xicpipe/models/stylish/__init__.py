"""The stylish captioners 3M and 2MT, which read an image, its dense captions and a style."""
