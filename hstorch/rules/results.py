"""What the rule model says about an image. Coordinates are pixels of the upright original."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hstorch.images.masks import Box, Rle, decode
from hstorch.steiner.dag import Dag
from hstorch.storage.results import fields_of

NO_VECTORS = "rules over points have no vectors of objects; learn with features=dinov2"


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
    rle: Rle | None = field(default=None, repr=False, hash=False)  # None where the features give no masks

    @property
    def mask(self) -> NDArray[np.bool_] | None:
        """(height, width)"""
        return decode(self.rle)

    def row(self) -> dict[str, Any]:
        names = ("id", "rule", "level", "parent", "x", "y", "scale", "box", "gain")
        return {name: getattr(self, name) for name in names} | {"mask": self.rle}


@dataclass(frozen=True)
class Object:
    id: int
    kind: int
    name: str  # of its kind
    score: float  # from 0 to 1
    box: Box
    parts: tuple[int, ...]  # the ids of its nodes in the tree, the topmost first
    one_off: bool = False  # it is of no kind that recurs
    rle: Rle | None = field(default=None, repr=False, hash=False)  # None where the features give no masks
    vector: NDArray[np.float32] | None = field(default=None, repr=False, compare=False)  # of unit length

    @property
    def mask(self) -> NDArray[np.bool_] | None:
        """(height, width)"""
        return decode(self.rle)

    def row(self) -> dict[str, Any]:
        names = ("id", "kind", "name", "one_off", "score", "box", "parts")
        return {name: getattr(self, name) for name in names} | {"mask": self.rle}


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
    objects: tuple[Object, ...] = ()  # the surest first; `box` is the first one's
    at_limit: bool = False  # the model's limit on instances was reached, so there may be more
    time: float | None = None  # of a video's frame, in seconds

    @property
    def counts(self) -> dict[str, int]:
        """The objects of each kind that it has, by name."""
        return dict(Counter(each.name for each in self.objects))

    @classmethod
    def from_row(cls, row: Mapping[str, Any], vectors: NDArray[np.float32] | None = None) -> Self:
        """Without leaves and descriptors. Its objects have the first of the `vectors`."""
        objects = (Object(**fields_of(each)) for each in row.get("objects", ()))
        none = np.zeros(0, np.int64)
        return cls(
            **{name: row[name] for name in ("path", "width", "height", "cluster", "mirrored")},
            box=row["box"] and tuple(row["box"]),
            parts=tuple(Part(**fields_of(each)) for each in row["parts"]),
            valid=True,
            leaves=Leaves(np.zeros((0, 2), np.float32), np.zeros(0, np.float32), none, none, none),
            descriptors={},
            dag=None,
            image=None,
            objects=tuple(e if vectors is None else replace(e, vector=vectors[n]) for n, e in enumerate(objects)),
            time=row.get("time"),
        )

    def row(self) -> dict[str, Any]:
        """The line of results.jsonl."""
        names = ("path", "status", "width", "height", "box", "cluster", "mirrored", "counts")
        found = {"objects": [each.row() for each in self.objects], "parts": [part.row() for part in self.parts]}
        return (
            {name: getattr(self, name) for name in names} | ({} if self.time is None else {"time": self.time}) | found
        )

    def _repr_html_(self) -> str:
        from hstorch.drawing.notebook import parse_html

        return parse_html(self)
