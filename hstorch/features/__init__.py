"""From an image to points, a grid of tokens, or both; and from descriptors to words."""
