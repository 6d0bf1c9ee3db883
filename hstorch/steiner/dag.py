"""A parse DAG as plain arrays, and a tree in it.

Nodes `0 .. terminals - 1` must be covered. The others are parts, which a tree may leave out. The root has no number:
its arc to each node is that node's `root_cost`. Two constraints go beyond a plain Steiner tree: a slot holds at most
one arc, and a part in the tree has at least one child.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from hstorch.runtime.compiled import compiled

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
        return _gains(self.terminals, self.root_cost, self.head, self.cost)

    def pieces(self, size: int) -> Iterator[tuple["Dag", Ints, Ints]]:
        """DAGs that only the root joins, of about `size` nodes where it falls apart, each with its nodes and arcs."""
        links = coo_array((np.ones(len(self.tail)), (self.tail, self.head)), (self.nodes,) * 2)
        component = connected_components(links, directed=False)[1]
        piece = (np.bincount(component).cumsum() // size)[component]
        for number in np.unique(piece):
            nodes, arcs = np.flatnonzero(piece == number), np.flatnonzero(piece[self.tail] == number)
            ends = nodes.searchsorted(self.tail[arcs]), nodes.searchsorted(self.head[arcs])
            terminals = int(nodes.searchsorted(self.terminals))
            yield Dag(terminals, self.root_cost[nodes], ends[0], ends[1], self.slot[arcs], self.cost[arcs]), nodes, arcs


@dataclass(frozen=True)
class Tree:
    arc: Ints  # (nodes,) the arc into each node: its index, ROOT or UNUSED
    cost: float
    gain: float  # over the tree that has no parts
    proven: bool = False  # known to be optimal

    @classmethod
    def of(cls, dag: Dag, arc: Ints, proven: bool = False) -> "Tree":
        gain = _total(arc, *dag.gains())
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
        tail, head, slot = map(np.ascontiguousarray, (dag.tail, dag.head, dag.slot))
        return cls(dag.terminals, *dag.gains(), tail, head, *_adjacency(dag.nodes, tail, head, slot))


# A DAG is small, so NumPy would spend its time on the calls, and hold the interpreter's lock meanwhile.
@compiled
def _gains(terminals: int, root_cost: Floats, head: Ints, cost: Floats) -> tuple[Floats, Floats]:
    root_gain, arc_gain = np.zeros(len(root_cost)), np.zeros(len(cost))
    for part in range(terminals, len(root_cost)):
        root_gain[part] -= root_cost[part]
    for arc in range(len(cost)):
        arc_gain[arc] = (root_cost[head[arc]] if head[arc] < terminals else 0.0) - cost[arc]
    return root_gain, arc_gain


@compiled
def _total(arc: Ints, root_gain: Floats, arc_gain: Floats) -> float:
    total = 0.0
    for node in range(len(arc)):
        if arc[node] != UNUSED:
            total += root_gain[node] if arc[node] == ROOT else arc_gain[arc[node]]
    return total


@compiled
def _adjacency(nodes: int, tail: Ints, head: Ints, given: Ints) -> tuple[Ints, Ints, Ints, Ints, Ints]:
    """The last five fields of Graph, by counting."""
    slot, entries, first_arc = np.empty_like(head), np.empty_like(head), np.zeros(len(head) + 1, np.int64)
    first_slot, first_entry, slots = np.zeros(nodes + 1, np.int64), np.zeros(nodes + 1, np.int64), 0
    for arc in range(len(head)):
        if arc == 0 or given[arc] != given[arc - 1]:
            slots += 1
            first_slot[tail[arc] + 1] += 1
        slot[arc], first_arc[slots] = slots - 1, arc + 1
        first_entry[head[arc]] += 1
    for node in range(nodes):
        first_slot[node + 1] += first_slot[node]
        first_entry[node + 1] += first_entry[node]
    for arc in range(len(head) - 1, -1, -1):  # which takes each node's entry from the end of its range to the start
        first_entry[head[arc]] -= 1
        entries[first_entry[head[arc]]] = arc
    return slot, first_slot, first_arc[: slots + 1], first_entry, entries
