"""Which rules are pruned: the rare ones, and those that another could stand in for."""

import numpy as np
import torch
from torch import Tensor

from hstorch.rules.grammar import Grammar
from hstorch.rules.learn.children import reach
from hstorch.rules.nodes import Nodes
from hstorch.rules.parse.candidates import candidates_among
from hstorch.runtime.arrays import to_numpy, to_torch
from hstorch.settings.rules import RuleSettings

SAME_PLACE = 0.5  # of a rule's reach


def find_twins(nodes: Nodes, image: Tensor, node: Tensor, grammar: Grammar, settings: RuleSettings) -> Tensor:
    """(R, R) Whether the second rule could stand in for the first at its best parts, which are at image and node (P,).

    Twins split one kind of object between them, so that like images get unlike trees.
    """
    own, rivals = nodes[image, node], candidates_among(nodes, grammar, settings.peaks)[image]
    rule = own.symbol - grammar.words
    radius = SAME_PLACE * reach(grammar.level[rule], settings) * own.log_size.exp()
    near = rivals.valid & ((rivals.xy - own.xy[:, None, None]).square().sum(3) < radius[:, None, None] ** 2)
    matched = ((rivals.gain * near).amax(2) / own.gain[:, None].clamp(min=1)).clamp(0, 1)  # (P, R)
    member = (rule == torch.arange(len(grammar), device=rule.device)[:, None]).float()  # (R, P)
    share = member @ matched / member.sum(1, keepdim=True).clamp(min=1)
    # Overlapping parts make the embedding steadier, so the first level keeps closer twins than the others.
    limit = torch.where(grammar.level == 1, settings.twin_parts, settings.twin_objects)
    return (share > limit[:, None]) & (grammar.level[:, None] == grammar.level)


def survivors(found: Tensor, twins: Tensor, min_images: int) -> Tensor:
    """(R,) Of twins the most used lives on. It counts their images, `found` (B, R), which one alone may be short of."""
    images, is_twin = to_numpy(found).T.copy(), to_numpy(twins)
    kept = np.zeros(len(images), bool)
    for rule in np.argsort(-images.sum(1), kind="stable"):
        heirs = is_twin[rule] & kept
        kept[rule] = not heirs.any()
        images[heirs] |= images[rule]
    return to_torch(kept & (images.sum(1) >= min_images), found.device)


def prune(grammar: Grammar, alive: Tensor) -> Grammar:
    """Removes the dead rules, and then each rule that has fewer than two children from the level below its own."""
    while True:
        alive = alive & ((grammar.symbol_level[grammar.symbol] == grammar.level[:, None] - 1).sum(1) >= 2)
        if alive.all():
            return grammar
        grammar, alive = grammar.select(alive), alive[alive]
