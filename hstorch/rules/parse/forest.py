"""The trees of a batch (section 4.1 of the rule paper): candidates, DAGs, the solver, and back to tensors."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from hstorch.ops.batch import Batch
from hstorch.rules.grammar import Grammar
from hstorch.rules.nodes import Nodes
from hstorch.rules.parse.candidates import candidates_among, find_candidates
from hstorch.rules.parse.dags import ImageDag, build_dags
from hstorch.runtime.arrays import to_torch
from hstorch.runtime.compiled import compiled
from hstorch.runtime.threads import side_by_side
from hstorch.settings.rules import RuleSettings, SolverSettings
from hstorch.steiner.dag import ROOT, UNUSED, Dag, Floats, Ints, Tree
from hstorch.steiner.solve import solve


@dataclass(frozen=True)
class Forest(Batch):
    nodes: Nodes  # (B, M) words, then every candidate
    parent: Tensor  # (B, M) a node's index, ROOT or UNUSED
    slot: Tensor  # (B, M) the slot that a node fills in its parent's rule
    gain: Tensor  # (B, M) what the arc into a node adds to the tree's gain


@dataclass(frozen=True)
class Solution:
    forest: Forest
    dags: list[Dag]
    trees: list[Tree]
    mirrored: list[bool]
    candidates: Nodes  # (B, views, R, P)


def parse_views(views: Nodes, grammar: Grammar, settings: RuleSettings, solver: SolverSettings) -> Solution:
    """Parses words (B, views, N), and keeps for each image the view whose tree gains most."""
    images, count, words = views.symbol.shape
    nodes, levels = find_candidates(views.map(lambda tensor: tensor.flatten(0, 1)), grammar, settings)
    dags = build_dags(nodes, levels, grammar, words)
    trees = side_by_side(views.symbol.device, lambda image: solve(image.dag, solver), dags)

    view = np.array([tree.gain for tree in trees]).reshape(images, count).argmax(1)
    rows = np.arange(images) * count + view
    dags, trees = [dags[row] for row in rows], [trees[row] for row in rows]
    forest = to_forest(nodes[to_torch(rows, nodes.xy.device)], dags, trees, grammar)
    candidates = candidates_among(nodes, grammar, settings.peaks).map(
        lambda tensor: tensor.unflatten(0, (images, count))
    )
    return Solution(forest, [image.dag for image in dags], trees, (view > 0).tolist(), candidates)


def to_forest(nodes: Nodes, dags: list[ImageDag], trees: list[Tree], grammar: Grammar) -> Forest:
    parent, slot = np.full((2, *nodes.symbol.shape), UNUSED, np.int32)
    gain = np.zeros(parent.shape, np.float32)
    for row, (image, tree) in enumerate(zip(dags, trees, strict=True)):
        dag = image.dag
        _fill(parent[row], slot[row], gain[row], tree.arc, image.node, image.slot, dag.tail, *dag.gains())

    parents, slots, gains = (to_torch(array, nodes.xy.device) for array in (parent, slot, gain))
    left_out = nodes.valid & (nodes.symbol < grammar.words) & (parents == UNUSED)
    return Forest(nodes, parents.masked_fill(left_out, ROOT), slots, gains)


@compiled
def _fill(
    parent: Ints, slot: Ints, gain: Floats, arcs: Ints, nodes: Ints, slots: Ints, tail: Ints, *gains: Floats
) -> None:
    """One row of a Forest, from a Tree, its ImageDag and the gains of the root's arcs and of the others."""
    for number, node in enumerate(nodes):
        arc = arcs[number]
        if arc == ROOT:
            parent[node], gain[node] = ROOT, gains[0][number]
        elif arc != UNUSED:
            parent[node], slot[node], gain[node] = nodes[tail[arc]], slots[arc], gains[1][arc]
