"""Pure tensor helpers, which know nothing of images or models."""
