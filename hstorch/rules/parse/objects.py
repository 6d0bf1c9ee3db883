"""The objects of a tree over points. Each top part says where its object lies, and those that agree are one."""

import math
from collections.abc import Sequence

import numpy as np

from hstorch.images.masks import Box
from hstorch.rules.boxes import TRUST_POWER
from hstorch.rules.parse.parts import Array, Frame
from hstorch.rules.results import Object, Part

SURE_GAIN = 20.0  # gives a score of 1 - 1/e
STRAY = 0.2  # of the main object's support: parts that have less are no object of their own


def read_objects(parts: Sequence[Part], main: Box, around: Array, trust: Array, frame: Frame) -> tuple[Object, ...]:
    """`around` (R, 4) and `trust` (R,) are those of ObjectBoxes. An object's kind is the rule of its best part."""
    tops = [part for part in parts if part.parent is None]
    rules, poses = [part.rule for part in tops], np.array([(part.x, part.y, part.scale) for part in tops])
    places = np.abs(poses[:, :2] - (frame.width * frame.mirrored, 0)) / frame.side
    boxes = frame.boxes(np.tile(places, 2) + poses[:, 2:].astype(around.dtype) * around[rules])
    support = [max(part.gain, 0) * each**TRUST_POWER for part, each in zip(tops, trust[rules].tolist(), strict=True)]

    left, least = sorted(range(len(tops)), key=lambda top: -support[top]), 0.0
    groups: list[tuple[Box, list[Part]]] = []
    while left and (not groups or sum(support[top] for top in left) > least):
        box = boxes[left[0]] if groups else main
        inside = [top for top in left if _shared(box, boxes[top]) > 0.5] or left[:1]
        left, total = [top for top in left if top not in inside], sum(support[top] for top in inside)
        if not groups or total > least:
            least = least if groups else STRAY * total
            groups.append((box, [tops[top] for top in inside]))

    gains = [sum(max(part.gain, 0) for part in members) for _, members in groups]
    objects: list[Object] = []
    for number in [0, *sorted(range(1, len(groups)), key=lambda number: -gains[number])]:
        box, members = groups[number]
        ids = [part.id for part in members]
        for id in ids:  # grows as it goes, by each one's children
            ids.extend(part.id for part in parts if part.parent == id)
        score = round(1 - math.exp(-min(gains[number], gains[0]) / SURE_GAIN), 4)
        objects.append(Object(len(objects), members[0].rule, "", score, box, tuple(ids)))
    return tuple(objects)


def _shared(a: Box, b: Box) -> float:
    """The share of the smaller box that lies in the other."""
    width, height = max(min(a[2], b[2]) - max(a[0], b[0]), 0), max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    return width * height / max(min((a[2] - a[0]) * (a[3] - a[1]), (b[2] - b[0]) * (b[3] - b[1])), 1e-9)
