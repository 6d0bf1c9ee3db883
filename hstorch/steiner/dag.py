"""A parse DAG as plain arrays, and a tree in it.

Nodes `0 .. terminals - 1` must be covered. The others are parts, which a tree may leave out. The root has no number:
its arc to each node is that node's `root_cost`. Two constraints go beyond a plain Steiner tree: a slot holds at most
one arc, and a part in the tree has at least one child.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]

ROOT = -1
UNUSED = -2


@dataclass(frozen=True)
class Dag:
    """Every arc points to a lower number. Slots are numbered in the order of their parts, and arcs sorted by slot."""

    terminals: int
    root_cost: Floats  # (nodes,)
    tail: Ints  # (arcs,) always a part
    head: Ints  # (arcs,)
    slot: Ints  # (arcs,)
    cost: Floats  # (arcs,)
    offset: float = 0.0  # paid by every tree

    @property
    def nodes(self) -> int:
        return len(self.root_cost)

    @property
    def background_cost(self) -> float:
        """The cost of the tree that has no parts."""
        return self.offset + float(self.root_cost[: self.terminals].sum())

    def gains(self) -> tuple[Floats, Floats]:
        """What each root arc (nodes,) and each other arc (arcs,) saves over the tree that has no parts."""
        baseline = np.where(np.arange(self.nodes) < self.terminals, self.root_cost, 0.0)
        return baseline - self.root_cost, baseline[self.head] - self.cost


@dataclass(frozen=True)
class Tree:
    arc: Ints  # (nodes,) the arc into each node: its index, ROOT or UNUSED
    cost: float
    gain: float  # over the tree that has no parts
    proven: bool = False  # known to be optimal

    @classmethod
    def of(cls, dag: Dag, arc: Ints, proven: bool = False) -> "Tree":
        root_gain, arc_gain = dag.gains()
        gain = float(root_gain[arc == ROOT].sum() + arc_gain[arc[arc >= 0]].sum())
        return cls(arc, dag.background_cost - gain, gain, proven)


class Graph(NamedTuple):
    """A DAG's gains and adjacency, in the form that compiled code takes."""

    terminals: int
    root_gain: Floats  # (nodes,)
    gain: Floats  # (arcs,)
    tail: Ints  # (arcs,)
    head: Ints  # (arcs,)
    slot: Ints  # (arcs,) numbered without gaps
    first_slot: Ints  # (nodes + 1,) node v owns slots first_slot[v] .. first_slot[v + 1] - 1
    first_arc: Ints  # (slots + 1,) likewise, the arcs of each slot
    first_entry: Ints  # (nodes + 1,) likewise, each node's range of `entries`
    entries: Ints  # (arcs,) arc indices, sorted by head

    @classmethod
    def of(cls, dag: Dag) -> "Graph":
        _, starts, slot = np.unique(dag.slot, return_index=True, return_inverse=True)
        entries = np.argsort(dag.head, kind="stable")
        bounds = np.arange(dag.nodes + 1)
        return cls(
            dag.terminals,
            *dag.gains(),
            np.ascontiguousarray(dag.tail),
            np.ascontiguousarray(dag.head),
            slot,
            np.searchsorted(dag.tail[starts], bounds),
            np.append(starts, len(slot)),
            np.searchsorted(dag.head[entries], bounds),
            entries,
        )
