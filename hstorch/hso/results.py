"""What a scene model says about a photo, and about itself. Coordinates are pixels of the upright original."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from hstorch.images.decoding import Photo
from hstorch.images.masks import Rle, decode
from hstorch.storage.results import fields_of

Box = tuple[float, float, float, float]  # x1, y1, x2, y2
Tree = int | list["Tree"]  # an object's id, or a pair of trees; empty for a scene without objects


@dataclass(frozen=True)
class Sighting:
    """One learnt object in one photo. An absent one has None for its place."""

    id: int
    name: str
    present: bool
    x: float | None
    y: float | None
    box: Box | None
    angle: float | None  # degrees clockwise from its usual angle; None where it has none, as when it is symmetric
    scale: float | None  # 1 where it takes as much of the photo as it usually did
    visible: float  # the share of it that looks as it did
    confidence: float  # the belief in this answer, be it a place or absence
    rle: Rle | None = field(default=None, repr=False, hash=False)  # its mask, at the size of the original
    kind: str = ""  # what it and the objects just like it are counted as
    expected: Box | None = None  # of an absent one: where the others say that it is, if that is predictable

    @property
    def mask(self) -> NDArray[np.bool_] | None:
        """(height, width)"""
        return decode(self.rle)


@dataclass(frozen=True)
class Reason:
    kind: str  # unjudged, missing, count, misplaced, duplicate, turned, mismatch, covered or changed
    objects: tuple[int, ...]  # the object at fault, then the one that it was judged against
    box: Box | None  # where to look; for a missing object, where it should be
    text: str
    score: float  # on the scale of anomaly_score
    expected: Box | None = None  # where a missing or misplaced object should be, if its place is predictable
    rle: Rle | None = field(default=None, repr=False, hash=False)  # the fault's mask, where it has a place
    area: int | None = None  # of that, in pixels
    label: str | None = None  # of the taught fault that it is like

    @property
    def mask(self) -> NDArray[np.bool_] | None:
        """(height, width)"""
        return decode(self.rle)


@dataclass(frozen=True)
class Finding:
    path: str
    status: str  # ok or anomalous
    width: int
    height: int
    anomaly_score: float
    objects: tuple[Sighting, ...]  # one for each learnt object
    reasons: tuple[Reason, ...]  # the gravest first; none if the photo is ok
    checks: dict[str, float] = field(default_factory=dict)  # each check's score, on the scale of anomaly_score
    map: NDArray[np.float32] | None = field(default=None, repr=False, compare=False)  # (h, w) likewise
    evidence: float = field(default=0.0, repr=False)  # in nats, that the photo is of this scene; see which_scene
    image: Photo | None = field(default=None, repr=False, compare=False)  # if it was kept
    nearest: str | None = None  # the good training photo that is most like it; see SceneModel.good_photo
    time: float | None = None  # of a video's frame, in seconds
    counts: dict[str, int] = field(default_factory=dict)  # the instances of each kind
    light: tuple[float, ...] = field(default=(1.0, 1.0, 1.0), repr=False, compare=False)  # mean RGB, over training's

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    @classmethod
    def from_row(cls, row: Mapping[str, Any]) -> Self:
        """Without its map."""
        objects, reasons = ([fields_of(each) for each in row[name]] for name in ("objects", "reasons"))
        return cls(
            **{**row, "objects": tuple(Sighting(**e) for e in objects), "reasons": tuple(Reason(**e) for e in reasons)}
        )

    def row(self) -> dict[str, Any]:
        """The line of results.jsonl."""
        row = {name: getattr(self, name) for name in ("path", "status", "width", "height", "anomaly_score", "checks")}
        row |= {"nearest": self.nearest, "counts": self.counts} | ({} if self.time is None else {"time": self.time})
        return row | {"objects": list(map(_plain, self.objects)), "reasons": list(map(_plain, self.reasons))}

    def _repr_html_(self) -> str:
        from hstorch.drawing.notebook import finding_html

        return finding_html(self)


@dataclass(frozen=True)
class Expectation:
    """One internal node of the hierarchy: where its second child lay from its first, in the training photos."""

    first: tuple[int, ...]  # the objects under each child
    second: tuple[int, ...]
    offsets: tuple[tuple[float, float], ...]  # between centroids, in longer sides of a photo at the usual scale
    together: float  # of the photos with either child, the share with both
    text: str  # such as "object 1 is usually below object 0"


@dataclass(frozen=True)
class WatchedArea:
    """Where a change to one object, or to the backdrop, would be noticed."""

    object: int | None  # None for a backdrop that is too plain to be an object
    name: str
    picture: Tensor  # (3, h, w) uint8, how it usually looks
    watched: Tensor  # (h, w) bool
    inside: Tensor  # (h, w) bool, the pixels that belong to it
    share: float  # of those, the share that is watched
    text: str  # says plainly where a change would go unnoticed


def _plain(record: Sighting | Reason) -> dict[str, Any]:
    return {
        "mask" if name == "rle" else name: list(value) if isinstance(value, tuple) else value
        for name, value in asdict(record).items()
    }
