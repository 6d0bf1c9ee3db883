"""The parse trees of a batch of images: candidates, DAGs, the solver, and back to tensors."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import torch
from torch import Tensor

from hstorch.rules.candidates import find_candidates
from hstorch.rules.dags import ImageDag, build_dags
from hstorch.rules.grammar import Grammar
from hstorch.rules.nodes import Nodes
from hstorch.runtime.arrays import to_torch
from hstorch.settings.rules import RuleSettings, SolverSettings
from hstorch.steiner.dag import ROOT, UNUSED, Tree
from hstorch.steiner.solve import solve


@dataclass(frozen=True)
class Forest:
    nodes: Nodes  # (B, M) words, then every candidate
    parent: Tensor  # (B, M) a node's index, ROOT or UNUSED
    slot: Tensor  # (B, M) the slot that a node fills in its parent's rule
    gain: Tensor  # (B, M) what the arc into a node adds to the tree's gain

    @classmethod
    def cat(cls, batches: "list[Forest]") -> Self:
        tensors = (torch.cat([getattr(batch, field.name) for batch in batches]) for field in fields(cls)[1:])
        return cls(Nodes.cat([batch.nodes for batch in batches], dim=0), *tensors)


def parse_words(
    words: Nodes, grammar: Grammar, settings: RuleSettings, solver: SolverSettings
) -> tuple[Forest, list[ImageDag], list[Tree]]:
    nodes, levels = find_candidates(words, grammar, settings)
    dags = build_dags(nodes, levels, grammar, words.symbol.shape[1])
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        trees = list(pool.map(lambda image: solve(image.dag, solver), dags))

    parent, slot = np.full((2, *nodes.symbol.shape), UNUSED)
    gain = np.zeros(parent.shape, np.float32)
    for row, (image, tree) in enumerate(zip(dags, trees, strict=True)):
        root_gain, arc_gain = image.dag.gains()
        at_root, arc = tree.arc == ROOT, tree.arc[tree.arc >= 0]
        child = image.node[image.dag.head[arc]]
        parent[row, image.node[at_root]], gain[row, image.node[at_root]] = ROOT, root_gain[at_root]
        parent[row, child], gain[row, child] = image.node[image.dag.tail[arc]], arc_gain[arc]
        slot[row, child] = image.slot[arc]

    parents, slots, gains = (to_torch(array, nodes.xy.device) for array in (parent, slot, gain))
    left_out = nodes.valid & (nodes.symbol < grammar.words) & (parents == UNUSED)
    return Forest(nodes, parents.masked_fill(left_out, ROOT), slots, gains), dags, trees
