"""A scene of things on a ground. Each kind has as many slots as it has instances, and a slot is one object of hSO.

A kind keeps its places if its instances lie near their slots once the photo's common shift is taken out. The others
are loose, and fill their slots in order, so that the j-th is empty just when there are fewer than j.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from hstorch.features.base import TokenGrid
from hstorch.images.pixels import Pixels
from hstorch.instances.detections import Detections
from hstorch.instances.kinds import MOSTLY, learn_shapes
from hstorch.instances.shapes import Found, Mapper, Shapes
from hstorch.ops.batch import Batch
from hstorch.ops.constants import kept
from hstorch.ops.flat import flattened, rebuilt, saved
from hstorch.ops.geometry import Pose
from hstorch.ops.selection import spread_out
from hstorch.ops.statistics import median_of
from hstorch.rules.regions.grid import FINE, Grid
from hstorch.runtime.arrays import CPU, fetched, sent, to_numpy, to_torch

PHOTOS = 60  # that the kinds are learnt from
MOST_PLACED = 32  # instances of a kind; more are only counted, since the CRF's tables grow with the cube of this


@dataclass(frozen=True)
class Filled(Batch):
    chosen: Detections  # (B, S) each slot's instance
    spare: Detections  # (B, S) for a kind's first slot, an instance that is left over
    extras: Tensor  # (B, S) how many are


@dataclass(frozen=True)
class Slots(Batch):
    """Those that keep their places come first."""

    kind: Tensor = saved("kind")  # (S,)
    half: Tensor = saved("half")  # (S,) complex
    place: Tensor = saved("place")  # (S,) complex
    placed: Tensor = saved("placed")  # (S,)

    def assign(self, found: Found) -> tuple[Tensor, Tensor]:
        """Each slot's instance (S,) or -1, by the Hungarian method; and the shift () that the slots have in common."""
        offsets, same = found.pose.shift - self.place[:, None], found.kind == self.kind[:, None]  # (S, N)
        placed, reach = self.placed[:, None], 2 * self.half.abs()[:, None]
        shifts = F.pad(offsets[same & placed][: 4 * MOST_PLACED], (1, 0))
        # Capped, so that one object that has strayed doesn't push each of the others into the next slot.
        misses = ((offsets - shifts[:, None, None]).abs() / reach).clamp(max=1).masked_fill(~same, 1)
        best = ((F.pad(misses, (0, 1), value=1).amin(2) * self.placed).sum(1) + shifts.abs()).argmin()
        in_order = torch.arange(len(self), device=CPU)[:, None] + (1 - found.share)
        costs = torch.where(placed, misses[best] + offsets.abs() / 100, in_order).masked_fill(~same, 1e6)
        slot, instance = (to_torch(each, CPU) for each in linear_sum_assignment(to_numpy(costs.double())))
        state = torch.full_like(self.kind, -1).index_put_((slot,), instance.masked_fill(~same[slot, instance], -1))
        return state, shifts[best]

    def filled(self, found: Found) -> Filled:
        """(1, S)"""
        state, _ = self.assign(found)
        first = self.kind.diff(prepend=self.kind[:1] - 1) != 0
        free = ~torch.isin(torch.arange(len(found), device=CPU), state)
        left = F.pad((found.kind == self.kind[:, None]) & free & first[:, None], (1, 0))
        padded = found.map(lambda values: F.pad(values, (0, 1), value=1))

        def at(index: Tensor) -> Detections:
            one = padded[index]
            return Detections.of(one.pose, self.half, one.share.clamp(max=1), index >= 0, aligned=True)

        return Filled(at(state), at(left.float().argmax(1) - 1), left.sum(1))[None]


@dataclass(frozen=True)
class Things:
    mapper: Mapper = saved("mapper")
    shapes: Shapes = saved("shapes")
    slots: Slots = saved("slots")

    @classmethod
    def learn(cls, grid: TokenGrid, pixels: Pixels) -> Self | None:
        """On the host. None unless the photos' foreground is things of a few clear kinds."""
        some = spread_out(len(grid), PHOTOS, grid.shape.device)
        grids, extents, corners = _in_region(grid[some], pixels[some])
        if (learnt := learn_shapes(grids, extents)) is None:
            return None
        mapper, shapes, found = learnt
        return cls(mapper, shapes, _slots(shapes, list(map(_moved, found, corners))))

    def __call__(self, grid: TokenGrid, pixels: Pixels) -> Filled:
        host = self.on_host()
        each = [
            host.slots.filled(_moved(host.shapes.find(host.mapper(one, extent)), corner))
            for one, extent, corner in zip(*_in_region(grid, pixels), strict=True)
        ]
        return Filled.cat(each).map(lambda values: sent(values, grid.shape.device))

    @kept
    def on_host(self) -> "Things":
        return rebuilt(Things, fetched(flattened(self)))


def _moved(found: Found, by: Tensor) -> Found:
    return replace(found, pose=Pose(found.pose.turn, found.pose.shift + by))


def _in_region(grid: TokenGrid, pixels: Pixels) -> tuple[list[Grid], Tensor, Tensor]:
    """On the host: the tokens that are not zero, with their extent (B,) and their top left corner (B,)."""
    side = pixels.pyramid.size
    every = fetched((grid.tokens[:, -1], grid.shape, grid.cell, pixels.pyramid.atlas[:, :, :side]))
    grids, boxes = [], []
    for flat, shape, cell, image in zip(*every, strict=True):
        tokens = flat[: shape.prod()].unflatten(0, shape.tolist())
        shown = tokens.any(2).nonzero().flip(1)
        box = torch.stack([shown.amin(0), shown.amax(0) + 1]) if len(shown) else torch.stack([0 * shape, shape.flip(0)])
        (x1, y1), (x2, y2) = box.tolist()
        (left, top), (right, bottom) = (box * cell * side).round().long().tolist()
        part = image[None, :, top : max(bottom, top + 1), left : max(right, left + 1)]
        colours = F.interpolate(part * 255, (FINE * (y2 - y1), FINE * (x2 - x1)), mode="bilinear", antialias=True)[0]
        tokens = tokens[y1:y2, x1:x2]
        colours, covered = colours.round().byte().permute(1, 2, 0), box.new_tensor([left, top, right, bottom])
        grids.append(Grid(tokens, tokens[..., 0], tokens[0, 0], colours, box.new_tensor([side, side]), covered))
        boxes.append(torch.view_as_complex(box * cell))
    corners, ends = torch.stack(boxes).unbind(1)
    return grids, ends - corners, corners


def _slots(shapes: Shapes, found: Sequence[Found]) -> Slots:
    """A tenth of the photos may have more of a kind than it has slots."""
    counts = torch.stack([each.kind.bincount(minlength=len(shapes)) for each in found])
    most = counts.float().quantile(0.9, 0, interpolation="lower").long()
    kind = torch.repeat_interleave(most)
    example = found[int((counts - most).abs().sum(1).argmin())]
    place = torch.cat([F.pad(example.pose.shift[example.kind == k], (0, n))[:n] for k, n in enumerate(most.tolist())])
    half = torch.stack([shapes.outline(number, 1)[0] for number in range(len(shapes))])[kind]
    slots = Slots(kind, half, place, most[kind] <= MOST_PLACED)

    for _ in range(2):
        states, shifts = (torch.stack(each) for each in zip(*map(slots.assign, found), strict=True))
        places = torch.stack([F.pad(each.pose.shift, (0, 1))[state] for each, state in zip(found, states, strict=True)])
        moves, there = places - shifts[:, None] - slots.place, states >= 0
        slots = replace(slots, place=slots.place + median_of(moves + shifts[:, None], there))
    near = ((moves - median_of(moves, there)).abs() < half.abs() / 2) & there
    steady = torch.stack([near[:, kind == k].sum() >= MOSTLY * there[:, kind == k].sum() for k in range(len(shapes))])
    slots = replace(slots, placed=slots.placed & steady[kind])

    reading = slots.place.real + 0.2 * slots.place.imag
    leftmost = reading.new_zeros(len(shapes)).scatter_reduce_(0, kind, reading, "amin", include_self=False)
    keys = list(zip((~slots.placed).tolist(), leftmost[kind].tolist(), kind.tolist(), reading.tolist(), strict=True))
    return slots[torch.tensor(sorted(range(len(keys)), key=keys.__getitem__), device=CPU)]
