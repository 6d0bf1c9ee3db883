"""The rule paper's solver: the recursive greedy algorithm of Charikar et al. (1998), then the paper's repair.

Level 1 joins a node to its nearest terminals by shortest paths. Level i repeatedly adds the bundle with the least
cost per terminal, where a bundle is a path to some node and a level i - 1 tree below it. The original runs level
i - 1 anew for every number of terminals; this runs it once and takes the best prefix of the bundles that it chose.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hstorch.runtime.compiled import compiled
from hstorch.steiner.dag import ROOT, UNUSED, Dag, Floats, Graph, Ints, Tree

Mask = NDArray[np.bool_]


class Closure(NamedTuple):
    """Shortest paths. Sources are the parts and, in the last row, the root."""

    terminals: int
    distance: Floats  # (sources, nodes)
    last_arc: Ints  # (sources, nodes) the path's final arc, or ROOT
    nearest: Ints  # (sources, terminals) terminals by distance


class Bundle(NamedTuple):
    cost: float
    covered: Ints
    paths: list[tuple[int, Ints]]  # a source's row, and the nodes that it is joined to

    @property
    def density(self) -> float:
        return self.cost / len(self.covered) if len(self.covered) else np.inf


def solve_charikar(dag: Dag, level: int) -> Tree:
    graph = Graph.of(dag)
    # The algorithm needs weights that aren't negative. Each terminal's arcs may shift together, and giving all root
    # arcs one weight lets a bundle's density measure its gain. Arcs into parts can only be clipped.
    shift = np.where(np.arange(dag.nodes) < dag.terminals, graph.gain.max(initial=0), 0)
    root_weight, weight = (shift - graph.root_gain).clip(0), (shift[dag.head] - graph.gain).clip(0)
    distance, last_arc = _shortest_paths(graph, root_weight, weight)
    closure = Closure(dag.terminals, distance, last_arc, distance[:, : dag.terminals].argsort(axis=1, kind="stable"))

    arc = np.where(np.arange(dag.nodes) < dag.terminals, ROOT, UNUSED)
    entered = np.zeros(dag.nodes, bool)
    for bundle in _cover(closure, level, len(distance) - 1, np.ones(dag.terminals, bool)):
        for source, targets in bundle.paths:
            _follow(graph, last_arc[source], targets, arc, entered)
    return Tree.of(dag, _repair(graph, arc))


def _cover(closure: Closure, level: int, source: int, wanted: Mask) -> list[Bundle]:
    """Bundles below a source that cover the wanted terminals within its reach, in the order chosen."""
    wanted = wanted.copy()
    bundles: list[Bundle] = []
    reach = closure.distance[source, closure.terminals :]
    below = [part for part in np.flatnonzero(np.isfinite(reach)).tolist() if part != source] if level > 1 else []
    # Covering terminals only makes other bundles worse, so an old density is a bound that spares most recomputation.
    bound = np.zeros(len(below))
    while True:
        best = _best_bundle(closure, 1, source, 0.0, wanted)
        for index in bound.argsort(kind="stable"):
            if bound[index] >= best.density:
                break
            part = below[index]
            bundle = _best_bundle(closure, level - 1, part, reach[part], wanted)
            bound[index] = bundle.density
            if bundle.density < best.density:
                best = bundle._replace(paths=[(source, np.array([closure.terminals + part])), *bundle.paths])
        if not len(best.covered):
            return bundles
        wanted[best.covered] = False
        bundles.append(best)


def _best_bundle(closure: Closure, level: int, source: int, toll: float, wanted: Mask) -> Bundle:
    """The tree below a source with the least cost per terminal, counting the `toll` for getting there."""
    if level == 1:
        cost, covered = _nearest_terminals(closure.distance[source], closure.nearest[source], toll, wanted)
        return Bundle(cost, covered, [(source, covered)])
    best = prefix = Bundle(toll, np.empty(0, np.int64), [])
    for bundle in _cover(closure, level, source, wanted):
        prefix = Bundle(
            prefix.cost + bundle.cost, np.append(prefix.covered, bundle.covered), prefix.paths + bundle.paths
        )
        if prefix.density < best.density:
            best = prefix
    return best


@compiled
def _nearest_terminals(distance: Floats, nearest: Ints, toll: float, wanted: Mask) -> tuple[float, Ints]:
    covered, count, cost = np.empty(len(nearest), np.int64), 0, toll
    for terminal in nearest:
        if np.isinf(distance[terminal]) or (count > 0 and distance[terminal] > cost / count + 1e-9):
            break
        if wanted[terminal]:
            covered[count], count, cost = terminal, count + 1, cost + distance[terminal]
    return cost, covered[:count]


@compiled
def _shortest_paths(graph: Graph, root_weight: Floats, weight: Floats) -> tuple[Floats, Ints]:
    nodes = len(root_weight)
    parts = nodes - graph.terminals
    distance, last_arc = np.full((parts + 1, nodes), np.inf), np.full((parts + 1, nodes), UNUSED)
    distance[parts], last_arc[parts] = root_weight, ROOT
    for source in range(parts + 1):
        if source < parts:
            distance[source, graph.terminals + source] = 0.0
        for arc in range(len(weight) - 1, -1, -1):  # from the highest tail down, which is a topological order
            through = distance[source, graph.tail[arc]] + weight[arc]
            if through < distance[source, graph.head[arc]]:
                distance[source, graph.head[arc]], last_arc[source, graph.head[arc]] = through, arc
    return distance, last_arc


@compiled
def _follow(graph: Graph, last_arc: Ints, targets: Ints, arc: Ints, entered: Mask) -> None:
    """Adds the paths to the targets, each only as far back as the tree so far, so that a node keeps one parent."""
    for target in targets:
        node = target
        while not entered[node] and last_arc[node] != UNUSED:
            arc[node], entered[node] = last_arc[node], True
            if arc[node] != ROOT:
                node = graph.tail[arc[node]]


@compiled
def _repair(graph: Graph, arc: Ints) -> Ints:
    """Keeps the likeliest child of each slot, gives the others to the root, and drops parts left without a child."""
    for part in range(graph.terminals, len(arc)):
        childless = True
        for slot in range(graph.first_slot[part], graph.first_slot[part + 1]):
            kept, most = -1, -np.inf
            for candidate in range(graph.first_arc[slot], graph.first_arc[slot + 1]):
                child = graph.head[candidate]
                if arc[child] == candidate:
                    arc[child] = ROOT
                    if graph.gain[candidate] - graph.root_gain[child] > most:
                        kept, most = candidate, graph.gain[candidate] - graph.root_gain[child]
            if kept >= 0:
                arc[graph.head[kept]], childless = kept, False
        if childless:
            arc[part] = UNUSED
    return arc
