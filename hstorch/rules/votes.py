"""Vote maps and their peaks (section 4.2 of the rule paper), for all images and all rules of a level at once."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.rules.grammar import Grammar
from hstorch.rules.nodes import Nodes

GAIN_STEPS = 1024


@dataclass(frozen=True)
class Votes:
    """Each vote pairs a slot with a node of its symbol. Padding has a gain of minus infinity."""

    node: Tensor  # (B, R, V)
    slot: Tensor  # (B, R, V)
    x: Tensor  # (B, R, V) where the part would be, with the node at the slot's mean
    y: Tensor  # (B, R, V)
    gain: Tensor  # (B, R, V) what the node would then gain over its best without this part
    precision: Tensor  # (3, B, R, V) xx, xy and yy

    def gains_at(self, xy: Tensor) -> Tensor:
        """(B, R, P, V) Each vote's gain for parts at xy (B, R, P, 2), under the full covariance."""
        dx, dy = self.x[:, :, None] - xy[..., :1], self.y[:, :, None] - xy[..., 1:]
        pxx, pxy, pyy = self.precision[:, :, :, None]
        distance = (dx * (pxx / 2)).addcmul_(dy, pxy).mul_(dx).addcmul_(dy.square_(), pyy / 2)
        return distance.neg_().add_(self.gain[:, :, None])


def cast_votes(nodes: Nodes, rules: Grammar, symbols: int, max_votes: int, max_repeats: int) -> Votes:
    """Only the first `max_repeats` nodes of a symbol vote. Past `max_votes`, a rule's last slots are left out."""
    images, (count, slots) = len(nodes), rules.symbol.shape
    key = torch.where(nodes.valid, nodes.symbol, symbols)
    by_symbol = key.argsort(dim=1, stable=True)
    repeats = key.new_zeros(images, symbols + 1).scatter_add_(1, key, torch.ones_like(key))
    first = repeats.cumsum(1) - repeats

    voters = repeats[:, rules.symbol].clamp(max=max_repeats) * rules.filled  # (B, R, K)
    ends = voters.cumsum(2)
    width = min(max_votes, max(1, int(ends.max())))
    rank = torch.arange(width, device=key.device)
    # A vote's slot is the number of slots that end at or before it.
    slot = key.new_zeros(images, count, width + 1).scatter_add_(2, ends.clamp(max=width), torch.ones_like(ends))
    slot = slot[..., :width].cumsum(2).clamp_(max=slots - 1)
    place = (first[:, rules.symbol] - ends + voters).gather(2, slot).add_(rank).clamp_(0, key.shape[1] - 1)
    node = by_symbol.gather(1, place.flatten(1))

    of_nodes = torch.stack([*nodes.xy.unbind(2), nodes.gain.clamp(max=0) - nodes.log_density])
    x, y, gain = of_nodes.gather(2, node.expand(3, -1, -1)).view(3, *slot.shape)
    of_slots = torch.stack([*rules.mean.unbind(2), rules.peak_odds, *rules.precision.unbind(2)])
    slot_terms = of_slots[:, None].expand(-1, images, -1, -1).gather(3, slot.expand(6, -1, -1, -1))
    gain = (gain + slot_terms[2]).masked_fill_(rank >= ends[..., -1:], -torch.inf)
    return Votes(node.view_as(slot), slot, x - slot_terms[0], y - slot_terms[1], gain, slot_terms[3:])


def cell_centres(cells: int, device: torch.device) -> Tensor:
    return (torch.arange(cells, device=device) + 0.5) / cells


def vote_maps(votes: Votes, sigma: Tensor, cells: int) -> Tensor:
    """(B, R, cells, cells) The sum of each rule's votes, as Gaussians of width `sigma` (R, 2) whose height is their gain.

    Maps only propose peaks, so a vote is moved to the middle of its cell and takes its rule's typical width. That
    makes a map one histogram and two matrix products.
    """
    column, row = (votes.x * cells).floor_(), (votes.y * cells).floor_()
    cell = row.clamp(0, cells - 1).mul_(cells).add_(column.clamp(0, cells - 1)).long()
    near = (torch.minimum(column, row) >= -1) & (torch.maximum(column, row) <= cells)
    # Integers add up to the same in any order, which floats scattered on a GPU don't.
    weight = (votes.gain.clamp(min=0) * near * GAIN_STEPS).int()
    counts = weight.new_zeros(*cell.shape[:2], cells * cells).scatter_add_(2, cell, weight)

    centres = cell_centres(cells, sigma.device)
    distance = (centres[:, None] - centres) / sigma[..., None, None]  # (R, 2, cells, cells)
    across, down = (torch.exp(-0.5 * distance**2) * (distance.abs() < 6)).unbind(1)  # subnormal tails are slow
    return (down / GAIN_STEPS) @ (counts.unflatten(2, (cells, cells)).float() @ across)


def find_peaks(maps: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The highest local maxima of maps (B, R, G, G): positions (B, R, count, 2), and which exist (B, R, count)."""
    cells = maps.shape[-1]
    padded = F.pad(maps, (1, 1, 1, 1))
    rows = torch.maximum(torch.maximum(padded[..., :-2], padded[..., 2:]), padded[..., 1:-1])
    around = torch.maximum(torch.maximum(rows[..., :-2, :], rows[..., 2:, :]), rows[..., 1:-1, :])
    height, cell = (maps * (maps >= around)).flatten(2).topk(count)
    centres = cell_centres(cells, maps.device)
    return torch.stack([centres[cell % cells], centres[cell // cells]], -1), height > 1e-3


def refine_peaks(votes: Votes, xy: Tensor) -> Tensor:
    """(B, R, P, 2) Moves each peak to the precision-weighted mean of the votes that gain there."""
    weight = votes.gains_at(xy).clamp_(0, 1)
    pxx, pxy, pyy = votes.precision
    terms = torch.stack([pxx, pxy, pyy, pxx * votes.x + pxy * votes.y, pxy * votes.x + pyy * votes.y], 2)
    xx, cross, yy, x, y = (weight @ terms.transpose(2, 3)).unbind(3)
    determinant = (xx * yy - cross**2)[..., None]
    solved = torch.stack([yy * x - cross * y, xx * y - cross * x], -1) / determinant
    return torch.where(determinant > 1e-6, solved, xy)
