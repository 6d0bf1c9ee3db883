"""The optimal tree, as an integer program."""

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import csr_array, sparray, vstack

from hstorch.steiner.dag import ROOT, UNUSED, Dag, Graph, Ints, Tree


def solve_exact(dag: Dag, time_limit: float, fallback: Tree) -> Tree:
    """If the seconds run out first, the result is the better of the best tree so far and `fallback`, unproven.

    There is one binary variable for each node's root arc, then one for each other arc.
    """
    background = np.where(np.arange(dag.nodes) < dag.terminals, ROOT, UNUSED)
    if len(dag.cost) == 0:
        return Tree.of(dag, background, proven=True)
    graph = Graph.of(dag)
    nodes, arcs = np.arange(dag.nodes), dag.nodes + np.arange(len(dag.cost))

    def sums(row: Ints, variable: Ints, rows: int) -> sparray:
        return csr_array((np.ones(len(row)), (row, variable)), shape=(rows, dag.nodes + len(arcs)))

    entered = sums(np.append(nodes, dag.head), np.append(nodes, arcs), dag.nodes)
    # The second grouping, by part and child, is implied for integers but makes the relaxation much tighter.
    groupings = (graph.slot, dag.tail * dag.nodes + dag.head)
    groups = (np.unique(key, return_index=True, return_inverse=True) for key in groupings)
    one_if_entered = vstack([sums(group, arcs, len(first)) - entered[dag.tail[first]] for _, first, group in groups])
    has_child = (sums(dag.tail, arcs, dag.nodes) - entered)[dag.terminals :]
    result = milp(
        -np.append(graph.root_gain, graph.gain),
        integrality=1,
        bounds=Bounds(0, 1),
        constraints=[
            LinearConstraint(entered, lb=nodes < dag.terminals, ub=1),
            LinearConstraint(one_if_entered, ub=0),
            LinearConstraint(has_child, lb=0),
        ],
        options={"time_limit": time_limit, "mip_rel_gap": 0},
    )
    if result.x is None:
        return fallback
    chosen = np.flatnonzero(result.x[arcs] > 0.5)
    arc = np.where(result.x[nodes] > 0.5, ROOT, UNUSED)
    arc[dag.head[chosen]] = chosen
    tree = Tree.of(dag, arc, proven=bool(result.success))
    return tree if tree.proven or tree.gain >= fallback.gain else fallback
