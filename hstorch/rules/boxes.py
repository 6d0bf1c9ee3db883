"""The main object's box. Each rule learns where the whole object lies around its parts, and candidates vote.

A box around the words that happened to match would shrink with every missed word and stretch to every stray one.
"""

import torch
from torch import Tensor

from hstorch.rules.forest import Forest
from hstorch.rules.grammar import Grammar

ROUNDS = 3
TRUST_POWER = 4  # a rule for a straight edge fires anywhere along it, and has to count for little
VOTERS = 48
SURROUND = 1.6  # in training, words this far out from a box, relative to its size, may still belong to the object
SMALLEST = 0.01


def main_boxes(forest: Forest, grammar: Grammar, object_box: Tensor, trust: Tensor, peaks: int) -> Tensor:
    """(B, 4) The weighted mean of the candidates' boxes that agree with the best supported one."""
    centre, scale, gain = _candidates(forest, grammar, peaks)
    boxes = centre + scale * object_box[:, None]
    evidence = (gain + grammar.threshold[:, None]).clamp(min=0)
    weight = (gain.clamp(min=0) + 0.01 * evidence) * trust[:, None] ** TRUST_POWER
    weight, voter = weight.flatten(1).topk(min(VOTERS, weight[0].numel()))
    boxes = boxes.flatten(1, 2).take_along_dim(voter[..., None], 1)
    agreement = _overlap(boxes[:, :, None], boxes[:, None]) ** 2 * weight[:, None]
    best = (agreement.sum(2) * (weight > 0)).argmax(1)
    share = agreement.take_along_dim(best[:, None, None], 1)[:, 0, :, None]
    return (share * boxes).sum(1) / share.sum(1).clamp(min=1e-20)


def learn_object_boxes(forest: Forest, grammar: Grammar, peaks: int) -> tuple[Tensor, Tensor]:
    """Each rule's object box (R, 4) in its own frame, and how well its parts then predict an image's box (R,)."""
    words = forest.parent.shape[1] - len(grammar) * peaks
    xy, parent = forest.nodes.xy[:, :words], forest.parent[:, :words].long()
    word_gain = forest.gain[:, :words].clamp(min=0) * (parent >= 0)
    parent_rule = (forest.nodes.symbol.gather(1, parent.clamp(min=0)) - grammar.words).clamp(min=0)
    centre, scale, gain = _candidates(forest, grammar, peaks)
    gain = gain.clamp(min=0)
    best_gain = gain * (gain == gain.amax(2, keepdim=True))

    trust, box = torch.ones_like(grammar.threshold), _spread(xy, word_gain * _in_best_subtree(forest, grammar)[:, :words])
    for _ in range(ROUNDS):
        box = _spread(xy, word_gain * trust[parent_rule] ** TRUST_POWER * _is_near(xy, box[:, None]))
        own_box = box[:, None, None]
        weight = (best_gain * _is_near(centre[..., :2], own_box))[..., None]
        object_box = (weight * (own_box - centre) / scale).sum((0, 2)) / weight.sum((0, 2)).clamp(min=1e-6)
        # A rule that is never near the main object stands for itself.
        alone = _spread(grammar.mean, grammar.probability)
        object_box = torch.where(weight.sum((0, 2)) > 0, object_box, alone)
        overlap = _overlap(centre + scale * object_box[:, None], own_box) * (gain > 0)
        trust = (overlap.sum((0, 2)) / (gain > 0).sum((0, 2)).clamp(min=1)).clamp(min=0.05)
        box = main_boxes(forest, grammar, object_box, trust, peaks)
    return object_box, trust


def _candidates(forest: Forest, grammar: Grammar, peaks: int) -> tuple[Tensor, Tensor, Tensor]:
    """The centre as x, y, x, y (B, R, P, 4), the scale (B, R, P, 1) and the gain (B, R, P) of every candidate."""
    parts = forest.nodes[:, -len(grammar) * peaks :].map(lambda tensor: tensor.unflatten(1, (len(grammar), peaks)))
    return parts.xy.repeat(1, 1, 1, 2), parts.log_size.exp()[..., None], parts.gain.masked_fill(~parts.valid, -torch.inf)


def _in_best_subtree(forest: Forest, grammar: Grammar) -> Tensor:
    """(B, M) The nodes under the part that gains most."""
    parent = forest.parent.long()
    top = torch.arange(parent.shape[1], device=parent.device).expand_as(parent)
    for _ in grammar.level_spans():
        above = parent.gather(1, top)
        top = torch.where(above >= 0, above, top)
    totals = torch.zeros_like(top).scatter_add_(1, top, (forest.gain * 1024).long())  # whole numbers repeat on a GPU
    return top == totals.argmax(1, keepdim=True)


def _spread(xy: Tensor, weight: Tensor) -> Tensor:
    """(B, 4) The box that points (B, N, 2) would fill, were they even: twice their mean deviation to each side."""
    share = (weight / weight.sum(1, keepdim=True).clamp(min=1e-20))[..., None]
    middle = (share * xy).sum(1)
    half = (2 * (share * (xy - middle[:, None]).abs()).sum(1)).clamp(min=SMALLEST)
    return torch.cat([middle - half, middle + half], 1)


def _is_near(xy: Tensor, box: Tensor) -> Tensor:
    middle, half = (box[..., :2] + box[..., 2:]) / 2, (box[..., 2:] - box[..., :2]) / 2
    return ((xy - middle).abs() <= SURROUND * half.amax(-1, keepdim=True)).all(-1)


def _overlap(a: Tensor, b: Tensor) -> Tensor:
    """Intersection over union, of boxes (..., 4) that broadcast."""
    shared = (torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2])).clamp(min=0).prod(-1)
    return shared / ((a[..., 2:] - a[..., :2]).prod(-1) + (b[..., 2:] - b[..., :2]).prod(-1) - shared).clamp(min=1e-12)
