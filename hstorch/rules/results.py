"""What the rule model says about an image. Coordinates are pixels of the upright original."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hstorch.steiner.dag import Dag

Box = tuple[float, float, float, float]  # x1, y1, x2, y2


@dataclass(frozen=True)
class Part:
    id: int
    rule: int
    level: int
    parent: int | None  # a part's id, or None under the root
    x: float
    y: float
    scale: float  # 1 where the part takes as much of the image as the rule did in training
    box: Box
    gain: float  # of its subtree: log-likelihood over the background


@dataclass(frozen=True)
class Leaves:
    """The words that parts explain."""

    xy: NDArray[np.float32]  # (L, 2)
    size: NDArray[np.float32]  # (L,) 0 from an extractor that measures none
    word: NDArray[np.int64]  # (L,)
    part: NDArray[np.int64]  # (L,) a part's id
    slot: NDArray[np.int64]  # (L,) in that part's rule


@dataclass(frozen=True)
class Parse:
    path: str
    width: int
    height: int
    box: Box | None  # of the main object
    cluster: int | None
    mirrored: bool  # the parts were found in the mirror image; their coordinates are those of the original
    parts: tuple[Part, ...]  # the highest gain first
    valid: bool  # False for an image without features, whose descriptors are zero
    leaves: Leaves = field(repr=False, compare=False)
    descriptors: dict[str, NDArray[np.float32]] = field(repr=False, compare=False)  # those that were asked for
    dag: Dag | None = field(repr=False, compare=False)  # if it was asked for
    image: Any = field(repr=False, compare=False)  # the Photo that was parsed, if it was kept
    status: str = "ok"

    def row(self) -> dict[str, Any]:
        """The line of results.jsonl."""
        names = ("path", "status", "width", "height", "box", "cluster", "mirrored")
        return {name: getattr(self, name) for name in names} | {"parts": [asdict(part) for part in self.parts]}

    def _repr_html_(self) -> str:
        from hstorch.drawing.notebook import parse_html

        return parse_html(self)
