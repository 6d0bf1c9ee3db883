"""The main object's box. Each rule learns where the whole object lies around its parts, and candidates vote.

A box around the words that happened to match would shrink with every missed word and stretch to every stray one.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from hstorch.ops.flat import saved
from hstorch.rules.grammar import Grammar
from hstorch.rules.nodes import Nodes
from hstorch.rules.parse.candidates import candidates_among
from hstorch.rules.parse.forest import Forest

ROUNDS = 4
TRUST_POWER = 4  # a rule for a straight edge fires anywhere along it, and has to count for little
VOTERS = 48
SURROUND = 2.2  # in training, words this far out from a box, relative to its size, may still belong to the object
GAIN_POWER = 3  # words of an object's usual surroundings gain a little too, and must not stretch its box
STRAY = 0.025
SMALLEST = 0.01


@dataclass(frozen=True)
class ObjectBoxes:
    """Candidates are Nodes (B, R, P)."""

    object_box: Tensor = saved("object_box")  # (R, 4) in each rule's own frame
    trust: Tensor = saved("trust")  # (R,) how well a rule's parts predicted the boxes of the training images

    def around(self, candidates: Nodes) -> Tensor:
        """(B, R, P, 4)"""
        return candidates.xy.tile(2) + candidates.log_size.exp()[..., None] * self.object_box[:, None]

    def main(self, candidates: Nodes, grammar: Grammar) -> Tensor:
        """(B, 4) The weighted mean of the candidates' boxes that agree with the best supported one."""
        evidence = (candidates.gain + grammar.threshold[:, None]).clamp(min=0)
        weight = (
            (candidates.gain.clamp(min=0) + 0.01 * evidence) * candidates.valid * self.trust[:, None] ** TRUST_POWER
        )
        weight, voter = weight.flatten(1).topk(min(VOTERS, weight[0].numel()))
        boxes = self.around(candidates).flatten(1, 2).take_along_dim(voter[..., None], 1)
        agreement = overlap(boxes[:, :, None], boxes[:, None]) ** 2 * weight[:, None]
        best = (agreement.sum(2) * (weight > 0)).argmax(1)
        share = agreement.take_along_dim(best[:, None, None], 1)[:, 0, :, None]
        return (share * boxes).sum(1) / share.sum(1).clamp(min=1e-20)

    @classmethod
    def learn(cls, forest: Forest, grammar: Grammar, peaks: int, margin: float) -> Self:
        """Alternates between a box for each training image, around its explained words, and a box for each rule.

        A word stands for the image within `margin` of it.
        """
        candidates, words = candidates_among(forest.nodes, grammar, peaks), slice(-len(grammar) * peaks)
        xy, top = forest.nodes.xy[:, words], _topmost(forest, grammar)
        word_gain = forest.gain[:, words].clamp(min=0) * (forest.parent[:, words] >= 0)
        top_rule = (forest.nodes.symbol.gather(1, top[:, words]) - grammar.words).clamp(min=0)
        totals = torch.zeros_like(top).scatter_add_(
            1, top, (forest.gain * 1024).long()
        )  # whole numbers repeat on a GPU
        gain = candidates.gain.clamp(min=0) * candidates.valid
        best_gain = gain * (gain == gain.amax(2, keepdim=True))

        alone = cls(_spread(grammar.mean, grammar.probability), torch.ones_like(grammar.threshold))
        learnt, box = alone, _spread(xy, word_gain * (top[:, words] == totals.argmax(1, keepdim=True)))
        for _ in range(ROUNDS):
            box = _spread(xy, word_gain * learnt.trust[top_rule] ** TRUST_POWER * _is_near(xy, box[:, None]))
            box = torch.cat([box[:, :2] - margin, box[:, 2:] + margin], 1)[:, None, None]
            weight = (best_gain * _is_near(candidates.xy, box))[..., None]
            seen = (box - candidates.xy.tile(2)) / candidates.log_size.exp()[..., None]
            total = weight.sum((0, 2))
            # A rule that is never near the main object stands for itself.
            learnt = cls(torch.where(total > 0, (weight * seen).sum((0, 2)) / total, alone.object_box), learnt.trust)
            hits = (overlap(learnt.around(candidates), box) * (gain > 0)).sum((0, 2))
            learnt = cls(learnt.object_box, (hits / (gain > 0).sum((0, 2)).clamp(min=1)).clamp(min=0.05))
            box = learnt.main(candidates, grammar)
        return learnt


def _topmost(forest: Forest, grammar: Grammar) -> Tensor:
    """(B, M) Each node's ancestor under the root, or itself."""
    parent = forest.parent.long()
    top = torch.arange(parent.shape[1], device=parent.device).expand_as(parent)
    for _ in grammar.level_spans():
        above = parent.gather(1, top)
        top = torch.where(above >= 0, above, top)
    return top


def _spread(xy: Tensor, weight: Tensor) -> Tensor:
    """(B, 4) The box around points (B, N, 2), without the strays that hold a small share of their weight (B, N)."""
    ordered, order = xy.sort(dim=1, stable=True)
    weight = (weight / weight.amax(1, keepdim=True).clamp(min=1e-20)) ** GAIN_POWER
    before = (weight * 2**20).long()[..., None].expand_as(xy).gather(1, order).cumsum(1)  # whole, to repeat on a GPU
    ends = torch.stack([(before < share * before[:, -1:]).sum(1) for share in (STRAY, 1 - STRAY)], 1)
    low, high = ordered.gather(1, ends).unbind(1)
    middle, half = (low + high) / 2, ((high - low) / (2 - 4 * STRAY)).clamp(min=SMALLEST)
    return torch.cat([middle - half, middle + half], 1)


def _is_near(xy: Tensor, box: Tensor) -> Tensor:
    middle, half = (box[..., :2] + box[..., 2:]) / 2, (box[..., 2:] - box[..., :2]) / 2
    return ((xy - middle).abs() <= SURROUND * half.amax(-1, keepdim=True)).all(-1)


def overlap(a: Tensor, b: Tensor) -> Tensor:
    """Intersection over union, of boxes (..., 4) that broadcast."""
    shared = (torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2])).clamp(min=0).prod(-1)
    return shared / ((a[..., 2:] - a[..., :2]).prod(-1) + (b[..., 2:] - b[..., :2]).prod(-1) - shared).clamp(min=1e-12)
