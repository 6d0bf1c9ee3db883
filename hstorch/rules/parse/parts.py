"""One image's tree, from arrays of nodes to records in pixels."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hstorch.images.masks import Box
from hstorch.rules.results import Leaves, Part
from hstorch.runtime.compiled import compiled
from hstorch.steiner.dag import ROOT, UNUSED

Array = NDArray[Any]

MARGIN = 0.02  # around a part's words, as a share of the image, for a part of scale 1


class Frame(NamedTuple):
    """Maps shares of the longer side, in the view that was parsed, to pixels of the original."""

    width: int
    height: int
    mirrored: bool


class Row(NamedTuple):
    """Of a Forest: (M,) each, in which children come before their parents."""

    symbol: Array
    xy: Array  # (M, 2)
    log_size: Array
    parent: Array
    slot: Array
    gain: Array


@compiled
def point_in(frame: Frame, x: float, y: float) -> tuple[float, float]:
    side = max(frame.width, frame.height)
    across, down = min(max(np.float64(x) * side, 0.0), frame.width), min(max(np.float64(y) * side, 0.0), frame.height)
    return round(10 * (frame.width - across if frame.mirrored else across)) / 10, round(10 * down) / 10


@compiled
def box_in(frame: Frame, x1: float, y1: float, x2: float, y2: float) -> Box:
    (left, top), (right, bottom) = point_in(frame, x1, y1), point_in(frame, x2, y2)
    return min(left, right), top, max(left, right), bottom


def read_tree(row: Row, words: int, levels: list[int], frame: Frame) -> tuple[tuple[Part, ...], Leaves]:
    """The parts, the highest gain first. `levels` has each rule's."""
    total, boxes = _subtrees(row, words)
    nodes = ((row.symbol >= words) & (row.parent != UNUSED)).nonzero()[0]
    nodes, number = nodes[(-total[nodes]).argsort(kind="stable")], np.full(len(total), ROOT)
    number[nodes] = np.arange(len(nodes))
    parts = [
        Part(id, rule, levels[rule], None if above == ROOT else above, x, y, scale, box, gain)
        for id, (rule, above, (x, y), scale, box, gain) in enumerate(
            _parts(row, words, nodes, number, total, boxes, frame)
        )
    ]
    return tuple(parts), Leaves(*_leaves(row, words, number, frame))


@compiled
def _subtrees(row: Row, words: int) -> tuple[Array, Array]:
    """Each node's gain (M,) with all that lies under it, and the box (M, 4) around its words."""
    total, boxes = np.zeros(len(row.gain)), np.full((len(row.gain), 4), np.nan)
    for node, above in enumerate(row.parent):
        total[node] += row.gain[node]
        if above >= 0:
            total[above] += total[node]
            for side in range(4):
                own = row.xy[node, side % 2] if row.symbol[node] < words else boxes[node, side]
                boxes[above, side] = np.fmin(boxes[above, side], own) if side < 2 else np.fmax(boxes[above, side], own)
    return total, boxes


@compiled
def _parts(row: Row, words: int, nodes: Array, number: Array, total: Array, boxes: Array, frame: Frame) -> list[Any]:
    """For each, its rule, its parent's number, its place, scale, box and gain."""
    found = []
    for node in nodes:
        scale, above, (x1, y1, x2, y2) = math.exp(row.log_size[node]), row.parent[node], boxes[node]
        margin, place = MARGIN * scale, point_in(frame, row.xy[node, 0], row.xy[node, 1])
        box = box_in(frame, x1 - margin, y1 - margin, x2 + margin, y2 + margin)
        rule, parent = int(row.symbol[node]) - words, ROOT if above == ROOT else int(number[above])
        found.append((rule, parent, place, round(1000 * scale) / 1000, box, round(100 * total[node]) / 100))
    return found


@compiled
def _leaves(row: Row, words: int, number: Array, frame: Frame) -> tuple[Array, Array, Array, Array, Array]:
    """The fields of Leaves."""
    nodes = [node for node, above in enumerate(row.parent) if above >= 0 and row.symbol[node] < words]
    xy, size = np.zeros((len(nodes), 2), np.float32), np.zeros(len(nodes), np.float32)
    labels = np.zeros((3, len(nodes)), np.int64)
    for leaf, node in enumerate(nodes):
        xy[leaf, 0], xy[leaf, 1] = point_in(frame, row.xy[node, 0], row.xy[node, 1])
        if row.log_size[node] != 0:
            size[leaf] = math.exp(row.log_size[node]) * max(frame.width, frame.height)
        labels[0, leaf], labels[1, leaf], labels[2, leaf] = row.symbol[node], number[row.parent[node]], row.slot[node]
    return xy, size, labels[0], labels[1], labels[2]
