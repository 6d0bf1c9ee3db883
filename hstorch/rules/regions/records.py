"""One photo's objects and groups as typed results, in pixels of the original."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from hstorch.images.masks import Box, Enlarger, Rle, union
from hstorch.rules.regions.detector import Instance
from hstorch.rules.regions.groups import Group
from hstorch.rules.regions.outlines import Outline
from hstorch.rules.regions.stars import Stars
from hstorch.rules.results import Leaves, Object, Part
from hstorch.runtime.arrays import to_numpy


@dataclass(frozen=True)
class Drawn:
    """An object with its masks. Its nodes have no ids yet."""

    instance: Instance
    kind: int
    whole: Part
    parts: dict[int, Part]  # by slot
    slots: Tensor  # (n,) of each of its tokens


def draw(
    instance: Instance, kind: int, outline: Outline, projected: Tensor, stars: Stars, enlarger: Enlarger
) -> Drawn | None:
    """None if the photo's edges leave nothing of the object. `projected` (rows, columns, d) are the photo's tokens."""

    def node(rule: int, level: int, mask: np.ndarray, gain: float) -> Part | None:
        if (encoded := enlarger.encode(mask, outline.top, outline.left)) is None:
            return None
        share = np.count_nonzero(mask) / enlarger.resized_area
        return _node(rule, level, *encoded, math.sqrt(share / float(stars.extent[rule])), gain)

    if (whole := node(len(stars.words) + kind, 2, outline.mask, instance.gain)) is None:
        return None
    own = projected.flatten(0, 1)[instance.tokens]
    affinity = stars.affinity(kind, projected[outline.window] - own.mean(0))
    slots = stars.affinity(kind, own - own.mean(0)).argmax(1)
    filled = slots.unique()
    nearest, parts = outline.split(affinity[..., filled]), {}
    for number, slot in enumerate(filled.tolist()):
        gain = float(instance.gains[slots == slot].sum())
        if part := node(int(stars.part[kind, slot]), 1, outline.mask & (nearest == number), gain):
            parts[slot] = part
    return Drawn(instance, kind, whole, parts, slots)


def assemble(
    drawn: Sequence[Drawn],
    groups: Sequence[Group],
    scores: Sequence[float],
    stars: Stars,
    words: Tensor,
    box: Sequence[int],
) -> tuple[tuple[Object, ...], tuple[Part, ...], Leaves]:
    """Numbers the nodes, the highest gain first. `words` (rows, columns) are those of the tokens, within `box`."""
    nodes, parents = [each.whole for each in drawn], dict[int, int]()
    node_of = list[dict[int, int]]()  # for each object, by slot
    for number, each in enumerate(drawn):
        node_of.append({slot: len(nodes) + place for place, slot in enumerate(each.parts)})
        parents |= dict.fromkeys(node_of[-1].values(), number)
        nodes += each.parts.values()
    for group in groups:
        members = [nodes[member] for member in group.members.values()]
        parents |= dict.fromkeys(group.members.values(), len(nodes))
        corners = np.array([member.box for member in members])
        (x1, y1), (x2, y2) = corners[:, :2].min(0).tolist(), corners[:, 2:].max(0).tolist()
        rle, gain = union([m.rle for m in members if m.rle]), group.gain + sum(member.gain for member in members)
        nodes.append(_node(len(stars.extent) + group.rule, 3, rle, (x1, y1, x2, y2), members[0].scale, gain))

    order = sorted(range(len(nodes)), key=lambda node: (-nodes[node].gain, -nodes[node].level))
    id_of = {node: id for id, node in enumerate(order)}
    parts = [replace(nodes[n], id=id_of[n], parent=id_of[parents[n]] if n in parents else None) for n in order]
    objects, leaves = [], [torch.zeros(0, 3, dtype=torch.long, device=words.device)]
    for number, (each, score) in enumerate(zip(drawn, scores, strict=True)):
        ids = (id_of[number], *sorted(id_of[node] for node in node_of[number].values()))
        one_off, vector = each.kind == stars.one_off, to_numpy(each.instance.vector)
        objects.append(Object(number, each.kind, "", score, each.whole.box, ids, one_off, each.whole.rle, vector))
        for slot, node in node_of[number].items():
            own = each.instance.tokens[each.slots == slot]
            leaves.append(torch.stack([own, torch.full_like(own, id_of[node]), torch.zeros_like(own)], 1))
    token, part, slot_in_part = to_numpy(torch.cat(leaves)).T
    rows, columns = words.shape
    xy = (np.stack([token % columns, token // columns], 1) + 0.5) / [columns, rows]
    xy = box[:2] + xy * np.subtract(box[2:], box[:2])
    sizes, word = np.zeros(len(token), np.float32), to_numpy(words).ravel()[token]
    return tuple(objects), tuple(parts), Leaves(xy.round(1).astype(np.float32), sizes, word, part, slot_in_part)


def _node(rule: int, level: int, rle: Rle, box: Box, scale: float, gain: float) -> Part:
    x, y = (box[0] + box[2]) / 2, (box[1] + box[3]) / 2
    return Part(-1, rule, level, None, x, y, round(scale, 3), box, round(gain, 2), rle)
