"""The Steiner tree of one photo: the root opens objects, an object has one part in each slot, and parts take tokens."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hstorch.runtime.compiled import compiled
from hstorch.settings.rules import SolverSettings
from hstorch.steiner.dag import ROOT, Dag, Floats, Ints
from hstorch.steiner.solve import solve

JOIN = 0.6  # the cosine of neighbouring tokens at which one continues the other
LIMB = 0.8  # how far an object may be continued, over the square root of its area
STEPS = ((0, 1), (1, -1), (1, 0), (1, 1))  # down and across, to half of a token's neighbours


class Hypotheses(NamedTuple):
    """Candidates with their tokens dealt out to parts."""

    cost: NDArray[Any]  # (K,) of opening each
    part_gains: NDArray[Any]  # (K, S)
    owner: Ints  # (T,) each token's hypothesis, ascending
    slot: Ints  # (T,)
    token: Ints  # (T,) in the flat grid
    gain: NDArray[Any]  # (T,)


class Solved(NamedTuple):
    dag: Dag
    owner: Ints  # (tokens,) the hypothesis that has each token of the grid, or -1
    token_gains: Floats  # (tokens,)
    gains: Floats  # (K,) of each one's subtree; 0 if it is not in the tree


def solve_tree(hypotheses: Hypotheses, tokens: int, solver: SolverSettings) -> Solved:
    """`tokens` is the size of the grid."""
    terminals, of_node, root_cost, tail, head, cost = _arcs(hypotheses, tokens)
    dag = Dag(len(terminals), root_cost, tail, head, np.arange(len(tail)), cost)
    arc = solve(dag, solver).arc
    return Solved(dag, *_owners(arc, *dag.gains(), tail, terminals, of_node, len(hypotheses.cost), tokens))


@compiled
def _arcs(of: Hypotheses, tokens: int) -> tuple[Ints, Ints, Floats, Ints, Ints, Floats]:
    """Tokens, then parts, then objects: each terminal's token, each node's hypothesis, and the fields of a Dag."""
    (count, slots), leaves, background = of.part_gains.shape, len(of.token), 0.0
    node, sizes = np.zeros(tokens, np.int64), np.zeros(count * slots, np.int64)
    for leaf in range(leaves):
        node[of.token[leaf]] = 1
        sizes[of.owner[leaf] * slots + of.slot[leaf]] += 1
        background = max(background, of.gain[leaf])
    terminals, parts = np.flatnonzero(node), np.flatnonzero(sizes)
    objects, arcs = len(terminals) + len(parts), leaves + len(parts)
    # A token under the root costs as much as the best arc gains, which keeps the tokens' arcs from costing less than 0.
    root_cost, of_node = np.full(objects + count, background), np.full(objects + count, -1)
    tail, head, cost, ends = np.empty(arcs, np.int64), np.empty(arcs, np.int64), np.empty(arcs), np.empty_like(sizes)
    for number, token in enumerate(terminals):
        node[token] = number
    for owner in range(count):
        root_cost[objects + owner], of_node[objects + owner] = of.cost[owner], owner
    start = 0
    for number, part in enumerate(parts):
        (owner, slot), own, arc = divmod(part, slots), len(terminals) + number, leaves + number
        root_cost[own], of_node[own] = 1 + background * len(terminals), owner  # more than a part alone could gain
        tail[arc], head[arc], cost[arc] = objects + owner, own, -of.part_gains[owner, slot]
        tail[start : start + sizes[part]] = own
        ends[part], start = start, start + sizes[part]
    for leaf in range(leaves):
        part = of.owner[leaf] * slots + of.slot[leaf]
        head[ends[part]], cost[ends[part]] = node[of.token[leaf]], background - of.gain[leaf]
        ends[part] += 1
    return terminals, of_node, root_cost, tail, head, cost


@compiled
def _owners(
    arc: Ints, root_gain: Floats, arc_gain: Floats, tail: Ints, terminals: Ints, of_node: Ints, count: int, tokens: int
) -> tuple[Ints, Floats, Floats]:
    """The last fields of Solved, from the arc into each node."""
    owner, token_gains, gains, objects = np.full(tokens, -1), np.zeros(tokens), np.zeros(count), len(arc) - count
    for used in arc:
        if used >= 0:
            gains[of_node[tail[used]]] += arc_gain[used]
    for each in range(count):
        gains[each] = gains[each] + root_gain[objects + each] if arc[objects + each] == ROOT else 0.0
    for node, token in enumerate(terminals):
        if arc[node] >= 0 and gains[of_node[tail[arc[node]]]] > 0:
            owner[token], token_gains[token] = of_node[tail[arc[node]]], arc_gain[arc[node]]
    return owner, token_gains, gains


@compiled
def continued(owner: Ints, things: NDArray[np.bool_], likeness: NDArray[Any], count: int) -> Ints:
    """(rows, columns) Gives each unexplained token of the foreground to the object of its likest neighbour, in turn.

    A thin limb doesn't pay for the box that would hold it, but is still the object's. `likeness` (4, rows, columns)
    has each token's cosine with those at STEPS from it.
    """
    (rows, columns), owner, areas = owner.shape, owner.copy(), np.zeros(count)
    for y, x in np.ndindex(rows, columns):
        if not things[y, x]:
            owner[y, x] = -1
        elif owner[y, x] >= 0:
            areas[owner[y, x]] += 1
    step, grown = 1, True
    while grown:
        before, grown = owner.copy(), False
        for y, x in np.ndindex(rows, columns):
            best = JOIN
            for way in range(8 * (things[y, x] and before[y, x] < 0)):
                (down, across), sign = STEPS[way % 4], 1 if way < 4 else -1
                v, u = y + sign * down, x + sign * across
                if (
                    0 <= v < rows
                    and 0 <= u < columns
                    and before[v, u] >= 0
                    and step**2 <= LIMB**2 * areas[before[v, u]]
                ):
                    cosine = likeness[way, y, x] if way < 4 else likeness[way - 4, v, u]
                    if cosine > best:
                        best, owner[y, x], grown = cosine, before[v, u], True
        step += 1
    return owner
