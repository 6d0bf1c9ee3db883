"""Why the pooled checks raised an alarm. The answer is "this area changed", unless the evidence for more beats that."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from hstorch.anomaly.check import MAP_SIDE, Region, share_inside
from hstorch.anomaly.components import ComponentShapes
from hstorch.hso.localise.memory import TokenMemory
from hstorch.hso.localise.observation import Observation
from hstorch.hso.messages import misplacement
from hstorch.runtime.arrays import fetched, to_numpy

EXTENT = 0.6  # of an area's peak on the map, down to which its box reaches
BORNE_OUT = 0.4  # of the peak of the map
MOST_AREAS = 4
LOST = 0.25  # of the least area that a good photo had, below which a component is missing
LEEWAY = 2.0  # times the most that a component moved or grew in training


@dataclass(frozen=True)
class Causes:
    seen: Observation
    memory: TokenMemory

    def __call__(self, row: int, score: float, heat: NDArray[Any]) -> list[Region]:
        """For one photo, with its combined score and a map (MAP_SIDE, MAP_SIDE) that peaks at that score."""
        return [*self._components(row, score, heat), *self._areas(row, heat)]

    def borne_out(self, row: int, regions: Iterable[Region], heat: NDArray[Any]) -> Iterator[Region]:
        """Drops what another check claims about a place that looks far better than the worst one."""
        for region in regions:
            seen = max(
                (self._heat_in(row, box, heat) for box in (region.box, region.expected) if box), default=math.inf
            )
            if region.kind not in ("unjudged", "covered") and max(region.score, seen) < BORNE_OUT * heat.max():
                continue
            if region.kind == "count" and (whole := region.box):  # the map shows which piece it is
                areas = (
                    area.box for area in self._areas(row, heat) if area.box and share_inside(area.box, whole) >= 0.5
                )
                region = replace(region, box=next(areas, whole))
            yield region

    @cached_property
    def objects(self) -> NDArray[Any]:
        """(B, MAP_SIDE, MAP_SIDE) Whose each place is, or -1."""
        return self.seen.on_map(self._usual_objects())

    @cached_property
    def _shapes(self) -> tuple[ComponentShapes | None, ComponentShapes | None]:
        """On the host: those of the good photos, and of these."""
        assert self.seen.tokens is not None
        return fetched((self.memory.shapes, self.seen.tokens.shapes))

    def _usual_objects(self) -> Tensor:
        """(B, N) By what good photos have at each place, since a foreign thing is no part of its look-alike."""
        tokens, known = self.seen.tokens, self.memory.components()
        assert tokens is not None
        if known is None:
            return tokens.objects
        usual = known.expand(len(tokens), -1, -1).gather(2, tokens.matches.counterpart).mode(1).values
        return torch.where(usual >= 0, usual + self.seen.present.shape[1], tokens.objects)

    def _areas(self, row: int, heat: NDArray[Any]) -> Iterator[Region]:
        heat, top, objects = heat.copy(), float(heat.max()), self.objects[row]
        for _ in range(MOST_AREAS):
            if (peak := float(heat.max())) < EXTENT * top or peak <= 0:
                return
            areas, at = ndimage.label(heat >= EXTENT * peak)[0], heat.argmax()
            cells = areas == areas.flat[at]
            # A fault at a part's edge lies mostly on what is behind it, and is still no fault of the backdrop.
            ids, counts = np.unique(objects[cells], return_counts=True)
            behind = (ids < 0) | (ids == self.seen.scene.structure.backdrop)
            most = int(ids[(counts * np.where(behind, 1, 4)).argmax()])
            if most == self.seen.scene.structure.backdrop and self.seen.present.shape[1] > 1:
                most = -1
            what, named = ("the photo", ()) if most < 0 else (self.seen.called(most), (most,))
            yield Region(
                "changed", named, self.seen.box_of(row, cells), f"an area of {what} does not look as it did", peak
            )
            slopes = ndimage.label(heat >= EXTENT**2 * peak)[0]
            heat[slopes == slopes.flat[at]] = 0

    def _components(self, row: int, score: float, heat: NDArray[Any]) -> Iterator[Region]:
        """Those that are gone or have moved, where the map agrees."""
        usual, shapes = self._shapes
        if usual is None or shapes is None:
            return
        areas, places, boxes = map(to_numpy, (usual.area, usual.place, usual.box))
        area, place, box = map(to_numpy, (shapes.area[row], shapes.place[row], shapes.box[row]))
        typical, middle = np.median(areas, 0), _median(places)
        whole = np.abs(area - typical) <= LEEWAY * np.abs(areas - typical).max(0) + 0.1 * typical
        # The product may lie anywhere, so a component's move is taken against that of the whole ones.
        moves = places - middle - _median((places - middle).T)[:, None]
        common = _median((place - middle)[whole]) if whole.any() else 0
        # The centre of several pieces also moves when one of them is lost, so it shows no misplacement.
        single = to_numpy(usual.count.mode(0).values) <= 1
        for number in range(len(area)):
            shift = np.array([np.real(common), np.imag(common)] * 2)
            expected = tuple((np.median(boxes[:, number], 0) + shift).tolist())
            if self._heat_in(row, expected, heat) < EXTENT * score:
                continue
            own, move = number + self.seen.present.shape[1], place[number] - middle[number] - common
            name, radius = self.seen.called(own), min(expected[2] - expected[0], expected[3] - expected[1]) / 2
            if area[number] < LOST * areas[:, number].min():
                yield Region("missing", (own,), expected, f"{name} is missing", score, expected)
            elif (whole & single)[number] and abs(move) > max(LEEWAY * np.abs(moves[:, number]).max(), radius):
                text = misplacement(name, None, complex(move), 0)
                yield Region("misplaced", (own,), tuple(box[number].tolist()), text, score, expected)

    def _heat_in(self, row: int, box: Sequence[float], heat: NDArray[Any]) -> float:
        x1, y1, x2, y2 = (np.array(box) / np.tile(self.seen.extents[row], 2) * MAP_SIDE).round().astype(int).clip(0)
        return float(heat[y1:y2, x1:x2].max(initial=0))


def _median(places: NDArray[Any]) -> NDArray[Any]:
    return np.median(places.real, 0) + 1j * np.median(places.imag, 0)
