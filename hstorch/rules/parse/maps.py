"""Vote maps over place and scale, and their peaks (section 4.2 of the rule paper).

Maps only propose poses, which are then refined and scored exactly. So a vote moves to the middle of its cell, and all
share one Gaussian, which makes a map one histogram and three matrix products. Weights and kernels are rounded so that
their sums are exact, and peaks don't depend on the order of addition.
"""

import torch
from torch import Tensor

from hstorch.ops.constants import constant
from hstorch.ops.selection import arg_max
from hstorch.rules.parse.votes import Votes
from hstorch.settings.rules import RuleSettings

WEIGHT_STEPS = 4
KERNEL_STEPS = 16
SUPPRESSION = 2.5  # a peak hides the others within this many deviations


@constant
def scale_steps(settings: RuleSettings, device: torch.device) -> Tensor:
    """(S,) The middle of each bin of log scale."""
    low, high = settings.log_scales
    return low + (torch.arange(settings.scales, device=device) + 0.5) * (high - low) / settings.scales


def place_votes(votes: Votes, sized: bool, settings: RuleSettings) -> tuple[Tensor, Tensor]:
    """Each vote's scale bin, row and column (3, B, R, U), and its weight (B, R, U).

    A node with a size votes at the scale that it implies. Nodes without one vote at every scale.
    """
    (low, high), cells = settings.log_scales, settings.vote_cells
    implied = votes.log_scale[:, :, None]
    log_scale = implied.clamp(low, high) if sized else scale_steps(settings, implied.device)[:, None]
    gain = (implied - log_scale).square_().mul_(votes.precision[3, :, :, None]).mul_(-0.5)
    gain = gain.add_(votes.gain[:, :, None]).sub_(log_scale, alpha=2)
    place = torch.addcmul(votes.xy[:, :, :, None], votes.offset[:, :, :, None], log_scale.exp(), value=-1)
    cell = place.mul_(cells).floor_().clamp(0, cells - 1)
    # Votes a cell outside the image count for its edge; those further out are dropped.
    inside = place.sub_(cell).abs_().amax(0).neg_().add_(2).clamp_(0, 1)
    step = ((log_scale - low) * (settings.scales / max(high - low, 1e-9))).floor_().clamp_(0, settings.scales - 1)
    weight = gain.clamp_(min=0).mul_(inside).mul_(WEIGHT_STEPS).round_()
    return torch.stack([step.expand_as(weight), cell[1], cell[0]]).flatten(3), weight.flatten(2)


def flat_index(cell: Tensor, settings: RuleSettings) -> Tensor:
    """(B, R, U) The place of each vote's cell (3, B, R, U) in the flattened maps."""
    (step, row, column), (images, rules), cells = cell, cell.shape[1:3], settings.vote_cells
    owner = torch.arange(images * rules, device=cell.device).view(images, rules, 1)
    return column.add(row, alpha=cells).add_(step, alpha=cells**2).long().mul_(images * rules).add_(owner)


def vote_maps(index: Tensor, weight: Tensor, settings: RuleSettings) -> Tensor:
    """(S, G, G, B * R) Gaussians as high as the weights, summed."""
    scales, cells, device = settings.scales, settings.vote_cells, weight.device
    counts = weight.new_zeros(scales * cells * cells * weight.shape[0] * weight.shape[1])
    counts.scatter_add_(0, index.flatten(), weight.flatten())
    of_scale, of_place = _kernels(settings, device)
    maps = (of_scale @ counts.view(scales, -1)).view(scales, cells, -1)
    return of_place[:, None] @ (of_place @ maps).view(scales, cells, cells, -1)


def find_peaks(votes: Votes, sized: bool, settings: RuleSettings) -> tuple[Tensor, Tensor]:
    """The poses (B, R, P, 3) of the highest voted cells after non-maximum suppression, and which exist (B, R, P)."""
    cell, weight = place_votes(votes, sized, settings)
    index, cells, device = flat_index(cell, settings), settings.vote_cells, weight.device
    height = vote_maps(index, weight, settings).view(-1).index_select(0, index.view(-1)).view_as(weight)
    height *= weight.sign()

    reach = (SUPPRESSION * _sigma_in_cells(settings, device)).round()
    peaks, heights = [], []
    for _ in range(settings.peaks):
        best = arg_max(height)[..., None]
        peaks.append(cell.gather(3, best.expand(3, -1, -1, -1)))
        heights.append(height.gather(2, best))
        distance = (cell[1:] - peaks[-1][1:]).abs_().amax(0)
        height *= distance.sub_(reach[peaks[-1][0].long()]).clamp_(0, 1)
    step, row, column = torch.cat(peaks, 3)
    pose = torch.stack([(column + 0.5) / cells, (row + 0.5) / cells, scale_steps(settings, device)[step.long()]], 3)
    return pose, torch.cat(heights, 2) > 0


@constant
def _kernels(settings: RuleSettings, device: torch.device) -> tuple[Tensor, Tensor]:
    """Across scales (S, S), and at each scale across places (S, G, G)."""

    def kernel(length: int, sigma: Tensor | float) -> Tensor:
        steps = torch.arange(length, device=device)
        return (torch.exp(-0.5 * ((steps[:, None] - steps) / sigma) ** 2) * KERNEL_STEPS).round() / KERNEL_STEPS

    return kernel(settings.scales, 0.8), kernel(settings.vote_cells, _sigma_in_cells(settings, device)[:, None, None])


@constant
def _sigma_in_cells(settings: RuleSettings, device: torch.device) -> Tensor:
    """(S,)"""
    return (settings.vote_sigma * settings.vote_cells * scale_steps(settings, device).exp()).clamp(min=0.6)
