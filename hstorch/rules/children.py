"""The M step: each rule's children, from the nodes that lie around its parts."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from hstorch.rules.forest import Forest
from hstorch.rules.grammar import Grammar
from hstorch.rules.modes import Limits, find_modes
from hstorch.rules.nodes import Nodes
from hstorch.runtime.arrays import to_numpy, to_torch
from hstorch.settings.rules import RuleSettings
from hstorch.steiner.dag import ROOT, UNUSED


@dataclass(frozen=True)
class Samples:
    """Nodes seen from parts, sorted by part."""

    rule: Tensor  # (S,)
    part: Tensor  # (S,) tells the parts of one rule apart
    symbol: Tensor  # (S,)
    offset: Tensor  # (S, 2)
    log_density: Tensor  # (S,)

    @classmethod
    def around(cls, nodes: Nodes, image: Tensor, rule: Tensor, xy: Tensor, taken: Tensor) -> Self:
        """For P parts, given by image (P,), rule (P,) and xy (P, 2), the nodes that a mask (P, N) gives to each."""
        part, node = taken.nonzero().unbind(1)
        at = image[part], node
        return cls(rule[part], part, nodes.symbol[at], nodes.xy[at] - xy[part], nodes.log_density[at])

    @classmethod
    def cat(cls, batches: "list[Samples]") -> Self:
        joined = {field.name: torch.cat([getattr(batch, field.name) for batch in batches]) for field in fields(cls)}
        apart = torch.cat([batch.part * len(batches) + number for number, batch in enumerate(batches)])
        return cls(**joined | {"part": apart})


def node_levels(nodes: Nodes, grammar: Grammar) -> Tensor:
    """(B, N) 0 for words and padding."""
    return torch.cat([grammar.level.new_zeros(grammar.words), grammar.level])[nodes.symbol.clamp(min=0)]


def may_adopt(parent_level: Tensor | int, child_level: Tensor, settings: RuleSettings) -> Tensor:
    return child_level < parent_level if settings.mixed_children else child_level == parent_level - 1


def reach(level: Tensor, settings: RuleSettings) -> Tensor:
    """How far from a part of each level its children may lie."""
    return settings.radius * settings.growth ** (level - 1.0)


def collect_samples(forest: Forest, grammar: Grammar, settings: RuleSettings, ok) -> Samples:
    """Each part's children, and the nodes under the root for which it is the nearest part that may adopt them."""
    nodes, level = forest.nodes, node_levels(forest.nodes, grammar)
    image, part = ((level > 0) & ok & (forest.parent != UNUSED)).nonzero().unbind(1)
    xy, part_level, parent = nodes.xy[image, part], level[image, part, None], forest.parent[image]
    distance = (nodes.xy[image] - xy[:, None]).norm(dim=2)  # (P, M)
    free = (parent == ROOT) & may_adopt(part_level, level[image], settings) & (distance <= reach(part_level, settings))
    if settings.nearest:
        distance = distance.masked_fill(~free, torch.inf)
        nearest = torch.full_like(nodes.gain, torch.inf)
        nearest.scatter_reduce_(0, image[:, None].expand_as(distance), distance, "amin")
        free &= distance == nearest[image]
    rule = nodes.symbol[image, part] - grammar.words
    return Samples.around(nodes, image, rule, xy, free | (parent == part[:, None]))


def fit_children(rules: Grammar, samples: Samples, parts: Tensor, symbols: int, settings: RuleSettings) -> Grammar:
    """The rules with new children. `parts` (R,) counts each rule's parts."""
    device = rules.level.device
    key, order = (samples.rule * symbols + samples.symbol).sort(stable=True)
    groups, sizes = key.unique_consecutive(return_counts=True)
    modes = find_modes(
        np.append(0, to_numpy(sizes).cumsum()),
        to_numpy(parts[groups // symbols]),
        to_numpy(samples.offset[order].double()),
        to_numpy(samples.part[order]),
        to_numpy(samples.log_density[order].exp().double()),
        Limits(settings.bandwidth, settings.min_sigma, settings.max_sigma, settings.min_members, settings.significance),
    )
    rule, symbol = np.divmod(to_numpy(groups)[modes[:, 0].astype(int)], symbols)
    ranking = np.lexsort((-modes[:, 1], rule))
    slot = np.arange(len(modes)) - np.searchsorted(rule, rule)
    kept = ranking[slot < settings.max_children]
    at = to_torch(rule[kept], device), to_torch(slot[slot < settings.max_children], device)
    values = to_torch(modes[kept, 2:], device, torch.float32)

    fitted = Grammar.blank(rules.words, len(rules), settings.max_children, 0, device)
    fitted.symbol[at] = to_torch(symbol[kept], device)
    fitted.probability[at], fitted.mean[at] = values[:, 0], values[:, 1:3]
    fitted.covariance[at] = torch.stack([values[:, 3:5], values[:, 4:6]], 1)
    return replace(fitted, level=rules.level, log_prior=rules.log_prior, threshold=rules.threshold)


def centre_of_children(rules: Grammar) -> Tensor:
    """(R, 2)"""
    weight = rules.probability[..., None]
    return (weight * rules.mean).sum(1) / weight.sum(1).clamp(min=1e-6)


def recentred(grammar: Grammar) -> Grammar:
    """Moves each part to the middle of its children, so that a rule can grow towards what recurs."""
    mean, shift = grammar.mean.clone(), grammar.mean.new_zeros(grammar.symbols, 2)
    for span in grammar.level_spans():
        mean[span] += shift[grammar.symbol[span]]
        centre = centre_of_children(replace(grammar, mean=mean).rows(span))
        mean[span] -= centre[:, None]
        shift[grammar.words :][span] = centre
    return replace(grammar, mean=mean * grammar.filled[..., None])
