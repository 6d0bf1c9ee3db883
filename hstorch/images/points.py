"""Points and descriptors that the user already has, which stand in for an image."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Points:
    """Arrays or tensors, in pixels of an image of `width` by `height`, the strongest point first."""

    xy: Any  # (N, 2)
    descriptors: Any  # (N, D), compared by Euclidean distance
    width: int
    height: int
    size: Any = None  # (N,) any measure that grows in step with the image, such as a sigma or a diameter
    angle: Any = None  # (N,) radians, clockwise on screen
