"""Labels find their photos as every other path of the user's does."""

from hstorch.images.names import PhotoNames

__all__ = ["PhotoNames"]
