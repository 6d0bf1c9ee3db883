"""Votes: every pairing of a rule's slot with a node of its symbol, for all images and all rules of a level at once.

A pose is a part's (x, y, log scale).
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from hstorch.rules.grammar import Grammar
from hstorch.rules.nodes import Nodes

NO_GAIN = -1e4


@dataclass(frozen=True)
class Votes:
    """Padding has a gain of NO_GAIN."""

    node: Tensor  # (B, R, V)
    slot: Tensor  # (B, R, V)
    xy: Tensor  # (2, B, R, V) of the node
    offset: Tensor  # (2, B, R, V) the slot's mean
    log_scale: Tensor  # (B, R, V) of the part in which the node would have the slot's size
    gain: Tensor  # (B, R, V) over the node's best without this part, at the slot's mean in a part of scale 1
    precision: Tensor  # (4, B, R, V) xx, xy, yy and size

    def misfit(self, pose: Tensor) -> Tensor:
        """(B, R, P, V) Half the squared Mahalanobis distance of each node from its slot, at poses (B, R, P, 3)."""
        x, y, log_scale = pose[..., None].unbind(3)
        shrink = (-log_scale).exp()
        dx = (self.xy[0, :, :, None] - x).mul_(shrink).sub_(self.offset[0, :, :, None])
        dy = (self.xy[1, :, :, None] - y).mul_(shrink).sub_(self.offset[1, :, :, None])
        xx, xy, yy, size = self.precision[:, :, :, None]
        distance = (dx * xx).addcmul_(dy, xy, value=2).mul_(dx).addcmul_(dy.square_(), yy)
        return distance.addcmul_(torch.sub(self.log_scale[:, :, None], log_scale, out=dx).square_(), size).mul_(0.5)

    def gains_at(self, pose: Tensor, patience: float = 1.0) -> Tensor:
        """(B, R, P, V) Each vote's gain. `patience` multiplies the covariances, for a pose that is still rough."""
        return self.misfit(pose).mul_(-1 / patience).add_(self.gain[:, :, None]).sub_(2 * pose[..., 2:])


def cast_votes(nodes: Nodes, rules: Grammar, symbols: int, max_votes: int, max_repeats: int) -> Votes:
    """Only the first `max_repeats` nodes of a symbol vote. Past `max_votes`, a rule's last slots are left out."""
    images, (count, slots) = len(nodes), rules.symbol.shape
    key = torch.where(nodes.valid, nodes.symbol, symbols)
    by_symbol = key.argsort(dim=1, stable=True)
    repeats = key.new_zeros(images, symbols + 1).scatter_add_(1, key, torch.ones_like(key))
    first = repeats.cumsum(1) - repeats

    symbol = torch.where(rules.filled, rules.symbol, symbols).view(1, -1).expand(images, -1)
    voters = repeats.clamp_(max=max_repeats).index_fill_(1, key.new_full((1,), symbols), 0).gather(1, symbol)
    ends = voters.view(images, count, slots).cumsum(2)
    rank = torch.arange(max_votes, device=key.device)
    # A vote's slot is the number of slots that end at or before it.
    slot = key.new_zeros(images, count, max_votes + 1).scatter_add_(2, ends.clamp(max=max_votes), torch.ones_like(ends))
    slot = slot[..., :max_votes].cumsum(2).clamp_(max=slots - 1)
    start = first.gather(1, symbol).add_(voters).view_as(ends).sub_(ends)
    node = by_symbol.gather(1, start.gather(2, slot).add_(rank).clamp_(0, key.shape[1] - 1).flatten(1))

    of_nodes = torch.stack([*nodes.xy.unbind(2), nodes.log_size, nodes.gain.clamp(max=0) - nodes.log_density])
    node_terms = of_nodes.gather(2, node.expand(4, -1, -1)).view(4, *slot.shape)
    of_slots = [
        *rules.mean.unbind(2),
        rules.size_mean,
        rules.peak_odds,
        *rules.precision.unbind(2),
        rules.size_precision,
    ]
    slot_terms = torch.stack(of_slots)[:, None].expand(-1, images, -1, -1).gather(3, slot.expand(8, -1, -1, -1))
    gain = (node_terms[3] + slot_terms[3]).masked_fill_(rank >= ends[..., -1:], NO_GAIN)
    log_scale = node_terms[2] - slot_terms[2]
    return Votes(node.view_as(slot), slot, node_terms[:2], slot_terms[:2], log_scale, gain, slot_terms[4:])


def refine_poses(votes: Votes, pose: Tensor, log_scales: tuple[float, float]) -> Tensor:
    """(B, R, P, 3) Fits each pose by weighted least squares to the votes that gain there, first with patience."""
    (x, y), (dx, dy), (xx, _, yy, size) = votes.xy, votes.offset, votes.precision
    of_place = torch.stack(
        [torch.ones_like(x), x, y, dx, dy, torch.addcmul(x * dx, y, dy), torch.addcmul(dx * dx, dy, dy)], 2
    )
    terms = torch.cat([of_place.mul_(((xx + yy) / 2)[:, :, None]), torch.stack([size, size * votes.log_scale], 2)], 2)
    for patience in (3.0, 1.0):
        sums = votes.gains_at(pose, patience).clamp_(0, 1) @ terms.mT
        total, size_weight, by_size = sums[..., 0], sums[..., 7], sums[..., 8]
        means = sums[..., 1:7] / total[..., None].clamp(min=1e-3)
        middle, offset = means[..., :2], means[..., 2:4]
        spread = (means[..., 5] - offset.square().sum(3)).clamp(min=1e-5)
        by_place = ((means[..., 4] - (middle * offset).sum(3)) / spread).clamp(min=1e-3).log()
        place_weight = total * spread
        log_scale = (place_weight * by_place + by_size + 10 * pose[..., 2]) / (place_weight + size_weight + 10)
        log_scale = log_scale.clamp(*log_scales)[..., None]
        pose = torch.where(total[..., None] > 1, torch.cat([middle - log_scale.exp() * offset, log_scale], 3), pose)
    return pose
