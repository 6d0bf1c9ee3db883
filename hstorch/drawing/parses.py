"""A parse as the shapes that draw it."""

import cmath
import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from skimage.measure import approximate_polygon, find_contours

from hstorch.drawing.page import GOLDEN_ANGLE, colour

STEPS = 1000  # paths are drawn on a grid of this many steps to the longer side, which keeps their numbers short
OUTLINE_CELLS = 320  # to the longer side, at which masks are traced
DOT = 13  # steps: the radius of the dot at a part's centre
OBJECTS = "objects"


@dataclass(frozen=True)
class Node:
    """An object or a part. Over regions an object is a part too; over points it is only the parent of some."""

    key: str
    parent: str | None
    depth: int
    object: Any  # an Object, or None
    part: Any  # a Part, or None
    children: list[Any]  # parts
    polygons: Sequence[NDArray[np.int64]] = ()  # (n, 2) each, around its mask, in steps; a group of objects has none
    words: Sequence[Sequence[int]] = ()  # their places in steps, if it has no mask
    dot: complex | None = None  # in steps, likewise

    @property
    def source(self) -> Any:
        return self.object or self.part

    @property
    def outline(self) -> str:
        """An SVG path."""
        return "".join(f"M{' '.join(map(str, polygon.ravel().tolist()))}z" for polygon in self.polygons)

    @property
    def layer(self) -> str:
        return OBJECTS if self.object else str(self.source.level)

    @property
    def colour(self) -> str:
        return colour(self.object.kind if self.object else self.source.rule)


@dataclass(frozen=True)
class ParseView:
    parse: Any  # a Parse, which imports this module to draw itself
    nodes: list[Node]  # each followed by its descendants
    dot: ClassVar[int] = DOT

    @classmethod
    def of(cls, parse: Any) -> "ParseView":
        scale, dots, below = STEPS / max(parse.width, parse.height), _dots(parse), defaultdict(list)
        masked = {each.parts[0]: each for each in parse.objects if each.rle}
        boxed = {f"o{each.id}": each for each in parse.objects if not each.rle}
        owners = {id: key for key, each in boxed.items() for id in each.parts}
        for part in parse.parts:
            below[owners.get(part.id) if part.parent is None else str(part.parent)].append(part)

        def under(parent: str | None, depth: int) -> Iterator[Node]:
            for part in below[parent]:
                key, found = str(part.id), masked.get(part.id)
                node = functools.partial(Node, key, parent, depth, found, part, below[key])
                if part.rle is None:
                    words = parse.leaves.xy[parse.leaves.part == part.id] * scale
                    yield node(words=words.round().astype(int).tolist(), dot=dots[part.id])
                else:
                    yield node(_polygons(part, scale) if found or not below[key] else ())
                yield from under(key, depth + 1)

        nodes = []
        for key, found in boxed.items():
            nodes += [Node(key, None, 0, found, None, below[key]), *under(key, 1)]
        return cls(parse, [*nodes, *under(None, 0)])

    @property
    def step(self) -> float:
        return round(max(self.parse.width, self.parse.height) / STEPS, 5)

    @property
    def objects(self) -> list[Node]:
        return [node for node in self.nodes if node.object]

    @property
    def stacked(self) -> list[Node]:
        """From the bottom up, so that a small shape lies on a large one and can be clicked."""

        def height(node: Node) -> tuple[bool, float, int]:
            x1, y1, x2, y2 = node.source.box
            return node.part is not None, (x1 - x2) * (y2 - y1), node.depth

        return sorted(self.nodes, key=height)

    @functools.cached_property
    def of_part(self) -> dict[int, Node]:
        return {node.part.id: node for node in self.nodes if node.part}

    @functools.cached_property
    def owners(self) -> dict[int, Any]:
        """The Object that each part belongs to, by the part's id."""
        return {id: each for each in self.parse.objects for id in each.parts}

    def anchor(self, node: Node) -> Sequence[float]:
        """The box that a name hangs from. For a mask it is the topmost point, as a box's corner may be on another."""
        if not node.polygons:
            return node.source.box
        corners = max(node.polygons, key=len)
        return np.tile(corners[corners[:, 1].argmin()] * self.step, 2).tolist()


def _dots(parse: Any) -> dict[int, complex]:
    """By the part's id. A dot gives way where it would cover another's middle, as that of its only child would."""
    scale, dots = STEPS / max(parse.width, parse.height), dict[int, complex]()
    for part in (part for part in parse.parts if part.rle is None):
        x, y = (
            np.clip([part.x, part.y], DOT / scale, np.array([parse.width, parse.height]) - DOT / scale) * scale
        ).tolist()
        spiral = (cmath.rect(DOT * math.sqrt(n) / 2, math.radians(n * GOLDEN_ANGLE)) for n in itertools.count())
        places = (complex(round(x + offset.real), round(y + offset.imag)) for offset in spiral)
        dots[part.id] = next(place for place in places if all(abs(place - dot) > 1.5 * DOT for dot in dots.values()))
    return dots


def _polygons(part: Any, scale: float) -> list[NDArray[np.int64]]:
    """`scale` is the steps to a pixel."""
    (x1, y1, x2, y2), stride = map(int, part.box), max(round(STEPS / scale / OUTLINE_CELLS), 1)
    contours = find_contours(np.pad(part.mask[y1:y2:stride, x1:x2:stride], 1))
    corners = ((approximate_polygon(contour, 0.8)[:, ::-1] - 0.5) * stride + [x1, y1] for contour in contours)
    return [(each * scale).round().astype(np.int64) for each in corners]
