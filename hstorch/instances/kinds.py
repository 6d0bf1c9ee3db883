"""Learns the kinds of things that lie on a ground, from the separate pieces of the rule model's foreground."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy import ndimage
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import pdist
from torch import Tensor

from hstorch.instances.detections import WHOLE
from hstorch.instances.shapes import RIM, UPRIGHT, Found, Mapper, Shapes, ThingMap, at_all_angles, square_of
from hstorch.ops.batch import Batch
from hstorch.ops.geometry import Pose, bounds
from hstorch.ops.pca import with_fixed_signs
from hstorch.ops.selection import spread_out
from hstorch.rules.regions.detector import placeless
from hstorch.rules.regions.foreground import per_token
from hstorch.rules.regions.grid import FINE, Grid
from hstorch.rules.regions.grids import Grids
from hstorch.rules.regions.learn.foreground import co_trained, learn_place_axes, salient_foreground
from hstorch.rules.regions.learn.foreground import sampled as some_of
from hstorch.runtime.arrays import CPU, to_numpy, to_torch

DIMENSIONS = 12
SMALLEST = 2  # tokens
SAME_LOOK = 0.22  # the mean cosine distance within a kind
SAME_SIZE = 0.3  # likewise, of the logarithms of the length and of the width
VARIANT = 3  # pieces that make one
EXAMPLES = 48  # that make a template
ROUNDS = 3
MOSTLY = 0.8  # of the photos, or of the instances
CONTRAST = 0.2  # the cosine distance between things and their ground, which the middle of a texture doesn't reach
STEADY = math.radians(20)  # within which a kind that keeps its angle mostly lies
MOST_SCALE = 1.4


@dataclass(frozen=True)
class Pieces(Batch):
    """Connected areas of the foreground."""

    photo: Tensor  # (N,)
    label: Tensor  # (N,) in its photo
    middle: Tensor  # (N,) complex
    radius: Tensor  # (N,) to its farthest cell
    sides: Tensor  # (N, 2) its deviations along its principal axes
    look: Tensor  # (N, d) its mean token, of unit length


def learn_shapes(grids: Sequence[Grid], extents: Sequence[complex]) -> tuple[Mapper, Shapes, list[Found]] | None:
    """With the instances in each photo. None unless the photos' foreground is things of a few clear kinds.

    What is only fairly salient is as a rule the halo or the shadow of things. It is taken for a plain part of them if
    that halves the doubt, or if no kinds show without it.
    """
    mappers = filter(None, (_mapper(grids, classes) for classes in (3, 2)))
    readings = [
        (mapper, [mapper(Grids.stack([grid], CPU), extent) for grid, extent in zip(grids, extents, strict=True)])
        for mapper in mappers
    ]
    if len(readings) > 1 and _haze(readings[1][1]) < _haze(readings[0][1]) / 2:
        readings.reverse()
    return next(filter(None, (_kinds(*reading, grids) for reading in readings)), None)


def _haze(maps: Sequence[ThingMap]) -> float:
    """The foreground's share of doubt."""
    foreground = torch.cat([each.values[0, 0].flatten() for each in maps])
    return float((foreground * (1 - foreground)).sum() / foreground.sum())


def _kinds(
    mapper: Mapper, maps: Sequence[ThingMap], grids: Sequence[Grid]
) -> tuple[Mapper, Shapes, list[Found]] | None:
    pieces = Pieces.cat([_pieces(number, *each, mapper) for number, each in enumerate(zip(maps, grids, strict=True))])
    kinds = [_congealed(each, maps) for each in _groups(pieces) if 3 * len(each.photo.unique()) > len(maps)]
    while kinds:
        shapes = Shapes.cat(kinds)
        found = [shapes.find(each)[0] for each in maps]
        if not (unclear := [number for number in range(len(kinds)) if not _is_clear(number, found)]):
            left = torch.stack([_left_over(shapes, *each) for each in zip(found, maps, strict=True)])
            return (mapper, shapes, found) if left.quantile(0.75) < 1 / 2 else None
        del kinds[unclear[-1]]  # the rarest alone, since a clump takes instances from the true kinds
    return None


def _mapper(grids: Sequence[Grid], classes: int) -> Mapper | None:
    foreground = co_trained(grids, map(salient_foreground(grids, classes).fine, grids))
    tokens = some_of([grid.tokens for grid in grids]).float()
    on_things = some_of([per_token(foreground.fine(grid)) for grid in grids]) > 0.5
    ground = tokens[~on_things].mean(0)
    if not F.cosine_similarity(tokens[on_things].mean(0), ground, dim=0) <= 1 - CONTRAST:
        return None
    # Without what tells a token's place, which would hold a thing that lies on its head to be upright.
    things = placeless(F.normalize(tokens[on_things] - ground), learn_place_axes(grids)).double()
    energy, axes = (each[..., -DIMENSIONS:] for each in torch.linalg.eigh(things.T @ things / len(things)))
    axes = 1.5 * axes / energy.clamp(min=1e-3) ** 0.25  # half whitened, which sets the parts of a thing apart
    return Mapper(foreground, ground, with_fixed_signs(axes.float()))


def _labels(photo: ThingMap) -> NDArray[Any]:
    return np.asarray(ndimage.label(to_numpy(photo.values[0, 0]) > 0.5)[0])


def _alone(photo: ThingMap, label: int) -> ThingMap:
    """Only the places that are nearest to one piece, or a neighbour that keeps its place would join the template."""
    labels = _labels(photo)
    nearest = ndimage.distance_transform_edt(labels == 0, return_distances=False, return_indices=True)
    return replace(photo, values=photo.values * to_torch(labels[tuple(nearest)] == label, CPU))


def _pieces(number: int, photo: ThingMap, grid: Grid, mapper: Mapper) -> Pieces:
    labels = _labels(photo)
    large = np.flatnonzero(np.bincount(labels.ravel())[1:] >= SMALLEST * FINE**2) + 1
    # What runs from one side of the photo to the other is a material, such as a plank, and has no shape of its own.
    large = np.setdiff1d(large, [*np.intersect1d(labels[0], labels[-1]), *np.intersect1d(labels[:, 0], labels[:, -1])])
    masks = to_torch(labels == large[:, None, None], CPU).float()
    points = photo.places(*labels.shape).flatten()
    weight = F.normalize(masks.flatten(1), p=1)
    spokes = points - (middle := (weight * points).sum(1))[:, None]
    spread, skew = (weight * spokes.abs().square()).sum(1), (weight * spokes.square()).sum(1).abs()
    sides = (torch.stack([spread + skew, spread - skew], 1) / 2).clamp(min=1e-8).sqrt()
    cover = masks.view(len(masks), grid.shape[0], FINE, grid.shape[1], FINE).mean((2, 4)).flatten(1)
    look = F.normalize(cover @ F.normalize(grid.tokens.flatten(0, 1).float() - mapper.ground))
    radius = (spokes.abs() * (weight > 0)).amax(1)
    return Pieces(
        torch.full_like(radius, number, dtype=torch.long), to_torch(large, CPU, torch.long), middle, radius, sides, look
    )


def _groups(pieces: Pieces) -> list[Pieces]:
    """By average linkage. Clumps differ in size, and fall into small groups.

    Groups of one size that seldom share a photo are variants of one kind, such as a bottle with each of its juices.
    """
    if len(pieces) < 2:
        return []
    looks = pdist(to_numpy(pieces.look), "cosine") / SAME_LOOK
    sizes = pdist(to_numpy(pieces.sides.log()), "chebyshev") / SAME_SIZE
    labels = to_torch(fcluster(linkage(np.maximum(looks, sizes), "average"), 1, "distance"), CPU)
    kinds: list[Pieces] = []
    for group in sorted((pieces[labels == label] for label in labels.unique()), key=len, reverse=True):
        for number, kind in enumerate(kinds):
            apart = (kind.sides.log().mean(0) - group.sides.log().mean(0)).abs().max()
            if (
                len(group) >= VARIANT
                and apart < SAME_SIZE
                and torch.isin(group.photo, kind.photo).float().mean() < 1 - MOSTLY
            ):
                kinds[number] = Pieces.cat([kind, group])
                break
        else:
            kinds.append(group)
    return kinds


def _congealed(group: Pieces, maps: Sequence[ThingMap]) -> Shapes:
    """Aligns the pieces with the most typical one, and then again and again with their mean."""
    group = group[spread_out(len(group), EXAMPLES, CPU)]
    radius, photos = (
        1.2 * group.radius.median(),
        [_alone(maps[int(each.photo)], int(each.label)) for each in group.split(1)],
    )
    free = (1 / MOST_SCALE, MOST_SCALE)

    def cuts(pose: Pose) -> Tensor:
        return torch.cat([photo.cut(one[None], radius)[0] for photo, one in zip(photos, pose.split(1), strict=True)])

    pose = Pose(torch.ones_like(group.middle), group.middle)
    as_they_lie = cuts(pose)
    template = as_they_lie[(group.sides.log() - group.sides.log().median(0).values).abs().sum(1).argmin()]
    for _ in range(ROUNDS):
        turns, turned = at_all_angles(template)
        fit = as_they_lie.flatten(1) @ F.normalize(turned.flatten(1)).T * torch.where(turns == 1, UPRIGHT, 1.0)
        shape, start = Shapes.of(template, radius, False, free), Pose(turns[fit.argmax(1)], group.middle)
        pairs, first = zip(photos, start[:, None].split(1), strict=True), group.label.new_zeros(1, 1)
        pose = Pose.cat([shape.refined(first, photo, each) for photo, each in pairs])[:, 0]
        pose = replace(pose, turn=pose.turn / (pose.turn.sgn().sum().sgn() * pose.turn.abs().median()))
        template = cuts(pose).mean(0)

    any_angle = bool((pose.turn.angle().abs() < STEADY).float().mean() < MOSTLY)
    if any_angle:  # so that its box is tight, it is laid along its principal axis
        pose = replace(pose, turn=pose.turn * (template[0] * square_of(radius).square()).sum().sgn().sqrt())
    mask = cuts(pose).mean(0)[0]
    x1, y1, x2, y2 = bounds(square_of(radius)[mask >= mask.max() / 2])
    pose, scales = replace(pose, shift=pose.apply(torch.complex(x1 + x2, y1 + y2)[None] / 2)[:, 0]), pose.turn.abs()
    return Shapes.of(cuts(pose).mean(0), radius, any_angle, (float(scales.min()), float(scales.max())))


def _is_clear(kind: int, found: Sequence[Found]) -> bool:
    """Whether most photos have the kind, and nearly all its instances are whole, unlike a flicker or a stain."""
    shares = [each.share[each.kind == kind] for each in found]
    there = sum(len(each) > 0 for each in shares)
    return there >= MOSTLY * len(found) and bool(torch.cat(shares).quantile(0.1) >= WHOLE)


def _left_over(shapes: Shapes, found: Found, photo: ThingMap) -> Tensor:
    """() The largest piece of the photo's foreground that is no instance, over the area of the smallest kind."""
    labels, _ = ndimage.label(
        to_numpy((photo.values[0, 0] > 0.5) & (shapes.painted(found[None], photo)[0].sum(0) < RIM))
    )
    largest = np.bincount(labels.ravel())[1:].max(initial=0) / labels.size * photo.extent.real * photo.extent.imag
    return float(largest) / (shapes.template[:, 0].mean((1, 2)) * (2 * shapes.radius).square()).min()
