"""The components of a product, such as a cap and a label: visual words that make solid areas in every good photo."""

from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from hstorch.features.base import TokenGrid
from hstorch.instances.detections import Detections
from hstorch.ops.cells import Cells
from hstorch.ops.flat import saved
from hstorch.ops.geometry import Pose, lattice
from hstorch.ops.kmeans import spherical_kmeans
from hstorch.ops.pca import Projection
from hstorch.ops.statistics import mean_of, median_of
from hstorch.runtime.arrays import to_numpys, to_torch

DIMENSIONS = 32
MOST = 6  # components, and words for the ground
SOLID = 0.48  # the share of its tokens' surroundings that are its own, which an outline doesn't reach
STEADY = 0.5  # of its usual area, that it has in most photos
LOST = 0.2  # of its usual area, below which it is not there
SMALLEST = 6  # tokens
BLUR = 0.7  # tokens


@dataclass(frozen=True)
class Components:
    mean: Tensor = saved("mean")  # (D,) of the last block's tokens
    axes: Tensor = saved("axes")  # (D, d)
    words: Tensor = saved("words")  # (W, d)
    component: Tensor = saved("component")  # (W,) each word's; negative for none
    area: Tensor = saved("area")  # (C,) the usual one, in tokens

    def __len__(self) -> int:
        return len(self.area)

    def codes(self, grid: TokenGrid) -> Tensor:
        """(B, N, d) Of unit length, and 0 outside the photo and the region of interest."""
        tokens = grid.tokens[:, -1]
        return F.normalize((tokens - self.mean) @ self.axes, dim=2) * tokens.any(2, keepdim=True)

    def members(self, codes: Tensor, cells: Cells) -> Tensor:
        """(B, C, N) Each component's tokens."""
        numbers = torch.arange(len(self), device=codes.device)[:, None]
        return (self.component[_words(self.words, codes, cells)][:, None] == numbers) & codes.any(2)[:, None]

    def find(self, members: Tensor, cells: Cells) -> Detections:
        """(B, C) The boxes around their `members`, without specks beside a larger piece."""
        member, xy, size = to_numpys(members & cells.valid[:, None], cells.position, cells.size)
        photo, component, token = member.nonzero()
        x, y = xy[photo, token].T
        masks = np.zeros((*member.shape[:2], y.max(initial=0) + 1, x.max(initial=0) + 1), bool)
        masks[photo, component, y, x] = True
        pieces = ndimage.label(masks, np.pad(np.ones((1, 1, 3, 3)), [(1, 1), (1, 1), (0, 0), (0, 0)]))[0]
        sizes = np.bincount(pieces[masks], minlength=1)[pieces]
        masks = sizes >= np.maximum(2, sizes.max((2, 3), keepdims=True) / 4)
        count, lines = masks.sum((2, 3))[..., None], (masks.any(2), masks.any(3))
        low = np.stack([each.argmax(2) for each in lines], 2)
        high = np.where(count, np.stack([each.shape[2] - each[..., ::-1].argmax(2) for each in lines], 2), 1)
        table = np.concatenate([count, (high + low) * size[:, None] / 2, (high - low) * size[:, None] / 2], 2)
        area, x, y, across, down = to_torch(table, members.device, torch.float32).unbind(2)
        share, pose = area / self.area, Pose(torch.ones_like(x) + 0j, torch.complex(x, y))
        return Detections.of(pose, torch.complex(across, down), share.minimum(1 / share), share >= LOST, aligned=False)

    def outlines(self, members: Tensor, cells: Cells, found: Detections, side: int) -> tuple[Tensor, Tensor]:
        """Half the usual sides (C,) of each one's box, and its usual mask (C, side, side) over that."""
        points = lattice(found.half, side, side) + found.pose.shift[..., None, None]
        index, _ = cells.index_at(torch.view_as_real(points).flatten(1, 3))
        masks = members.gather(2, index.view(*members.shape[:2], -1)).unflatten(2, (side, side))
        there = found.score > 0
        return median_of(found.half, there), (mean_of(masks, there[..., None, None], 0) >= 0.5).float()


def learn_components(
    grid: TokenGrid, points: Tensor, on_product: Tensor, generator: torch.Generator
) -> Components | None:
    """None unless the photos show at least two. They are numbered from the top left.

    `points` (P, M) are the same places on the product in each photo, and `on_product` (P, N) its tokens.
    """
    cells, tokens = grid.cells, grid.tokens[:, -1].float()
    shown = tokens.any(2)
    sample = tokens[shown][::3]
    axes = Projection.fit(F.normalize(sample - sample.mean(0)), DIMENSIONS).axes
    blank = Components(sample.mean(0), axes, axes[:0], axes[:0], axes[:0])
    codes = blank.codes(grid)
    # The mean over the photos is the same in all variants, so that two juices make one component and not two.
    averaged = F.normalize(codes.take_along_dim(cells.index_at(torch.view_as_real(points))[0][..., None], 1).mean(0))
    beside = shown & ~on_product
    ground = spherical_kmeans(codes[beside][::3], MOST, generator)

    options = []
    for count in range(2, MOST + 1):
        own = spherical_kmeans(averaged, count, generator, restarts=3)
        # The ground beside a part resembles it, so each word's share of the ground becomes a word for the ground.
        claimed = F.one_hot(_words(torch.cat([ground, own]), codes, cells)[beside], len(ground) + len(own))
        halos = F.normalize(claimed.float().T @ codes[beside])[len(ground) :]
        words = torch.cat([ground, halos[halos.any(1)], own])
        member = F.one_hot(_words(words, codes, cells), len(words)).float() * shown[..., None]
        area = member.sum(1)
        solid = (cells.blurred(member, 1.0) * member).sum((0, 1)) / area.sum(0).clamp(min=1)
        usual = area.quantile(0.5, 0)
        kept = (usual >= SMALLEST) & (area.quantile(0.2, 0) >= STEADY * usual) & (solid >= SOLID)
        kept[: -len(own)] = False
        reading_order = mean_of(cells.xy.sum(2, keepdim=True).flatten(0, 1), member.flatten(0, 1), 0)
        order = reading_order.masked_fill(~kept, torch.inf).argsort()
        component = order.argsort().masked_fill(~kept, -1)
        options.append(replace(blank, words=words, component=component, area=usual[order[: int(kept.sum())]]))
    best = max(options, key=len)
    return best if len(best) >= 2 else None


def _words(words: Tensor, codes: Tensor, cells: Cells) -> Tensor:
    """(B, N) The nearest word to each token and its neighbours."""
    return cells.blurred(codes.float() @ words.T, BLUR).argmax(2)
