"""A parse as the shapes that draw it."""

from dataclasses import dataclass
from typing import Any

STEPS = 1000  # words are drawn on a grid of this many steps to the longer side, which keeps their numbers short


@dataclass(frozen=True)
class PartView:
    part: Any
    depth: int
    children: list[Any]
    words: int
    centre: str  # in steps
    dots: str  # an SVG path, in steps


@dataclass(frozen=True)
class ParseView:
    parse: Any  # a Parse, which imports this module to draw itself
    uri: str | None
    parts: list[PartView]  # each followed by its descendants

    @classmethod
    def of(cls, parse: Any, uri: str | None) -> "ParseView":
        scale = STEPS / max(parse.width, parse.height)
        views = []
        pending = [(part, 0) for part in reversed(parse.parts) if part.parent is None]
        while pending:
            part, depth = pending.pop()
            children = [child for child in parse.parts if child.parent == part.id]
            words = (parse.leaves.xy[parse.leaves.part == part.id] * scale).round().astype(int).tolist()
            centre, dots = f"{round(part.x * scale)} {round(part.y * scale)}", "".join(f"M{x} {y}h0" for x, y in words)
            views.append(PartView(part, depth, children, len(words), centre, dots))
            pending += [(child, depth + 1) for child in reversed(children)]
        return cls(parse, uri, views)

    @property
    def step(self) -> float:
        return max(self.parse.width, self.parse.height) / STEPS

    @property
    def levels(self) -> list[int]:
        return sorted({part.level for part in self.parse.parts})
