"""Small random DAGs, and their optimum by enumeration."""

import itertools

import numpy as np

from hstorch.steiner.dag import ROOT, UNUSED, Dag


def random_dag(seed, terminals=5, parts=3):
    """Weights of both signs, slots with several arcs, and parts under parts."""
    random = np.random.default_rng(seed)
    arcs, slot = [], 0
    for part in range(terminals, terminals + parts):
        for _ in range(random.integers(1, 4)):
            for head in random.choice(part, random.integers(1, 3), replace=False):
                arcs.append((part, head, slot))
            slot += 1
    tail, head, slots = np.array(arcs).T
    root_cost = np.append(random.normal(2, 1, terminals), random.uniform(-0.5, 4, parts))
    return Dag(terminals, root_cost, tail, head, slots, random.normal(0, 1.5, len(arcs)), offset=float(random.normal()))


def cost_if_valid(dag, arc):
    """The cost of a choice of one arc into each node, or None if that is no tree."""
    chosen = [a for a in arc if a >= 0]
    parents = {dag.tail[a] for a in chosen}
    valid = (
        all(a != UNUSED for a in arc[: dag.terminals])
        and all(a < 0 or dag.head[a] == node for node, a in enumerate(arc))
        and len({dag.slot[a] for a in chosen}) == len(chosen)
        and parents == {part for part in range(dag.terminals, dag.nodes) if arc[part] != UNUSED}
    )
    if not valid:
        return None
    return dag.offset + sum(dag.root_cost[v] for v, a in enumerate(arc) if a == ROOT) + sum(dag.cost[a] for a in chosen)


def optimum(dag):
    options = [
        [ROOT, *([UNUSED] if node >= dag.terminals else []), *np.flatnonzero(dag.head == node).tolist()]
        for node in range(dag.nodes)
    ]
    return min(cost for arc in itertools.product(*options) if (cost := cost_if_valid(dag, arc)) is not None)
