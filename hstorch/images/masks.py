"""Masks in COCO's compressed run-length encoding, at the size of the original photo."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco

from hstorch.runtime.compiled import compiled

Rle = dict[str, Any]  # size: [height, width]; counts: text
Box = tuple[float, float, float, float]  # x1, y1, x2, y2


class Runs(NamedTuple):
    """Of some masks, down the columns: from left to right, and from top to bottom."""

    mask: NDArray[np.int64]  # (N,)
    x: NDArray[np.int64]
    top: NDArray[np.int64]
    bottom: NDArray[np.int64]


class Frame(NamedTuple):
    """A resized copy of a box of a photo."""

    rows: int
    columns: int
    x1: int
    y1: int
    x2: int
    y2: int
    height: int  # of the original
    width: int


class Encoded(NamedTuple):
    """The masks that cover any pixel of the original."""

    shown: NDArray[np.int64]  # (M,) which those are
    rles: list[Rle]
    boxes: list[Box]
    shares: NDArray[np.float64]  # (M,) of the frame


def encode(runs: Runs, count: int, frame: Frame) -> Encoded:
    """So many masks, each at a cost that grows with its outline and not with the photo."""
    characters, ends, boxes, areas = _encoded(runs, count, frame)
    text, shown, size = characters.tobytes().decode("ascii"), np.flatnonzero(boxes[:, 2]), (frame.height, frame.width)
    spans = zip(ends[shown].tolist(), ends[shown + 1].tolist(), strict=True)
    rles = [{"size": list(size), "counts": text[start:stop]} for start, stop in spans]
    return Encoded(shown, rles, list(map(tuple, boxes[shown].tolist())), areas[shown] / (frame.rows * frame.columns))


@compiled
def _encoded(runs: Runs, count: int, frame: Frame) -> tuple[NDArray[Any], ...]:
    """The text of all masks, where each one's ends (count + 1,), and their boxes (count, 4) and areas (count,)."""
    xs, ys = _edges(frame.columns, frame.x1, frame.x2), _edges(frame.rows, frame.y1, frame.y2)
    first, order, areas, room = np.zeros(count + 1, np.int64), np.empty_like(runs.x), np.zeros(count), 0
    for run, mask in enumerate(runs.mask):  # a counting sort
        first[mask] += 1
        areas[mask] += runs.bottom[run] - runs.top[run]
        room += 2 * (xs[runs.x[run] + 1] - xs[runs.x[run]])
    for mask in range(count):
        first[mask + 1] += first[mask]
    for run in range(len(order) - 1, -1, -1):
        first[runs.mask[run]] -= 1
        order[first[runs.mask[run]]] = run

    text, turns = np.empty(7 * (room + count), np.uint8), np.zeros(room + 2, np.int64)
    ends, boxes = np.zeros(count + 1, np.int64), np.zeros((count, 4))
    for mask in range(count):
        at, length, top, bottom = first[mask], 1, frame.height, 0
        while at < first[mask + 1]:
            column, start = runs.x[order[at]], at
            while at < first[mask + 1] and runs.x[order[at]] == column:
                at += 1
            for x in range(xs[column], xs[column + 1]):
                for run in order[start:at]:
                    y1, y2 = ys[runs.top[run]], ys[runs.bottom[run]]
                    # A run that starts where the last one ends goes on with it, from one column to the next too.
                    if y1 < y2 and (length == 1 or turns[length - 1] != x * frame.height + y1):
                        turns[length], length = x * frame.height + y1, length + 2
                    if y1 < y2:
                        turns[length - 1], top, bottom = x * frame.height + y2, min(top, y1), max(bottom, y2)
        ends[mask + 1] = ends[mask]
        if length > 1:
            boxes[mask, 0], boxes[mask, 2] = turns[1] // frame.height, (turns[length - 1] - 1) // frame.height + 1
            boxes[mask, 1], boxes[mask, 3], turns[length] = top, bottom, frame.height * frame.width
            ends[mask + 1] = _written(turns[: length + (turns[length - 1] < turns[length])], text, ends[mask])
    return text[: ends[count]], ends, boxes, areas


@compiled
def _edges(cells: int, start: int, stop: int) -> NDArray[np.int64]:
    """(cells + 1,) The first pixel of the original whose middle lies in each cell, or beyond."""
    edges = np.empty(cells + 1, np.int64)
    for cell in range(cells + 1):
        edges[cell] = start + (2 * (stop - start) * cell + cells - 1) // cells // 2
    return edges


@compiled
def _written(turns: NDArray[np.int64], text: NDArray[np.uint8], at: int) -> int:
    """Writes the lengths between `turns` as COCO does: less the last but one, and five bits to a character."""
    for number in range(1, len(turns)):
        value = turns[number] - turns[number - 1] - (turns[number - 2] - turns[number - 3] if number > 3 else 0)
        more = True
        while more:
            bits, value = value & 31, value >> 5
            more = value != (-1 if bits & 16 else 0)
            text[at], at = 48 + bits + 32 * more, at + 1
    return at


def decode(rle: Rle | None) -> NDArray[np.bool_] | None:
    """(height, width)"""
    if rle is None:
        return None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # pycocotools' own use of NumPy 1's interface
        return np.asarray(coco.decode(rle), bool)


def union(masks: list[Rle]) -> Rle:
    return {"size": list(masks[0]["size"]), "counts": coco.merge(masks)["counts"].decode("ascii")}
