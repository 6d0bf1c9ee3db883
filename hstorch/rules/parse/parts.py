"""One image's tree, from arrays of nodes to records in pixels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hstorch.images.masks import Box
from hstorch.rules.results import Leaves, Part
from hstorch.steiner.dag import ROOT, UNUSED

Array = NDArray[Any]

MARGIN = 0.02  # around a part's words, as a share of the image, for a part of scale 1


@dataclass(frozen=True)
class Frame:
    """Maps shares of the longer side, in the view that was parsed, to pixels of the original."""

    width: int
    height: int
    mirrored: bool

    @property
    def side(self) -> int:
        return max(self.width, self.height)

    def points(self, xy: Array) -> Array:
        pixels = (xy.astype(np.float64) * self.side).clip(0, (self.width, self.height))
        if self.mirrored:
            pixels[..., 0] = self.width - pixels[..., 0]
        return pixels.round(1)

    def box(self, corners: Array) -> Box:
        return self.boxes(corners[None])[0]

    def boxes(self, corners: Array) -> list[Box]:
        """From (N, 4)."""
        rows = self.points(corners.reshape(-1, 2, 2)).reshape(-1, 4).tolist()
        return [(min(x1, x2), y1, max(x1, x2), y2) for x1, y1, x2, y2 in rows]


def read_tree(row: list[Array], words: int, levels: Array, frame: Frame) -> tuple[tuple[Part, ...], Leaves]:
    """From one row of a Forest. `levels` (R,) has each rule's."""
    symbol, xy, log_size, parent, slot, gain = row
    parts = np.flatnonzero((symbol >= words) & (parent != UNUSED))
    leaves = np.flatnonzero((symbol < words) & (parent >= 0))
    total, low, high = gain.astype(np.float64), np.full_like(xy, np.inf), np.full_like(xy, -np.inf)
    np.add.at(total, parent[leaves], total[leaves])
    np.minimum.at(low, parent[leaves], xy[leaves])
    np.maximum.at(high, parent[leaves], xy[leaves])
    for part in parts[parent[parts] != ROOT]:  # children come before their parents
        above = parent[part]
        total[above] += total[part]
        low[above], high[above] = np.minimum(low[above], low[part]), np.maximum(high[above], high[part])

    parts = parts[np.argsort(-total[parts], kind="stable")]
    number = np.zeros(len(symbol), np.int64)
    number[parts] = np.arange(len(parts))
    scales = np.exp(log_size[parts])
    margin = MARGIN * scales[:, None]
    corners = np.hstack([low[parts] - margin, high[parts] + margin])
    rules, parents = symbol[parts] - words, np.where(parent[parts] == ROOT, ROOT, number[parent[parts]])
    columns = (each.tolist() for each in (rules, levels[rules], parents, frame.points(xy[parts]), scales, total[parts]))
    records = tuple(
        Part(id, rule, level, None if above == ROOT else above, x, y, round(scale, 3), box, round(gain, 2))
        for id, (box, rule, level, above, (x, y), scale, gain) in enumerate(
            zip(frame.boxes(corners), *columns, strict=True)
        )
    )
    size = np.where(log_size[leaves] == 0, 0, np.exp(log_size[leaves]) * frame.side).astype(np.float32)
    place = frame.points(xy[leaves]).astype(np.float32)
    return records, Leaves(place, size, symbol[leaves], number[parent[leaves]], slot[leaves].astype(np.int64))
