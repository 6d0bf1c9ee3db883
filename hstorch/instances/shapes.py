"""Finds things of known kinds on the rule model's foreground, at any angle, by matching a template of tokens.

A photo is a map x of the foreground's probability times each place's token and colour, and a kind is the mean T of its
upright instances in that map. An instance at a pose has the share v = <x, T> / |T|² of its kind, and explains v² |T|²
of the map's squared length. Poses are sought on a coarse grid, and made exact by Lucas-Kanade.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.images.resizing import resampled
from hstorch.ops.batch import Batch
from hstorch.ops.constants import constant, kept, values_on
from hstorch.ops.filters import dilated, smooth
from hstorch.ops.flat import saved
from hstorch.ops.geometry import Pose, lattice, sampled
from hstorch.rules.regions.foreground import Foreground
from hstorch.rules.regions.grids import Grids
from hstorch.runtime.arrays import CPU, sent

COLOUR = 4.0  # the weight of colours beside the foreground's probability
SIDE = 48  # cells of a template
COARSE = 17  # the most that it has in the search
ANGLES = 24
STEPS = 6  # of Gauss-Newton
PIECE = 0.25  # the least share of its kind that an instance has
ALIKE = 0.65  # likewise, counting only the places where the photo has foreground
KEPT = 0.7  # of a peak's share, below which it waits for the next search
APART = 0.05  # of a peak's mask: if a better one covers more, it waits for that one
RIM = 0.3  # the probability of foreground down to which a template reaches
UPRIGHT = 1.05  # the factor by which a kind that keeps its angle must fit better at another


@dataclass(frozen=True)
class ThingMap:
    """The maps x of photos of one size."""

    values: Tensor  # (B, C, h, w) the first channel is the foreground itself
    extent: complex  # their width and height

    def places(self, rows: int, columns: int) -> Tensor:
        """(rows, columns) complex: the middles of so many cells."""
        return _places(self.extent, rows, columns, self.values.device)

    def cut(self, pose: Pose, radius: Tensor) -> Tensor:
        """(B, N, C, SIDE, SIDE) The squares around poses (B, N), upright."""
        points = Pose(pose.turn * radius, pose.shift - self.extent / 2).apply(_square(radius.device).flatten())
        at = torch.view_as_real(points) * values_on(
            (2 / self.extent.real, 2 / self.extent.imag), radius.device, radius.dtype
        )
        return F.grid_sample(self.values, at, align_corners=False).transpose(1, 2).unflatten(3, (SIDE, SIDE))


@dataclass(frozen=True)
class Mapper:
    foreground: Foreground = saved("foreground")
    ground: Tensor = saved("ground")  # (D,) its mean token
    axes: Tensor = saved("axes")  # (D, d) along which the tokens of things lie

    def __call__(self, grids: Grids, extent: complex) -> ThingMap:
        """For grids of one shape."""
        fine, colours = self.foreground(grids)[:, None], grids.colours.permute(0, 3, 1, 2).float()
        tokens = (F.normalize(grids.tokens - self.ground, dim=3) @ self.axes).permute(0, 3, 1, 2)
        # The level of the light doesn't change these, and highlights can't rule them.
        colours = colours / (colours + colours.mean((1, 2, 3), keepdim=True).clamp(min=1)) - 0.5
        looks = torch.ones_like(fine), F.interpolate(tokens, fine.shape[2:], mode="bilinear"), COLOUR * colours
        return ThingMap((fine * torch.cat(looks, 1)).contiguous(), extent)


@dataclass(frozen=True)
class Found(Batch):
    """The instances in some photos (B, N) or in one (N,), the best first."""

    kind: Tensor  # -1 for padding
    pose: Pose
    share: Tensor  # v

    def only(self, kept: Tensor) -> "Found":
        """Those in a mask (B, N), with as little padding as can be."""
        order = (~kept).argsort(dim=1, stable=True)[:, : int(kept.sum(1).max())]
        return replace(self, kind=self.kind.where(kept, -1)).map(lambda values: values.gather(1, order))


@dataclass(frozen=True)
class Shapes(Batch):
    template: Tensor = saved("template")  # (K, C, SIDE, SIDE) T
    radius: Tensor = saved("radius")  # (K,) half its side
    turns: Tensor = saved("turns")  # (K,) whether the kind lay at any angle in training
    scales: Tensor = saved("scales")  # (K, 2) the least and the most

    @classmethod
    def of(cls, template: Tensor, radius: Tensor, turns: bool, scales: tuple[float, float]) -> Self:
        """One kind."""
        return cls(template, radius, torch.tensor(turns, device=CPU), radius.new_tensor(scales))[None]

    def find(self, photos: ThingMap) -> Found:
        """By matching pursuit: instances are taken off the map, and the search goes on in what is left.

        All peaks that lie under no better one are tried at once, so the steps don't grow with the things or the photos.
        """
        found, searching = list[Found](), True
        while searching:
            peaks, searching = self._peaks(photos), False
            found.append(peaks[:, :0])
            while peaks.kind.shape[1]:
                masks = self.painted(peaks, photos, 2).flatten(2)
                waiting = ((masks @ masks.mT).triu(1) > APART * masks.sum(2)[:, None]).any(1)
                tried, peaks = peaks.only((peaks.kind >= 0) & ~waiting), peaks.only(waiting)
                tried = replace(tried, pose=self.refined(tried.kind, photos, tried.pose))
                _, share, likeness = self._shares(tried, photos)
                found.append(
                    replace(tried, share=share).only((tried.kind >= 0) & (share >= PIECE) & (likeness >= ALIKE))
                )
                if found[-1].kind.shape[1]:
                    photos, searching = replace(photos, values=photos.values * self._free(found[-1], photos)), True
                if peaks.kind.shape[1]:  # less those that lay on a better one
                    peaks = peaks.only((peaks.kind >= 0) & (self._shares(peaks, photos)[0] >= KEPT * peaks.share))
        every = Found.cat(found, 1)
        return every.only(every.kind >= 0)

    def outline(self, kind: int, side: int) -> tuple[Tensor, Tensor]:
        """Half the sides () of a kind's box, complex, and its mask (side, side) over that."""
        mask, radius = self.template[kind, :1] / self.template[kind, 0].max(), self.radius[kind]
        half = torch.view_as_complex(torch.view_as_real(square_of(radius)[mask[0] > 0.5]).abs().amax(0) + radius / SIDE)
        return half, (sampled(mask, lattice(half, side, side)[None], radius * (1 + 1j))[0, 0] > 0.5).float()

    def painted(self, found: Found, photos: ThingMap, step: int = 1) -> Tensor:
        """(B, N, h, w) Each instance's usual mask, on every `step`-th cell of its photo's map."""
        points = photos.places(*(side // step for side in photos.values.shape[2:]))
        local = Pose(found.pose.turn * self.radius[found.kind], found.pose.shift).undo(points.flatten())
        masks = self.template[:, :1][found.kind.flatten()] * (found.kind >= 0).view(-1, 1, 1, 1)
        at = torch.view_as_real(local).view(len(masks), *points.shape, 2)
        return F.grid_sample(masks, at, align_corners=False).view(*found.kind.shape, *points.shape)

    def _free(self, found: Found, photos: ThingMap) -> Tensor:
        """(B, 1, h, w)"""
        return self.painted(found, photos).amax(1, keepdim=True) < RIM

    def refined(self, kind: Tensor, photos: ThingMap, pose: Pose) -> Pose:
        """Poses (B, N) after inverse compositional Lucas-Kanade, with the share v left free."""
        radius, (least, most) = self.radius[kind], self.scales[kind].unbind(2)
        for _ in range(STEPS):
            warp, share = _of_kind(photos.cut(pose, radius), self._solvers(), kind).split([4, 1], 2)
            step = torch.view_as_complex((warp / share.clamp(min=PIECE)).unflatten(2, (2, 2)))
            turn = pose.turn * (-step[..., 0]).exp()
            pose = Pose(turn.sgn() * turn.abs().clamp(least, most), pose.shift - turn * step[..., 1] * radius)
        return pose

    @kept
    def _solvers(self) -> Tensor:
        """(K, 5, C SIDE²) What takes a flat cut to the four parameters of its warp, and to its share."""
        return torch.stack([self._solver(template) for template in self.template])

    def _solver(self, template: Tensor) -> Tensor:
        points = _square(template.device)
        down, across = torch.gradient(smooth(template, 1.0), spacing=2 / SIDE, dim=(1, 2))
        moves = torch.stack([points, 1j * points, 1 + 0 * points, 1j + 0 * points])[:, None]
        basis = torch.cat([across * moves.real + down * moves.imag, template[None]]).flatten(1)
        gram = basis @ basis.T
        # The ridge holds a round thing at its angle.
        gram.diagonal()[:4] += 0.01 * gram.diagonal()[:4].mean()
        return torch.cat([torch.linalg.solve(gram, basis)[:4], basis[4:] / basis[4].square().sum()])

    def _peaks(self, photos: ThingMap) -> Found:
        """The local maxima of v over places, each at its best angle."""
        every, extent = [], photos.extent
        for kind, radius in enumerate(self._radii()):
            side = min(COARSE, 2 * round(radius / extent.real * photos.values.shape[3]) + 1)
            turns, kernels = self._kernels(kind, side)
            shape = [max(1, round(length * side / (2 * radius))) for length in (extent.imag, extent.real)]
            best, angle = F.conv2d(resampled(photos.values, shape), kernels, padding=side // 2).max(1)
            is_peak = (best >= dilated(best, 1)) & (best >= PIECE)
            pose = Pose(turns[angle], photos.places(*shape).expand_as(best))
            every.append(Found(torch.where(is_peak, kind, -1), pose, best).map(lambda values: values.flatten(1)))
        peaks = Found.cat(every, 1)
        peaks = peaks.only(peaks.kind >= 0)
        # Whole things come first, or a large kind would pass for a clump of small ones.
        weight = (self.template.square().sum((1, 2, 3)) * self.radius.square())[peaks.kind] * (peaks.kind >= 0)
        order = (weight * peaks.share.clamp(max=1) ** 4).argsort(dim=1, descending=True, stable=True)
        return peaks.map(lambda values: values.gather(1, order))

    @kept
    def _radii(self) -> list[float]:
        return self.radius.tolist()

    @kept
    def _kernels(self, kind: int, side: int) -> tuple[Tensor, Tensor]:
        """The turns (A,), and the template at each (A, C, side, side), over its energy, the upright favoured."""
        turns, turned = at_all_angles(self.template[kind])
        kernels, favoured = resampled(turned, (side, side)), torch.where((turns == 1) & ~self.turns[kind], UPRIGHT, 1.0)
        return turns, kernels * (favoured / kernels.square().sum((1, 2, 3))).view(-1, 1, 1, 1)

    def _shares(self, found: Found, photos: ThingMap) -> tuple[Tensor, Tensor, Tensor]:
        """(B, N) Their share v; that of the tokens alone; and theirs over only the places where there is foreground.

        Colours make a pose exact, but follow the light, so they have no say in what a thing is.
        """
        (products, masks, energies), cut = self._measures(), photos.cut(found.pose, self.radius[found.kind])
        share, product = _of_kind(cut, products, found.kind).unbind(2)
        there, energy = (cut[:, :, 0] / masks[found.kind]).clamp(max=1), energies[found.kind]
        return share, product / energy.sum((2, 3)), product / (energy * there).sum((2, 3))

    @kept
    def _measures(self) -> tuple[Tensor, Tensor, Tensor]:
        """What takes a cut to v and to its tokens' product (K, 2, C SIDE²); and masks and energies (K, SIDE, SIDE)."""
        tokens = F.pad(self.template[:, 1:-3], (0, 0, 0, 0, 1, 3))
        products = torch.stack([self._solvers()[:, 4], tokens.flatten(1)], 1)
        return products, self.template[:, 0].clamp(min=RIM), tokens.square().sum(1)


def _of_kind(cuts: Tensor, tables: Tensor, kind: Tensor) -> Tensor:
    """(B, N, m) The products of cuts (B, N, C, SIDE, SIDE) with their kinds' rows of tables (K, m, C SIDE²)."""
    every = (cuts.flatten(2) @ tables.flatten(0, 1).T).unflatten(2, tables.shape[:2])
    return every.take_along_dim(kind.clamp(min=0)[..., None, None], 2)[:, :, 0]


@constant
def _places(extent: complex, rows: int, columns: int, device: torch.device) -> Tensor:
    return sent(lattice(torch.tensor(extent / 2, device=CPU), rows, columns) + extent / 2, device)


@constant
def _square(device: torch.device) -> Tensor:
    return square_of(torch.ones((), device=device))


def square_of(radius: Tensor) -> Tensor:
    """(SIDE, SIDE) complex: the middles of a template's cells."""
    return lattice(torch.complex(radius, radius), SIDE, SIDE)


def at_all_angles(template: Tensor) -> tuple[Tensor, Tensor]:
    """The turns (A,), and a template (C, SIDE, SIDE) at each."""
    one = template.new_ones(())
    turns = torch.polar(one, torch.arange(ANGLES, device=one.device) * math.tau / ANGLES)
    return turns, sampled(template, square_of(one) / turns[:, None, None], one + 1j)
