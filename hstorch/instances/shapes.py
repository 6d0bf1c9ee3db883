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

from hstorch.ops.batch import Batch
from hstorch.ops.constants import kept
from hstorch.ops.filters import dilated, smooth
from hstorch.ops.flat import saved
from hstorch.ops.geometry import Pose, lattice, sampled
from hstorch.rules.regions.foreground import Foreground
from hstorch.rules.regions.grid import Grid
from hstorch.runtime.arrays import CPU

COLOUR = 4.0  # the weight of colours beside the foreground's probability
SIDE = 48  # cells of a template
COARSE = 17  # the most that it has in the search
ANGLES = 24
STEPS = 6  # of Gauss-Newton
PIECE = 0.25  # the least share of its kind that an instance has
ALIKE = 0.65  # likewise, counting only the places where the photo has foreground
KEPT = 0.7  # of a peak's share, below which it waits for the next search
RIM = 0.3  # the probability of foreground down to which a template reaches
UPRIGHT = 1.05  # the factor by which a kind that keeps its angle must fit better at another


@dataclass(frozen=True)
class ThingMap:
    """One photo's map x."""

    values: Tensor  # (C, h, w) the first channel is the foreground itself
    extent: Tensor  # () complex: the photo's width and height

    def at(self, points: Tensor) -> Tensor:
        """(N, C, ...) At complex points (N, ...)."""
        return sampled(self.values, points - self.extent / 2, self.extent / 2)

    def cut(self, pose: Pose, radius: Tensor) -> Tensor:
        """(N, C, SIDE, SIDE) The squares around poses (N,), upright."""
        return self.at(pose.apply(square_of(radius).flatten()).view(-1, SIDE, SIDE))


@dataclass(frozen=True)
class Mapper:
    foreground: Foreground = saved("foreground")
    ground: Tensor = saved("ground")  # (D,) its mean token
    axes: Tensor = saved("axes")  # (D, d) along which the tokens of things lie

    def __call__(self, grid: Grid, extent: Tensor) -> ThingMap:
        fine = self.foreground.fine(grid)
        tokens = (F.normalize(grid.tokens.float() - self.ground, dim=2) @ self.axes).permute(2, 0, 1)
        colours = grid.colours.permute(2, 0, 1) / grid.colours.float().mean().clamp(min=1)
        colours = (
            colours / (1 + colours) - 0.5
        )  # which the level of the light doesn't change, and highlights can't rule
        looks = torch.cat([fine.new_ones(1, *fine.shape), F.interpolate(tokens[None], fine.shape, mode="bilinear")[0]])
        return ThingMap(fine * torch.cat([looks, COLOUR * colours]), extent)


@dataclass(frozen=True)
class Found(Batch):
    """The instances in one photo, the best first."""

    kind: Tensor  # (N,)
    pose: Pose  # (N,)
    share: Tensor  # (N,) v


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

    def find(self, photo: ThingMap) -> Found:
        """By matching pursuit: each instance is taken off the map, and the search goes on in what is left."""
        found: list[Found] = []
        weight = self.template.square().sum((1, 2, 3)) * self.radius.square()
        while True:
            before, peaks = len(found), Found.cat([self._peaks(kind, photo) for kind in range(len(self))])
            # Whole things come first, or a large kind would pass for a clump of small ones.
            order = (weight[peaks.kind] * peaks.share.clamp(max=1) ** 4).argsort(descending=True, stable=True)
            for peak in peaks[order].split(1):
                if self._shares(peak, photo)[0] < KEPT * peak.share:  # it lay on a better one
                    continue
                one = replace(peak, pose=self.refined(int(peak.kind), photo, peak.pose))
                _, share, likeness = self._shares(one, photo)
                if share >= PIECE and likeness >= ALIKE:
                    found.append(replace(one, share=share[None]))
                    photo = replace(photo, values=photo.values * (self.painted(one, photo) < RIM))
            if len(found) == before:
                return Found.cat([*found, peaks[:0]])

    def outline(self, kind: int, side: int) -> tuple[Tensor, Tensor]:
        """Half the sides () of a kind's box, complex, and its mask (side, side) over that."""
        mask, radius = self.template[kind, :1] / self.template[kind, 0].max(), self.radius[kind]
        half = torch.view_as_complex(torch.view_as_real(square_of(radius)[mask[0] > 0.5]).abs().amax(0) + radius / SIDE)
        return half, (sampled(mask, lattice(half, side, side)[None], radius * (1 + 1j))[0, 0] > 0.5).float()

    def painted(self, found: Found, photo: ThingMap) -> Tensor:
        """(N, h, w) Each instance's usual mask, on the photo's map."""
        points = lattice(photo.extent / 2, *photo.values.shape[1:]) + photo.extent / 2
        local = found.pose.undo(points.flatten()) / self.radius[found.kind, None]
        at = torch.view_as_real(local).view(len(found), *points.shape, 2)
        return F.grid_sample(self.template[found.kind, :1], at, align_corners=False)[:, 0]

    def refined(self, kind: int, photo: ThingMap, pose: Pose) -> Pose:
        """Poses (N,) after inverse compositional Lucas-Kanade, with the share v left free."""
        radius, (least, most), (solver, energy) = self.radius[kind], self.scales[kind], self._solver(kind)
        for _ in range(STEPS):
            cut = photo.cut(pose, radius).flatten(1)
            step = torch.view_as_complex((cut @ solver / (cut @ energy).clamp(min=PIECE)[:, None]).view(-1, 2, 2))
            turn = pose.turn * (-step[:, 0]).exp()
            pose = Pose(turn.sgn() * turn.abs().clamp(least, most), pose.shift - turn * step[:, 1] * radius)
        return pose

    @kept
    def _solver(self, kind: int) -> tuple[Tensor, Tensor]:
        """What takes a flat cut to the four parameters of its warp (C SIDE², 4), and to its share (C SIDE²,)."""
        template, points = self.template[kind], square_of(self.radius.new_ones(()))
        down, across = torch.gradient(smooth(template, 1.0), spacing=2 / SIDE, dim=(1, 2))
        moves = torch.stack([points, 1j * points, 1 + 0 * points, 1j + 0 * points])[:, None]
        basis = torch.cat([across * moves.real + down * moves.imag, template[None]]).flatten(1)
        gram = basis @ basis.T
        # The ridge holds a round thing at its angle.
        gram.diagonal()[:4] += 0.01 * gram.diagonal()[:4].mean()
        solver = torch.linalg.solve(gram, basis).T
        return solver[:, :4].contiguous(), basis[4] / basis[4].square().sum()

    def _peaks(self, kind: int, photo: ThingMap) -> Found:
        """The local maxima of v over places, each at its best angle."""
        cells = float(self.radius[kind] / photo.extent.real) * photo.values.shape[2]
        pitch, turns, kernels = self._kernels(kind, min(COARSE, 2 * round(cells) + 1))
        shape = [max(1, round(float(side / pitch))) for side in (photo.extent.imag, photo.extent.real)]
        coarse = F.interpolate(photo.values[None], shape, mode="bilinear", antialias=True)
        shares = F.conv2d(coarse, kernels, padding="same")[0]
        favoured = torch.where((turns == 1) & ~self.turns[kind], UPRIGHT, 1.0)
        best, angle = (shares * favoured[:, None, None]).max(0)
        is_peak = (best >= dilated(best[None], 1)[0]) & (best >= PIECE)
        places = lattice(photo.extent / 2, *shape) + photo.extent / 2
        return Found(torch.full_like(angle, kind), Pose(turns[angle], places), best)[is_peak]

    @kept
    def _kernels(self, kind: int, side: int) -> tuple[Tensor, Tensor, Tensor]:
        """The search's pitch, its turns (A,), and the template at each (A, C, side, side), over its energy."""
        turns, turned = at_all_angles(self.template[kind])
        kernels = F.interpolate(turned, side, mode="bilinear", antialias=True)
        return 2 * self.radius[kind] / side, turns, kernels / kernels.square().sum((1, 2, 3), keepdim=True)

    def _shares(self, one: Found, photo: ThingMap) -> tuple[Tensor, Tensor, Tensor]:
        """Its share v; that of the tokens alone; and theirs over only the places where the photo has foreground.

        Colours make a pose exact, but follow the light, so they have no say in what a thing is.
        """
        template, cut = self.template[one.kind[0]], photo.cut(one.pose, self.radius[one.kind[0]])[0]
        product, energy = (cut * template)[1:-3].sum(), template[1:-3].square().sum(0)
        there = (cut[0] / template[0].clamp(min=RIM)).clamp(max=1)
        return (
            (cut * template).sum() / template.square().sum(),
            product / energy.sum(),
            product / (energy * there).sum(),
        )


def square_of(radius: Tensor) -> Tensor:
    """(SIDE, SIDE) complex: the middles of a template's cells."""
    return lattice(torch.complex(radius, radius), SIDE, SIDE)


def at_all_angles(template: Tensor) -> tuple[Tensor, Tensor]:
    """The turns (A,), and a template (C, SIDE, SIDE) at each."""
    one = template.new_ones(())
    turns = torch.polar(one, torch.arange(ANGLES, device=CPU) * math.tau / ANGLES)
    return turns, sampled(template, square_of(one) / turns[:, None, None], one + 1j)
