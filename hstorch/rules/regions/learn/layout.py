"""The M step for the layout: fits the cells' classifier and the table of sizes to the objects found so far."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from hstorch.ops.pca import Projection
from hstorch.rules.regions.detector import placeless
from hstorch.rules.regions.foreground import per_token
from hstorch.rules.regions.grid import FINE, Grid
from hstorch.rules.regions.layout import SIZE_STEP, SIZE_STEPS, Layout, cell_weights, size_costs
from hstorch.rules.regions.learn.peers import mean_of_peers
from hstorch.rules.regions.learn.regression import fit_head, fit_softmax
from hstorch.rules.regions.learn.seeds import Mask, compactness, touches_border
from hstorch.runtime.arrays import CPU, to_numpy, to_torch
from hstorch.settings.rules import RuleSettings

TOKENS = 20_000  # that the classifier is fitted to
PENALTY = 3e-5
CUT_OFF = 0.3  # the weight of an object at the photo's border, whose box may be only a piece of it
OPENING_COST = 3.0  # of any object, or a share of a typical one's tokens if that is less
OPENING_SHARE = 0.25
COMPACT = 8  # the power of its compactness by which an object counts
BULK = 2.0  # times a typical object's tokens: a larger box pays more for an odd size
SPECK = 0.15  # of a typical object's area: less is no example
SLIM = 2.0  # the ratio of its sides up to which a box pays by its area
HIDDEN = 256

Labelled = tuple[Grid, Sequence[Tensor]]  # with the tokens (n,) of each of its objects


def connected_regions(fine: Tensor) -> list[Tensor]:
    """The tokens (n,) of each connected piece of a fine foreground (h, w)."""
    labels, count = ndimage.label(to_numpy(fine) > 0.5)
    middle = labels[FINE // 2 :: FINE, FINE // 2 :: FINE] * (to_numpy(per_token(fine)) > 0.5)
    pieces = (np.flatnonzero(middle == label) for label in range(1, count + 1))
    return [to_torch(piece, CPU) for piece in pieces if len(piece)]


def fit_projection(tokens: Tensor, dimensions: int) -> Projection:
    """Onto the leading axes of the objects' tokens (N, D), scaled to a total variance of 1."""
    projection = Projection.fit(tokens, dimensions)
    deviation = projection(tokens).square().sum(1).mean().sqrt().clamp(min=1e-6)
    return Projection(projection.mean, (projection.axes / deviation).contiguous())


def mask_of(tokens: Tensor, shape: tuple[int, int]) -> tuple[Mask, tuple[slice, slice]]:
    """An object's mask (h, w) in its window of a grid, from its tokens (n,)."""
    y, x = np.unravel_index(to_numpy(tokens), shape)
    mask = np.zeros((np.ptp(y) + 1, np.ptp(x) + 1), bool)
    mask[y - y.min(), x - x.min()] = True
    return mask, (slice(y.min(), y.max() + 1), slice(x.min(), x.max() + 1))


def fit_layout(photos: Sequence[Labelled], place_axes: Tensor, settings: RuleSettings, deep: bool = False) -> Layout:
    """There must be one object at least. Only a `deep` layout has a hidden layer, which would remember any clump.

    Among objects that look alike the compact ones count most, because a clump of several is seldom compact.
    """
    pairs = [(grid, own) for grid, found in photos for own in found]
    areas = torch.tensor([len(own) for _, own in pairs], device=CPU).float().sort().values
    typical = areas[torch.searchsorted(areas.sqrt().cumsum(0), areas.sqrt().sum() / 2)]  # specks are many, but small
    pairs = [(grid, own) for grid, own in pairs if len(own) >= min(SPECK * float(typical), 6)]
    most = max((1 + deep) * TOKENS // len(pairs), 16)
    tokens, cells, shapes = [], [], []
    for grid, own in pairs:
        mask, window = mask_of(own, grid.shape)
        down, across = window
        some = own[torch.linspace(0, len(own) - 1, min(len(own), most), device=CPU).long()]
        row = cell_weights(some // grid.shape[1] + 0.5, down.start, down.stop)
        column = cell_weights(some % grid.shape[1] + 0.5, across.start, across.stop)
        tokens.append(grid.tokens.flatten(0, 1)[some])
        cells.append((row[:, :, None] * column[:, None]).flatten(1))
        size, whole = (down.stop - down.start, across.stop - across.start), not touches_border(window, grid.shape)
        shapes.append((*size, len(own), len(some), compactness(mask) ** COMPACT, 1 if whole else CUT_OFF))

    rows, targets, table = placeless(torch.cat(tokens), place_axes), torch.cat(cells), torch.tensor(shapes, device=CPU)
    area, kept, compact, uncut = table[:, 2:].T
    vectors = F.normalize(torch.stack([each.mean(0) for each in rows.split(kept.long().tolist())]))
    trust = uncut * compact / mean_of_peers(compact, vectors, settings.kind_likeness)
    share = F.normalize((trust * area.sqrt() / kept).repeat_interleave(kept.long()), p=1, dim=0)
    projection = fit_projection(rows, settings.dimensions)
    projected = projection(rows)
    weight, bias = fit_softmax(projected, targets, share, PENALTY)
    head = fit_head(projected, projected @ weight + bias, targets, share, HIDDEN * deep)
    costs = size_costs(table[:, :2], trust)
    # An odd size is paid for by the area, or a box around a whole clump would cost less than one for each member.
    sides = (torch.arange(SIZE_STEPS, device=CPU) * SIZE_STEP).exp()
    share_of_typical = sides[:, None] * sides / typical
    costs = costs * (share_of_typical / BULK).clamp(min=1)
    costs = (costs + OPENING_COST) * (OPENING_SHARE * typical / OPENING_COST).clamp(max=1)
    # A small object has few tokens to pay with, as where the photo's border cuts it. A long sliver is not small.
    length = (torch.maximum(sides[:, None] / sides, sides / sides[:, None]) / SLIM).clamp(min=1)
    costs = costs * (share_of_typical * length).clamp(max=1).where(share_of_typical >= SPECK, 1)
    return Layout(projection, weight, bias, *head, (share @ targets + 1e-3).log(), costs, typical)
