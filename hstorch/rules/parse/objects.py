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

    def support(part: Part) -> float:
        return max(part.gain, 0) * float(trust[part.rule]) ** TRUST_POWER

    def box_of(part: Part) -> Box:
        place = np.array([frame.width - part.x if frame.mirrored else part.x, part.y]) / frame.side
        return frame.box(np.tile(place, 2) + part.scale * around[part.rule])

    left = sorted((part for part in parts if part.parent is None), key=lambda part: -support(part))
    groups: list[tuple[Box, list[Part]]] = []
    while left:
        box = box_of(left[0]) if groups else main
        members = [part for part in left if _shared(box, box_of(part)) > 0.5] or left[:1]
        left = [part for part in left if part not in members]
        if not groups or sum(map(support, members)) > STRAY * sum(map(support, groups[0][1])):
            groups.append((box, members))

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
    width, height = (max(min(a[axis + 2], b[axis + 2]) - max(a[axis], b[axis]), 0) for axis in (0, 1))
    return width * height / max(min((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b)), 1e-9)
