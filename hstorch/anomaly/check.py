"""What every check is: fitted on good photos, it gives a score, a map and regions."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from numpy.typing import NDArray
from torch import Tensor

from hstorch.ops.geometry import lattice

Seen = TypeVar("Seen", contravariant=True)

Bounds = tuple[float, float, float, float]  # x1, y1, x2, y2 in shares of the photo's longer side

MAP_SIDE = 256  # a map has so many rows and columns, whatever its photo's shape


@dataclass(frozen=True)
class Region:
    """One thing that is wrong in one photo."""

    kind: str
    objects: tuple[int, ...]
    box: Bounds | None
    text: str
    score: float  # in the check's own unit
    expected: Bounds | None = None
    local: bool = True  # whether it explains the changes within its boxes, as a moved camera does not
    area: NDArray[Any] | None = field(default=None, compare=False)  # (MAP_SIDE, MAP_SIDE) where a box says too much


@dataclass(frozen=True)
class Evidence:
    """What one check finds in a batch, in its own unit, which calibration then scales."""

    score: Tensor  # (B,)
    # The regions of one photo, by its row. Those that don't exceed the given score may be left out.
    regions: Callable[[int, float], Iterable[Region]] = lambda row, least: ()
    map: Tensor | None = None  # (B, MAP_SIDE, MAP_SIDE) over the photo; None where the regions say it all
    # (B, 2, MAP_SIDE, MAP_SIDE, 3) With a map: the photo's colours and the usual ones, as CIELAB over 100.
    colours: Callable[[], Tensor] | None = None


class Check(ABC, Generic[Seen]):
    name: str  # under which calibration, checkpoints and results know it
    # For a check that is pooled with others: the least by which good photos are taken to vary. None if it stands alone.
    least_spread: float | None = None

    @abstractmethod
    def __call__(self, seen: Seen) -> Evidence: ...

    def ceiling(self) -> float:
        """A score that raises an alarm whatever the good photos scored."""
        return math.inf


def share_inside(box: Bounds, other: Bounds) -> float:
    """The share of `box` that lies in `other`."""
    width, height = (max(0.0, min(box[i + 2], other[i + 2]) - max(box[i], other[i])) for i in (0, 1))
    return width * height / max((box[2] - box[0]) * (box[3] - box[1]), 1e-9)


def map_points(extent: Tensor) -> Tensor:
    """(B, MAP_SIDE, MAP_SIDE) complex: the middles of a map's cells, for photos whose extent (B,) is complex."""
    return lattice(extent / 2, MAP_SIDE, MAP_SIDE) + extent[:, None, None] / 2
