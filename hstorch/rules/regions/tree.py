"""The Steiner tree of one photo: the root opens objects, an object has one part in each slot, and parts take tokens."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hstorch.rules.regions.stars import Stars
from hstorch.rules.regions.votes import Candidate
from hstorch.runtime.arrays import CPU, to_numpy
from hstorch.settings.rules import SolverSettings
from hstorch.steiner.dag import ROOT, Dag, Floats, Ints
from hstorch.steiner.solve import solve


@dataclass(frozen=True)
class Hypothesis:
    """A candidate with its tokens dealt out to parts."""

    candidate: Candidate
    cost: float  # of opening it
    part: Ints  # (n,) of each of the candidate's tokens, from 0
    part_gains: Floats  # (parts,)

    @classmethod
    def whole(cls, candidate: Candidate) -> "Hypothesis":
        """With a single part, for the time before any are learnt."""
        return cls(candidate, candidate.cost, np.zeros(len(candidate.tokens), np.int64), np.zeros(1))

    @classmethod
    def of_kind(cls, candidate: Candidate, kind: int, projected: Tensor, stars: Stars) -> "Hypothesis":
        """`projected` (rows, columns, d) are the photo's tokens."""
        own, columns = projected.flatten(0, 1)[candidate.tokens], projected.shape[1]
        slots, part = stars.affinity(kind, own - own.mean(0)).argmax(1).unique(return_inverse=True)
        offsets = offsets_in(candidate.box, candidate.tokens, columns)
        middles = offsets.new_zeros(len(slots), 2).index_add_(0, part, offsets) / part.bincount()[:, None]
        gains, absence = stars.gains(kind, slots, middles), stars.absence_cost(kind)
        # Only the tokens decide whether there is an object: the star can speak against a candidate, but not for it.
        absence = max(absence, float(gains.sum()))
        return cls(candidate, candidate.cost + absence, to_numpy(part), to_numpy(gains))


@dataclass(frozen=True)
class Solved:
    dag: Dag
    owner: Ints  # (tokens,) the hypothesis that has each token of the grid, or -1
    token_gains: Floats  # (tokens,)
    gains: Floats  # (hypotheses,) of each one's subtree; 0 if it is not in the tree


def offsets_in(box: Sequence[float], tokens: Tensor, columns: int) -> Tensor:
    """(n, 2) Of tokens (n,) from the middle of a box, in shares of its sides."""
    low, high = torch.tensor(box, device=CPU).view(2, 2)
    return (torch.stack([tokens % columns, tokens // columns], 1) + 0.5 - low) / (high - low) - 0.5


def solve_tree(hypotheses: Sequence[Hypothesis], tokens: int, solver: SolverSettings) -> Solved:
    """`tokens` is the size of the grid."""
    dag, terminals, of_node = _dag(hypotheses)
    arc = solve(dag, solver).arc
    root_gain, arc_gain = dag.gains()
    used = arc[arc >= 0]
    gains = np.bincount(of_node[dag.tail[used]], arc_gain[used], len(hypotheses)).astype(np.float64)
    objects = slice(dag.nodes - len(hypotheses), None)
    gains = np.where(arc[objects] == ROOT, gains + root_gain[objects], 0)
    owner, token_gains, leaves = np.full(tokens, -1), np.zeros(tokens), used[dag.head[used] < dag.terminals]
    leaves = leaves[gains[of_node[dag.tail[leaves]]] > 0]
    owner[terminals[dag.head[leaves]]] = of_node[dag.tail[leaves]]
    token_gains[terminals[dag.head[leaves]]] = arc_gain[leaves]
    return Solved(dag, owner, token_gains, gains)


def _dag(hypotheses: Sequence[Hypothesis]) -> tuple[Dag, Ints, Ints]:
    """Tokens, then parts, then objects. Also each terminal's token (terminals,) and each node's hypothesis (nodes,)."""

    def joined(arrays: list[Ints] | list[Floats], dtype: type) -> Ints:
        return np.concatenate([np.zeros(0, dtype), *arrays], dtype=dtype)

    counts = np.array([len(each.part_gains) for each in hypotheses], np.int64)
    first_part, of_part = counts.cumsum() - counts, np.repeat(np.arange(len(hypotheses)), counts)
    terminals, head = np.unique(
        joined([to_numpy(each.candidate.tokens) for each in hypotheses], np.int64), return_inverse=True
    )
    tail = joined([each.part + first for each, first in zip(hypotheses, first_part, strict=True)], np.int64)
    gain = joined([to_numpy(each.candidate.gains) for each in hypotheses], np.float64)
    order, parts = tail.argsort(kind="stable"), len(terminals) + np.arange(len(of_part))

    # A token under the root costs as much as the best arc gains, which keeps the tokens' arcs from costing less than 0.
    background = float(gain.max(initial=0))
    orphan = 1 + background * len(terminals)  # more than any part could gain without an object
    root_cost = np.repeat([background, orphan], [len(terminals), len(parts)])
    dag = Dag(
        terminals=len(terminals),
        root_cost=np.append(root_cost, [each.cost for each in hypotheses]),
        tail=np.append(len(terminals) + tail[order], len(root_cost) + of_part),
        head=np.append(head[order], parts),
        slot=np.arange(len(tail) + len(parts)),
        cost=np.append(background - gain[order], -joined([each.part_gains for each in hypotheses], np.float64)),
    )
    return dag, terminals, np.concatenate([np.full(len(terminals), -1), of_part, np.arange(len(hypotheses))])
