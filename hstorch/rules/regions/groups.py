"""Level 3: objects that recur together, such as a rider on a bicycle. A group is a star around one of them."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hstorch.ops.flat import saved
from hstorch.rules.regions.stars import log_normal
from hstorch.runtime.arrays import to_numpy
from hstorch.settings.rules import SolverSettings
from hstorch.steiner.dag import ROOT, Dag
from hstorch.steiner.solve import solve


@dataclass(frozen=True)
class Group:
    rule: int  # among the groups
    members: dict[int, int]  # the object in each filled slot; slot 0 has the anchor
    gain: float  # apart from its members' own


@dataclass(frozen=True)
class Groups:
    """Slot 0 holds the anchor. Offsets are from its middle, in units of the square root of its box's area."""

    kind: Tensor = saved("kind")  # (G, S) NONE in an empty slot
    probability: Tensor = saved("probability")  # (G, S)
    mean: Tensor = saved("mean")  # (G, S, 2)
    covariance: Tensor = saved("covariance")  # (G, S, 2, 2)
    log_chance: Tensor = saved("log_chance")  # (G, S) the density of that kind at that offset, by chance

    def find(self, kinds: Tensor, boxes: Tensor, solver: SolverSettings) -> list[Group]:
        """The Steiner tree over a photo's objects, from their kinds (N,) and boxes (N, 4)."""
        rule, anchor = (self.kind[:, :1] == kinds).nonzero().unbind(1)
        if not len(rule):
            return []
        offsets = offsets_from(boxes[anchor], boxes)[:, None] - self.mean[rule][:, :, None]
        odds = (self.probability.logit() - self.log_chance)[rule][..., None]
        gains = odds + log_normal(offsets, self.covariance[rule][:, :, None])
        gains = gains.where(self.kind[rule][..., None] == kinds, 0.0).clamp(min=0)
        # A group can't pay without its anchor: the anchor's arc gains a deposit that opening the group costs.
        rows, deposit = torch.arange(len(rule), device=rule.device), 1 + float(gains[:, 1:].amax(2).sum(1).max())
        gains[:, 0], gains[rows, :, anchor] = 0, 0
        gains[rows, 0, anchor] = deposit
        opening = deposit - (-self.probability[rule, 1:]).log1p().sum(1)

        tail, slot, head = to_numpy(gains.nonzero()).T
        root_cost = np.append(np.full(len(kinds), deposit), to_numpy(opening))
        cost = deposit - to_numpy(gains.double())[tail, slot, head]
        dag = Dag(len(kinds), root_cost, len(kinds) + tail, head.copy(), tail * gains.shape[1] + slot, cost)
        arc = solve(dag, solver).arc
        used, groups = arc[arc >= 0], []
        for number in np.flatnonzero(arc[len(kinds) :] == ROOT):
            own = np.sort(used[tail[used] == number])
            if len(own) > 1 and slot[own[0]] == 0:
                members = dict(zip(slot[own].tolist(), head[own].tolist(), strict=True))
                groups.append(Group(int(rule[number]), members, float((deposit - cost[own]).sum() - opening[number])))
        return groups


def offsets_from(anchors: Tensor, others: Tensor) -> Tensor:
    """(A, N, 2) Of boxes (N, 4) from boxes (A, 4)."""
    here, there = ((boxes[:, :2] + boxes[:, 2:]) / 2 for boxes in (anchors, others))
    return (there - here[:, None]) / (anchors[:, 2:] - anchors[:, :2]).prod(1).sqrt()[:, None, None]
