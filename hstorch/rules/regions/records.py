"""One photo's objects and groups as typed results, in pixels of the original."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hstorch.images.masks import Frame, Runs, encode, union
from hstorch.rules.regions.rules import RegionRules
from hstorch.rules.results import Leaves, Object, Part
from hstorch.runtime.arrays import CPU, to_numpy, to_torch
from hstorch.settings.rules import SolverSettings
from hstorch.steiner.dag import Floats, Ints


class Found(NamedTuple):
    """One photo's objects, the surest first, and their tokens."""

    kind: Ints  # (O,)
    gain: Floats  # (O,)
    score: Floats  # (O,)
    vector: NDArray[np.float32]  # (O, D)
    part_gains: Floats  # (O, S)
    label: Ints  # (T,) its object times S, plus its slot
    word: Ints  # (T,)
    xy: NDArray[np.float32]  # (T, 2) in the original


class Record(NamedTuple):
    objects: tuple[Object, ...]
    parts: tuple[Part, ...]
    leaves: Leaves
    rules: Ints  # (nodes,) of the parts
    slots: tuple[Ints, Ints]  # the rule and the slot of each arc between them


@dataclass(frozen=True)
class Recorder:
    rules: RegionRules  # on the host
    solver: SolverSettings

    @cached_property
    def _arrays(self) -> tuple[Ints, Floats]:
        """Once for a batch, since each call of torch lets another thread take the interpreter."""
        return to_numpy(self.rules.stars.part), to_numpy(self.rules.stars.extent)

    def __call__(self, found: Found, runs: Runs, frame: Frame) -> Record:
        """The nodes are numbered from the highest gain. One that the photo's edges leave nothing of is dropped."""
        stars, (count, slots) = self.rules.stars, found.part_gains.shape
        part_rules, extents = self._arrays
        wholes = encode(runs._replace(mask=runs.mask // slots), count, frame)
        pieces = encode(runs, count * slots, frame)
        shown, labels = wholes.shown, pieces.shown
        (owner, slot), kind = np.divmod(labels, slots), found.kind[shown]
        parent = shown.searchsorted(owner)
        rule = np.concatenate([len(stars.words) + kind, part_rules[kind[parent], slot]])
        shares = np.concatenate([wholes.shares, pieces.shares])
        nodes = _Nodes(
            rule.tolist(),
            [2] * len(shown) + [1] * len(labels),
            [-1] * len(shown) + parent.tolist(),
            [-1] * len(shown) + slot.tolist(),
            np.sqrt(shares / extents[rule]).round(3).tolist(),
            wholes.boxes + pieces.boxes,
            np.concatenate([found.gain[shown], found.part_gains.ravel()[labels]]).round(2).tolist(),
            wholes.rles + pieces.rles,
        )
        if len(self.rules.groups.kind):
            self._group(nodes, kind)

        order = sorted(range(len(nodes.rule)), key=lambda node: (-nodes.gain[node], -nodes.level[node]))
        ids: list[Any] = [*np.argsort(order).tolist(), None]
        parts, members = [], list[list[int]]([] for _ in shown)
        for id, node in enumerate(order):
            (x1, y1, x2, y2), above = nodes.box[node], nodes.parent[node]
            place = ids[above], (x1 + x2) / 2, (y1 + y2) / 2, nodes.scale[node], nodes.box[node]
            parts.append(Part(id, nodes.rule[node], nodes.level[node], *place, nodes.gain[node], nodes.rle[node]))
            if nodes.level[node] == 1:
                members[above].append(id)
        objects = tuple(
            Object(n, own, "", score, nodes.box[n], (ids[n], *members[n]), own == stars.one_off, nodes.rle[n], vector)
            for n, (own, score, vector) in enumerate(
                zip(kind.tolist(), found.score[shown].tolist(), found.vector[shown], strict=True)
            )
        )

        id_of = np.full(count * slots, -1)
        id_of[labels] = ids[len(shown) : len(shown) + len(labels)]
        own = np.flatnonzero((part := id_of[found.label]) >= 0)
        leaves = Leaves(found.xy[own], np.zeros(len(own), np.float32), found.word[own], part[own], np.zeros_like(own))
        rule, above, slot = np.array([nodes.rule, nodes.parent, nodes.slot], np.int64)
        return Record(objects, tuple(parts), leaves, rule, (rule[above[above >= 0]], slot[above >= 0]))

    def _group(self, nodes: "_Nodes", kinds: Ints) -> None:
        """Adds the groups among the first nodes, which are objects of those kinds."""
        boxes = to_torch(np.array(nodes.box[: len(kinds)], np.float32).reshape(-1, 4), CPU)
        for group in self.rules.groups.find(to_torch(kinds, CPU), boxes, self.solver):
            members: Sequence[int] = list(group.members.values())
            for slot, member in group.members.items():
                nodes.parent[member], nodes.slot[member] = len(nodes.rule), slot
            corners = np.array([nodes.box[member] for member in members])
            box = (*corners[:, :2].min(0).tolist(), *corners[:, 2:].max(0).tolist())
            gain = round(group.gain + sum(nodes.gain[member] for member in members), 2)
            rule, rle = len(self.rules.stars.extent) + group.rule, union([nodes.rle[member] for member in members])
            for column, value in zip(nodes, (rule, 3, -1, -1, nodes.scale[members[0]], box, gain, rle), strict=True):
                column.append(value)


class _Nodes(NamedTuple):
    """The objects, then their parts, then the groups."""

    rule: list[Any]
    level: list[Any]
    parent: list[Any]  # -1 under the root
    slot: list[Any]  # in its parent
    scale: list[Any]
    box: list[Any]
    gain: list[Any]
    rle: list[Any]
