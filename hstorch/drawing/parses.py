"""A parse as the shapes that draw it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from skimage.measure import approximate_polygon, find_contours

STEPS = 1000  # words are drawn on a grid of this many steps to the longer side, which keeps their numbers short
OUTLINE_CELLS = 320  # to the longer side, at which masks are traced


@dataclass(frozen=True)
class PartView:
    part: Any
    depth: int
    children: list[Any]
    words: int
    centre: str  # in steps
    dots: str  # an SVG path, in steps
    outline: str  # of its mask, likewise; empty if it has none, or if its children show it
    name: str | None  # of the object that it is the top of


@dataclass(frozen=True)
class ParseView:
    parse: Any  # a Parse, which imports this module to draw itself
    uri: str | None
    parts: list[PartView]  # each followed by its descendants

    @classmethod
    def of(cls, parse: Any, uri: str | None) -> "ParseView":
        scale = STEPS / max(parse.width, parse.height)
        views, names = [], {each.parts[0]: each.name for each in parse.objects}
        pending = [(part, 0) for part in reversed(parse.parts) if part.parent is None]
        while pending:
            part, depth = pending.pop()
            children = [child for child in parse.parts if child.parent == part.id]
            words = (parse.leaves.xy[parse.leaves.part == part.id] * scale).round().astype(int).tolist()
            centre, dots = f"{round(part.x * scale)} {round(part.y * scale)}", "".join(f"M{x} {y}h0" for x, y in words)
            outline = "" if children or part.rle is None else _outline(part, scale)
            views.append(
                PartView(
                    part, depth, children, len(words), centre, "" if outline else dots, outline, names.get(part.id)
                )
            )
            pending += [(child, depth + 1) for child in reversed(children)]
        return cls(parse, uri, views)

    @property
    def step(self) -> float:
        return max(self.parse.width, self.parse.height) / STEPS

    @property
    def levels(self) -> list[int]:
        return sorted({part.level for part in self.parse.parts})


def _outline(part: Any, scale: float) -> str:
    """`scale` is the steps to a pixel."""
    (x1, y1, x2, y2), stride = map(int, part.box), max(round(STEPS / scale / OUTLINE_CELLS), 1)
    paths = []
    for contour in find_contours(np.pad(part.mask[y1:y2:stride, x1:x2:stride], 1)):
        corners = ((approximate_polygon(contour, 0.8)[:, ::-1] - 0.5) * stride + [x1, y1]) * scale
        paths.append("M" + " ".join(map(str, corners.round().astype(int).ravel())) + "z")
    return "".join(paths)
