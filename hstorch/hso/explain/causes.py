"""Why the pooled checks raised an alarm. The answer is "this area changed", unless the evidence for more beats that."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from hstorch.anomaly.bank import FAR
from hstorch.anomaly.check import MAP_SIDE, Bounds, Region, map_points
from hstorch.anomaly.tokens import BLUR, CoOccurrence
from hstorch.hso.localise.memory import TokenMemory
from hstorch.hso.localise.observation import Observation
from hstorch.hso.messages import misplacement
from hstorch.runtime.arrays import to_numpy

EXTENT = 0.6  # of an area's peak on the map, down to which its box reaches
MOST_AREAS = 4
LOST = 0.25  # of the least area that a good photo had, below which a component is missing
LEEWAY = 2.0  # times the most that a component moved or grew in training
WORST = 3  # tokens, by which an object is compared with a view
CLEARLY = 2.0  # times as far from any one view as either object is from its own nearest


@dataclass(frozen=True)
class Causes:
    seen: Observation
    memory: TokenMemory
    co_occurrence: CoOccurrence

    def __call__(self, row: int, score: float, heat: NDArray[Any]) -> list[Region]:
        """For one photo, with its combined score and a map (MAP_SIDE, MAP_SIDE) that peaks at that score."""
        return [*self._components(row, score, heat), *self._mismatch(row, score), *self._areas(row, heat)]

    @cached_property
    def _objects(self) -> Tensor:
        """(B, N) Each token's component, or else its object, as ids."""
        tokens = self.seen.tokens
        assert tokens is not None
        if tokens.components is None:
            return tokens.objects
        return torch.where(tokens.components >= 0, tokens.components + self.seen.present.shape[1], tokens.objects)

    @cached_property
    def _object_maps(self) -> NDArray[Any]:
        """(B, MAP_SIDE, MAP_SIDE) The same for each cell of a map."""
        points = torch.view_as_real(map_points(self.seen.batch.pixels.extent)).flatten(1, 2)
        index, _ = self.seen.patches.cells.index_at(points)
        return to_numpy(self._objects.gather(1, index)).reshape(-1, MAP_SIDE, MAP_SIDE)

    @cached_property
    def _extents(self) -> NDArray[Any]:
        return to_numpy(torch.view_as_real(self.seen.batch.pixels.extent))

    def _box(self, row: int, cells: NDArray[Any]) -> Bounds:
        xy, size = np.argwhere(cells)[:, ::-1], self._extents[row] / MAP_SIDE
        return (*xy.min(0) * size, *(xy.max(0) + 1) * size)

    def _areas(self, row: int, heat: NDArray[Any]) -> Iterator[Region]:
        heat, top = heat.copy(), float(heat.max())
        for _ in range(MOST_AREAS):
            if (peak := float(heat.max())) < EXTENT * top or peak <= 0:
                return
            areas, at = ndimage.label(heat >= EXTENT * peak)[0], heat.argmax()
            cells = areas == areas.flat[at]
            ids, counts = np.unique(self._object_maps[row][cells], return_counts=True)
            most = int(ids[counts.argmax()])
            what, objects = ("the photo", ()) if most < 0 else (self.seen.called(most), (most,))
            yield Region("changed", objects, self._box(row, cells), f"an area of {what} does not look as it did", peak)
            slopes = ndimage.label(heat >= EXTENT**2 * peak)[0]
            heat[slopes == slopes.flat[at]] = 0

    def _components(self, row: int, score: float, heat: NDArray[Any]) -> Iterator[Region]:
        """Those that are gone or have moved, where the map agrees."""
        assert self.seen.tokens is not None
        if (usual := self.memory.shapes) is None or (shapes := self.seen.tokens.shapes) is None:
            return
        areas, places, boxes = map(to_numpy, (usual.area, usual.place, usual.box))
        area, place, box = map(to_numpy, (shapes.area[row], shapes.place[row], shapes.box[row]))
        typical, middle = np.median(areas, 0), _median(places)
        whole = np.abs(area - typical) <= LEEWAY * np.abs(areas - typical).max(0) + 0.1 * typical
        # The product may lie anywhere, so a component's move is taken against that of the whole ones.
        moves = places - middle - _median((places - middle).T)[:, None]
        common = _median((place - middle)[whole]) if whole.any() else 0
        for number in range(len(area)):
            shift = np.array([np.real(common), np.imag(common)] * 2)
            expected = tuple((np.median(boxes[:, number], 0) + shift).tolist())
            if self._heat_in(row, expected, heat) < EXTENT * score:
                continue
            own, move = number + self.seen.present.shape[1], place[number] - middle[number] - common
            name, radius = self.seen.called(own), min(expected[2] - expected[0], expected[3] - expected[1]) / 2
            if area[number] < LOST * areas[:, number].min():
                yield Region("missing", (own,), expected, f"{name} is missing", score, expected)
            elif whole[number] and abs(move) > max(LEEWAY * np.abs(moves[:, number]).max(), radius):
                text = misplacement(name, None, complex(move), 0)
                yield Region("misplaced", (own,), tuple(box[number].tolist()), text, score, expected)

    def _heat_in(self, row: int, box: Sequence[float], heat: NDArray[Any]) -> float:
        x1, y1, x2, y2 = (np.array(box) / np.tile(self._extents[row], 2) * MAP_SIDE).round().astype(int).clip(0)
        return float(heat[y1:y2, x1:x2].max(initial=0))

    def _mismatch(self, row: int, score: float) -> Iterator[Region]:
        """Two objects that each look as in some good photo, but in none together."""
        count, matches = len(self.seen.names), self.seen.matches[row : row + 1]
        if count < 2:
            return
        excess = self.co_occurrence.standardised(matches.local, matches)[0]
        excess = self.seen.patches.cells[row : row + 1].blurred(excess.T[None], BLUR)[0].T
        on = self._objects[row] == torch.arange(count, device=excess.device)[:, None]
        worst = (excess * on[:, None]).topk(min(WORST, excess.shape[1])).values.mean(2)  # (objects, V)
        distance = to_numpy(worst.masked_fill(((matches.local[0] < FAR) & on[:, None]).sum(2) < WORST, torch.inf))
        alone, together = distance.min(1), np.maximum(distance[:, None], distance).min(2)
        together[~np.isfinite(together)] = 0
        first, second = np.unravel_index(together.argmax(), together.shape)
        if together.max() < CLEARLY * max(alone[np.isfinite(alone)].max(initial=0), 1.0):
            return
        pair = sorted((int(first), int(second)), key=lambda number: (self._object_maps[row] == number).sum())
        one, other = map(self.seen.called, pair)
        cells = np.isin(self._object_maps[row], pair)
        text = f"{one} and {other} each look as in some good photos, but never like this together"
        yield Region("mismatch", tuple(pair), self._box(row, cells), text, score, cells=cells)


def _median(places: NDArray[Any]) -> NDArray[Any]:
    return np.median(places.real, 0) + 1j * np.median(places.imag, 0)
