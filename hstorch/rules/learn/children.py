"""The M step: each rule's children, from the nodes that lie around its parts."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.ops.batch import Batch
from hstorch.ops.statistics import nanmedian
from hstorch.rules.grammar import Grammar
from hstorch.rules.learn.modes import Limits, find_modes
from hstorch.rules.nodes import Nodes
from hstorch.rules.parse.forest import Forest
from hstorch.runtime.arrays import to_numpy, to_torch
from hstorch.settings.rules import RuleSettings
from hstorch.steiner.dag import ROOT


@dataclass(frozen=True)
class Instances(Batch):
    """Parts that a rule is fitted to."""

    image: Tensor  # (P,)
    rule: Tensor  # (P,)
    xy: Tensor  # (P, 2)
    log_scale: Tensor  # (P,)

    def at_unit_scale(self, rules: int) -> tuple[Self, Tensor]:
        """With each rule's scales divided by their median, whose logarithm (R,) is given too.

        Left alone, a rule would grow while its parts shrank, until they met the end of the range that is searched.
        """
        own = self.rule == torch.arange(rules, device=self.rule.device)[:, None]
        table = torch.where(own, self.log_scale, torch.nan)
        median = nanmedian(table, 1).nan_to_num() if len(self) else table.sum(1)
        return replace(self, log_scale=self.log_scale - median[self.rule]), median

    def distance(self, nodes: Nodes) -> Tensor:
        """(P, N) To each node of the part's image, in the part's own units."""
        dx, dy = (nodes.xy[..., axis][self.image].sub_(self.xy[:, axis, None]) for axis in (0, 1))
        return dx.square_().addcmul_(dy, dy).sqrt_().div_(self.log_scale.exp()[:, None])


@dataclass(frozen=True)
class Samples(Batch):
    """Nodes as their parts see them, sorted by part."""

    rule: Tensor  # (S,)
    part: Tensor  # (S,)
    symbol: Tensor  # (S,)
    offset: Tensor  # (S, 3) x, y and log size
    log_density: Tensor  # (S,)

    @classmethod
    def around(cls, nodes: Nodes, parts: Instances, taken: Tensor) -> Self:
        """The nodes that a mask (P, N) gives to each part."""
        part, node = taken.nonzero().unbind(1)
        flat = parts.image[part] * taken.shape[1] + node
        seen, log_scale = nodes.map(lambda tensor: tensor.flatten(0, 1).index_select(0, flat)), parts.log_scale[part]
        xy = (seen.xy - parts.xy.index_select(0, part)) / log_scale.exp()[:, None]
        offset = torch.cat([xy, (seen.log_size - log_scale)[:, None]], 1)
        return cls(parts.rule[part], part, seen.symbol, offset, seen.log_density + 2 * log_scale)


def may_adopt(parent_level: Tensor | int, child_level: Tensor, settings: RuleSettings) -> Tensor:
    lowest = 0 if settings.mixed_children else parent_level - 1
    return (child_level >= lowest) & (child_level < parent_level)


def reach(level: Tensor, settings: RuleSettings) -> Tensor:
    """How far from a part of each level its children may lie."""
    return settings.radius * settings.growth ** (level - 1.0)


def has_size(symbol: Tensor, grammar: Grammar, settings: RuleSettings) -> Tensor:
    return torch.where(symbol < grammar.words, grammar.smallest is not None, settings.scales > 1)


def collect_samples(
    forest: Forest, parts: Instances, node: Tensor, grammar: Grammar, settings: RuleSettings
) -> Samples:
    """For parts that are the nodes (P,) of their images: their children, and the free nodes that they may adopt."""
    nodes, level = forest.nodes, grammar.symbol_level[forest.nodes.symbol].to(torch.int8)
    image = parts.image
    distance, part_level, parent = parts.distance(nodes), level[image, node, None], forest.parent[image]
    free = (parent == ROOT) & may_adopt(part_level, level[image], settings) & (distance <= reach(part_level, settings))
    if settings.nearest_part:
        distance = distance.masked_fill(~free, torch.inf)
        nearest = torch.full_like(nodes.gain, torch.inf)
        nearest.scatter_reduce_(0, image[:, None].expand_as(distance), distance, "amin")
        free &= distance == nearest[image]
    return Samples.around(nodes, parts, free | (parent == node[:, None]))


def fit_children(rules: Grammar, samples: Samples, parts: Tensor, symbols: int, settings: RuleSettings) -> Grammar:
    """The rules with new children. `parts` (R,) counts each rule's parts."""
    device = rules.level.device
    key, order = (samples.rule * symbols + samples.symbol).sort(stable=True)
    groups, sizes = key.unique_consecutive(return_counts=True)
    offset = samples.offset.index_select(0, order).double()
    offset[:, 2] *= has_size(key % symbols, rules, settings)
    modes = find_modes(
        np.append(0, to_numpy(sizes).cumsum()),
        to_numpy(parts[groups // symbols]),
        to_numpy(has_size(groups % symbols, rules, settings).long()),
        to_numpy(offset),
        to_numpy(samples.part[order]),
        to_numpy(samples.log_density[order].exp().double()),
        Limits(*(getattr(settings, name) for name in Limits._fields)),
    )
    rule, symbol = np.divmod(to_numpy(groups)[modes[:, 0].astype(int)], symbols)
    ranking = np.lexsort((-modes[:, 1], rule))
    slot = np.arange(len(modes)) - np.searchsorted(rule, rule)
    kept = ranking[slot < settings.max_children]
    at = to_torch(rule[kept], device), to_torch(slot[slot < settings.max_children], device)
    values = to_torch(modes[kept, 2:], device, torch.float32)

    fitted = rules.emptied(len(rules))
    fitted.symbol[at] = to_torch(symbol[kept], device)
    fitted.probability[at], fitted.mean[at], fitted.size_mean[at] = values[:, 0], values[:, 1:3], values[:, 6]
    fitted.covariance[at] = torch.stack([values[:, 3:5], values[:, 4:6]], 1)
    fitted.size_precision[at] = has_size(fitted.symbol[at], rules, settings) / values[:, 7]
    return replace(fitted, level=rules.level, log_prior=rules.log_prior, threshold=rules.threshold)


def centre_of_children(rules: Grammar) -> Tensor:
    """(R, 2)"""
    weight = rules.probability[..., None]
    return (weight * rules.mean).sum(1) / weight.sum(1).clamp(min=1e-6)


def recentred(grammar: Grammar, log_units: Tensor) -> Grammar:
    """Moves each part to the middle of its children, so that a rule can grow towards what recurs.

    Slots that name a rule follow it, and also its change of unit, `log_units` (R,), from `at_unit_scale`.
    """
    grammar = replace(grammar, size_mean=grammar.size_mean - F.pad(log_units, (grammar.words, 1))[grammar.symbol])
    mean, shift = grammar.mean.clone(), grammar.mean.new_zeros(grammar.symbols + 1, 2)
    for span in grammar.level_spans():
        mean[span] += shift[grammar.symbol[span]] * grammar.size_mean[span, :, None].exp()
        centre = centre_of_children(replace(grammar, mean=mean).rows(span))
        mean[span] -= centre[:, None]
        shift[grammar.words :][span] = centre
    return replace(grammar, mean=mean * grammar.filled[..., None])
