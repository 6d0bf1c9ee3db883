"""How far an object reaches beyond its features: the pixels that move with it."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from skimage.morphology import convex_hull_image
from torch import Tensor

from hstorch.hso.discovery.hypotheses import Hypothesis
from hstorch.hso.localise.templates import SIDE
from hstorch.images.pixels import Pixels
from hstorch.ops.filters import smooth
from hstorch.ops.geometry import Pose, bounds, lattice, square
from hstorch.ops.selection import spread_out
from hstorch.ops.statistics import nanmedian
from hstorch.runtime.arrays import to_numpy, to_torch

CELLS = 96
VIEWS = 16
REACH, MAX_GROWTH = 5.0, 0.2  # of the search: over the longer half side of the features, and beyond it
SAME_SURFACE = 0.11  # the difference in colour below which aligned views show one thing
SAME_BACKDROP = 0.055  # a backdrop that stays still repeats more exactly than that


@dataclass(frozen=True)
class Outline:
    middle: Tensor  # () complex, in the frame of the features
    half: Tensor  # () complex
    mask: Tensor  # (SIDE, SIDE) over the box

    @classmethod
    def around(cls, points: Tensor, least: float) -> "Outline":
        x1, y1, x2, y2 = bounds(points)
        half = torch.complex((x2 - x1).clamp(min=least), (y2 - y1).clamp(min=least)) / 2
        return cls(torch.complex(x1 + x2, y1 + y2) / 2, half, points.real.new_ones(SIDE, SIDE))

    @property
    def area(self) -> float:
        return float(4 * self.half.real * self.half.imag)


def sure_points(hypothesis: Hypothesis, tracks: Tensor) -> Tensor:
    """(M,) The points that surely lie on an object: those seen with it at many places, less any far from the others."""
    found, places = hypothesis.found[:, 0], hypothesis.pose.shift[:, 0]
    crowd = ((square(places - places[:, None]) < (hypothesis.radius / 2) ** 2) & found).sum(1)
    popularity = (tracks[hypothesis.tracks] >= 0).float() @ (
        found / crowd.clamp(min=1)
    )  # photos at one place count once
    # Points that lie nearer to an identical neighbour belong to it, although they keep their offset too.
    own = hypothesis.pose[:, 0].apply(hypothesis.points.place[0])
    distance = square(own[..., None] - hypothesis.pose.shift[:, None]).masked_fill(
        ~hypothesis.found[:, None], torch.inf
    )
    beside = square(hypothesis.pose.shift - places[:, None]) > (2 * hypothesis.radius) ** 2
    strayed = ((distance < distance[..., :1]) & beside[:, None]).any(2)
    popularity = popularity * (strayed.sum(0) <= found.sum() / 4)
    best = popularity.argsort(descending=True, stable=True)[:1000]
    points = hypothesis.points.place[0, best[popularity[best] >= 0.35 * popularity[best[:12][-1]]]]
    gap = square(points - points[:, None]).topk(min(5, len(points)), largest=False).values[:, -1]
    points = points[gap <= 3**2 * gap.quantile(0.75)]
    if not hypothesis.symmetric:
        return points
    turns = hypothesis.pose.turn[hypothesis.found].sgn()  # each shows the same points on another side of it
    points = (points[:, None] * turns / turns[0]).flatten()
    return torch.cat([points, -points])


def trace_outline(points: Tensor, hypothesis: Hypothesis, photos: Pixels) -> Outline:
    """From an object's sure points (M,), and the photos that show it clearly."""
    core = Outline.around(points, 4 * photos.pitch)
    longer = torch.maximum(core.half.real, core.half.imag)
    reach = torch.minimum(REACH * longer, longer + MAX_GROWTH)
    cells = lattice(torch.complex(reach, reach), CELLS, CELLS) + core.middle
    at = to_numpy((torch.view_as_real(points - core.middle) / reach + 1) * CELLS / 2).astype(int)
    hull = np.zeros((CELLS, CELLS), bool)
    hull[at[:, 1], at[:, 0]] = True
    hull = convex_hull_image(hull)
    pose, found = hypothesis.pose[:, 0], hypothesis.found[:, 0]
    found = found & (hypothesis.matches >= 0.4 * hypothesis.matches[found].median())
    views = found.nonzero()[:, 0][_unlike_places(pose[found].shift)]
    moving = to_numpy(_moves_along(cells, to_torch(hull, points.device), core, pose[views], photos[views]))
    if (moving[hull] > 0.5).mean() > 0.5:  # otherwise it has hardly moved, and only its features can tell
        pieces, _ = ndimage.label((moving > 0.57) | (hull & (moving > 0.4)))
        hull = ndimage.binary_fill_holes(np.isin(pieces, pieces[hull & (moving > 0.5)]))
    whole = to_torch(hull, points.device)
    columns, rows = whole.sum(0), whole.sum(1, keepdim=True)  # a thin spur is a shadow, as a rule
    box = Outline.around(cells[(columns >= columns.max() / 5) & (rows >= rows.max() / 5)], 4 * photos.pitch)
    half = box.half + (1 + 1j) * reach / CELLS
    index = (torch.view_as_real(lattice(half, SIDE, SIDE) + box.middle - core.middle) / reach + 1) * CELLS / 2
    column, row = index.long().clamp(0, CELLS - 1).unbind(2)
    return Outline(box.middle, half, whole[row, column].float())


def _moves_along(cells: Tensor, hull: Tensor, core: Outline, pose: Pose, photos: Pixels) -> Tensor:
    """How often each cell looks the same wherever the object goes, and unlike what is there once it has gone."""
    count = len(pose)
    points = pose.apply(cells.flatten()).view(count, *cells.shape)
    pitch = (cells[0, 1] - cells[0, 0]).abs() * pose.turn.abs()
    everywhere = photos.sample(points.expand(count, -1, -1, -1), pitch.expand(count, -1))  # photo, then pose
    aligned = everywhere.diagonal(dim1=0, dim2=1).movedim(-1, 0)
    middle = pose.apply(core.middle[None])[:, 0]
    moved = ((middle - middle[:, None]).abs() > 1.4 * torch.minimum(core.half.real, core.half.imag))[..., None, None]
    light = photos.pyramid.atlas.mean((1, 2, 3)) + 0.01
    gain = (light / light[:, None])[..., None, None, None]
    stays = ((_difference(aligned, everywhere * gain) < SAME_BACKDROP) & moved).sum(0) >= (moved.sum(0) / 8).clamp(
        min=1
    )

    light = aligned[:, :, hull].mean((1, 2)) + 0.02
    aligned = aligned * (light.median() / light).view(-1, 1, 1, 1)
    same = _difference(aligned, nanmedian(aligned.movedim(0, -1).contiguous(), -1)) < SAME_SURFACE
    weight = moved.sum(0) / moved.sum().clamp(min=1)  # most for the views from places of their own
    return smooth(((same & ~stays) * weight).sum(0), 0.9)


def _difference(first: Tensor, second: Tensor) -> Tensor:
    return smooth((first - second).square_().mean(-3), 0.6).sqrt_()


def _unlike_places(places: Tensor) -> Tensor:
    """Up to VIEWS of the places (V,), each the farthest from those before it."""
    if len(places) <= VIEWS:
        return spread_out(len(places), VIEWS, places.device)
    distance, chosen = square(places - places[:, None]), [torch.zeros((), dtype=torch.long, device=places.device)]
    for _ in range(1, VIEWS):
        index = torch.stack(chosen)
        chosen.append(distance[index].amin(0).index_fill(0, index, -1).argmax())
    return torch.stack(chosen)
