"""Which rules die, besides those that are found too seldom."""

import torch
from torch import Tensor

from hstorch.rules.children import reach
from hstorch.rules.forest import Forest
from hstorch.rules.grammar import Grammar
from hstorch.runtime.arrays import to_numpy, to_torch
from hstorch.settings.rules import RuleSettings
from hstorch.steiner.dag import UNUSED

import os
SAME_PLACE = float(os.environ.get("SP",0.3))  # of a rule's reach


def without_twins(
    alive: Tensor, forest: Forest, image: Tensor, node: Tensor, grammar: Grammar, settings: RuleSettings
) -> Tensor:
    """(R,) Of the living rules, those whose best parts, at image and node (P,), a more used rule can't stand in for.

    Twins would split one kind of object between them, and like images would then get unlike trees.
    """
    if not len(grammar):
        return alive
    nodes, first = forest.nodes, forest.parent.shape[1] - len(grammar) * settings.peaks
    own, rivals = nodes[image, node], nodes[:, first:][image]
    rule = own.symbol - grammar.words
    radius = SAME_PLACE * reach(grammar.level[rule], settings) * own.log_size.exp()
    near = rivals.valid & ((rivals.xy - own.xy[:, None]).norm(dim=2) < radius[:, None])
    offered = (rivals.gain.clamp(min=0) * near).unflatten(1, (len(grammar), -1)).amax(2)  # (P, R)
    matched = (offered / own.gain[:, None].clamp(min=1)).clamp(max=1)
    member = (rule == torch.arange(len(grammar), device=rule.device)[:, None]).float()  # (R, P)
    cover = member @ matched / member.sum(1, keepdim=True).clamp(min=1)
    twin = to_numpy((cover > torch.where(grammar.level==1,float(os.environ.get("T1",settings.twin_share)),settings.twin_share)[:,None]) & (grammar.level[:, None] == grammar.level))

    uses = (forest.parent[:, first:] != UNUSED).unflatten(1, (len(grammar), -1)).any(2).sum(0)
    kept = to_numpy(torch.zeros_like(alive))
    for candidate, lives in zip(*map(to_numpy, (order := uses.argsort(descending=True, stable=True), alive[order])), strict=True):
        kept[candidate] = lives and not (twin[candidate] & kept).any()
    return to_torch(kept, alive.device)


def bury(grammar: Grammar, alive: Tensor) -> Grammar:
    """Removes the dead rules, and then each rule that has fewer than two children from the level below its own."""
    while True:
        alive = alive & ((grammar.symbol_level[grammar.symbol] == grammar.level[:, None] - 1).sum(1) >= 2)
        if alive.all():
            return grammar
        grammar, alive = grammar.select(alive), alive[alive]
