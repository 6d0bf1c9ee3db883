"""A scene of things on a ground. Each kind has as many slots as it has instances, and a slot is one object of hSO.

A kind keeps its places if its instances lie near their slots once the photo's common shift is taken out. The others
are loose, and fill their slots in order, so that the j-th is empty just when there are fewer than j.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from hstorch.features.base import TokenGrid
from hstorch.images.pixels import Pixels
from hstorch.images.resizing import resampled
from hstorch.instances.detections import Detections
from hstorch.instances.kinds import MOSTLY, learn_shapes
from hstorch.instances.shapes import Found, Mapper, Shapes
from hstorch.ops.batch import Batch
from hstorch.ops.constants import kept
from hstorch.ops.flat import flattened, rebuilt, saved
from hstorch.ops.geometry import Pose
from hstorch.ops.selection import spread_out
from hstorch.ops.statistics import median_of
from hstorch.rules.regions.grid import FINE
from hstorch.rules.regions.grids import Grids
from hstorch.runtime.arrays import CPU, in_order, rows_of, sent, to_numpys, to_torch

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

    def assign(self, kind: NDArray[Any], place: NDArray[Any], share: NDArray[Any]) -> tuple[NDArray[Any], complex]:
        """Each slot's instance (S,) or -1, by the Hungarian method; and the shift that the slots have in common."""
        kinds, halves, places, placed = self._arrays()
        offsets, same, reach = place - places, kind == kinds, 2 * np.abs(halves)  # (S, N)
        shifts = np.append(0j, offsets[same & placed][: 4 * MOST_PLACED])
        # Capped, so that one object that has strayed doesn't push each of the others into the next slot.
        misses = np.where(same, np.minimum(np.abs(offsets - shifts[:, None, None]) / reach, 1), 1)
        best = (misses.min(2, initial=1) @ placed[:, 0] + np.abs(shifts)).argmin()
        by_rank = np.arange(len(kinds))[:, None] + (1 - share)
        slot, instance = linear_sum_assignment(
            np.where(same, np.where(placed, misses[best] + np.abs(offsets) / 100, by_rank), 1e6)
        )
        state = np.full(len(kinds), -1)
        state[slot] = np.where(same[slot, instance], instance, -1)
        return state, complex(shifts[best])

    @kept
    def _arrays(self) -> list[NDArray[Any]]:
        """Each field (S, 1)."""
        return [each[:, None] for each in to_numpys(*self.values())]

    def filled(self, found: Found) -> Filled:
        """For a batch (B, N)."""
        kinds, columns = self._arrays()[0], to_numpys(found.kind, found.pose.shift, found.share)
        state = np.stack([self.assign(*each)[0] for each in zip(*columns, strict=True)])
        free = (state[:, :, None] != np.arange(columns[0].shape[1])).all(1, keepdims=True)
        left = (columns[0][:, None] == kinds) & free & (np.diff(kinds, axis=0, prepend=-1) != 0)
        spare = np.pad(left, [(0, 0), (0, 0), (1, 0)]).argmax(2) - 1
        *indices, extras = to_torch(np.stack([state, spare, left.sum(2)]), self.kind.device)
        padded = found.map(lambda values: F.pad(values, (1, 0), value=1))

        def at(index: Tensor) -> Detections:
            one = padded.map(lambda values: values.gather(1, index + 1))
            return Detections.of(one.pose, self.half, one.share.clamp(max=1), index >= 0, aligned=True)

        return Filled(at(indices[0]), at(indices[1]), extras)


@dataclass(frozen=True)
class Things:
    mapper: Mapper = saved("mapper")
    shapes: Shapes = saved("shapes")
    slots: Slots = saved("slots")

    @classmethod
    def learn(cls, grid: TokenGrid, pixels: Pixels) -> Self | None:
        """On the host. None unless the photos' foreground is things of a few clear kinds."""
        some = spread_out(len(grid), PHOTOS, grid.shape.device)
        parts = [each for one in some.split(1) for each in _in_region(grid[one], pixels[one])]
        grids = [grids.each([(1, 1)], grids.tokens[:, 0, 0])[0] for _, grids, _, _ in parts]
        if (learnt := learn_shapes(grids, [extent for _, _, extent, _ in parts])) is None:
            return None
        mapper, shapes, found = learnt
        things = cls(mapper, shapes, _slots(shapes, list(map(_moved, found, [corner for *_, corner in parts]))))
        return rebuilt(cls, {key: sent(tensor, some.device) for key, tensor in flattened(things).items()})

    def __call__(self, grid: TokenGrid, pixels: Pixels) -> Filled:
        numbers, filled = list[int](), []
        for some, grids, extent, corner in _in_region(grid, pixels):
            filled.append(self.slots.filled(_moved(self.shapes.find(self.mapper(grids, extent)), corner)))
            numbers += some
        return Filled.cat(filled).map(lambda values: in_order(values, numbers))


def _moved(found: Found, by: complex) -> Found:
    return replace(found, pose=Pose(found.pose.turn, found.pose.shift + by))


def _in_region(grid: TokenGrid, pixels: Pixels) -> Iterator[tuple[list[int], Grids, complex, complex]]:
    """Photos of one size: their numbers, the tokens that are not zero, and the extent and top left corner of those."""
    side, groups = pixels.pyramid.size, defaultdict[Any, list[Any]](list)
    for number, each in enumerate(zip(*to_numpys(grid.shape, grid.cell, grid.tokens[:, -1].any(2)), strict=True)):
        groups[tuple(values.tobytes() for values in each)].append((number, *each))
    for group in groups.values():
        numbers, (_, shape, cell, shown) = [each[0] for each in group], group[0]
        xy = np.argwhere(shown[: shape.prod()].reshape(shape) | ~shown.any())[:, ::-1]
        box = np.stack([xy.min(0), xy.max(0) + 1])
        ((x1, y1), (x2, y2)), (corner, end) = box.tolist(), (box * cell @ [1, 1j]).tolist()
        (left, top), (right, bottom) = (box * cell * side).round().astype(int).tolist()
        part = rows_of(pixels.pyramid.atlas[:, :, top : max(bottom, top + 1), left : max(right, left + 1)], numbers)
        colours = resampled(part * 255, (FINE * (y2 - y1), FINE * (x2 - x1))).round().byte().permute(0, 2, 3, 1)
        tokens = rows_of(grid.tokens[:, -1, : shape.prod()].unflatten(1, shape.tolist())[:, y1:y2, x1:x2], numbers)
        yield numbers, Grids(tokens, tokens[..., 0], colours, [(y2 - y1, x2 - x1)] * len(numbers)), end - corner, corner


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
        assigned = [slots.assign(*to_numpys(each.kind, each.pose.shift, each.share)) for each in found]
        states, shifts = (to_torch(np.array(each), CPU) for each in zip(*assigned, strict=True))
        shifts = shifts.to(torch.complex64)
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
