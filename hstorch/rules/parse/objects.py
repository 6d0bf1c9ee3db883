"""The objects of a tree over points. Each top part says where its object lies, and those that agree are one."""

import math
from collections import defaultdict
from collections.abc import Sequence

from hstorch.images.masks import Box
from hstorch.rules.boxes import TRUST_POWER
from hstorch.rules.parse.parts import Frame, box_in
from hstorch.rules.results import Object, Part

SURE_GAIN = 20.0  # gives a score of 1 - 1/e
STRAY = 0.2  # of the main object's support: parts that have less are no object of their own


def read_objects(
    parts: Sequence[Part], main: Box, around: Sequence[Box], trust: Sequence[float], frame: Frame
) -> tuple[Object, ...]:
    """`around` and `trust` are each rule's, as in ObjectBoxes. An object's kind is the rule of its best part."""
    children = defaultdict(list)
    for part in parts:
        children[part.parent].append(part.id)
    tops = [parts[id] for id in children[None]]
    boxes = [_whole(part, around[part.rule], frame) for part in tops]
    support = [max(part.gain, 0) * trust[part.rule] ** TRUST_POWER for part in tops]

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
            ids.extend(children[id])
        score = round(1 - math.exp(-min(gains[number], gains[0]) / SURE_GAIN), 4)
        objects.append(Object(len(objects), members[0].rule, "", score, box, tuple(ids)))
    return tuple(objects)


def _whole(part: Part, around: Box, frame: Frame) -> Box:
    """Where the part says that its object lies."""
    side, (x1, y1, x2, y2), scale = max(frame.width, frame.height), around, part.scale
    x, y = abs(part.x - frame.width * frame.mirrored) / side, part.y / side
    return box_in(frame, x + scale * x1, y + scale * y1, x + scale * x2, y + scale * y2)


def _shared(a: Box, b: Box) -> float:
    """The share of the smaller box that lies in the other."""
    width, height = max(min(a[2], b[2]) - max(a[0], b[0]), 0), max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    return width * height / max(min((a[2] - a[0]) * (a[3] - a[1]), (b[2] - b[0]) * (b[3] - b[1])), 1e-9)
