"""Each object and component of each photo, in pixels."""

import cmath
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hstorch.anomaly.components import pieces_of
from hstorch.hso.explain.polygons import filled, outline_of, stretched
from hstorch.hso.localise.observation import Observation
from hstorch.hso.localise.templates import SIDE
from hstorch.hso.results import Box, Sighting
from hstorch.images.decoding import Photo
from hstorch.runtime.arrays import to_numpys


def sightings(
    seen: Observation, photos: Sequence[Photo], symmetric: Sequence[bool], usual_areas: Sequence[float]
) -> list[list[Sighting]]:
    """`symmetric` is for each object, and `usual_areas` for each component."""
    pairs = zip(_objects(seen, photos, symmetric), _components(seen, photos, usual_areas), strict=True)
    return [objects + components for objects, components in pairs]


def _objects(seen: Observation, photos: Sequence[Photo], symmetric: Sequence[bool]) -> list[list[Sighting]]:
    host, (confidence, half, masks) = (
        seen.host,
        to_numpys(seen.confidence, seen.chosen.half, seen.scene.appearance.mask),
    )
    outlines = [_outline(mask.astype(np.float32).tobytes()) for mask in masks]

    def sighting(row: int, number: int) -> Sighting:
        name, belief = seen.names[number], round(float(confidence[row, number]), 4)
        if not host.present[row, number]:
            return Sighting.absent(number, name, belief)
        turn, place = complex(host.turn[row, number]), complex(host.place[row, number])
        known = host.located[row, number] and not symmetric[number]
        angle = round(math.degrees(cmath.phase(turn)), 2) if known else None
        where = _where(place, host.box(row, number), photos[row])
        size = round(abs(turn), 3), round(float(host.visible[row, number]), 3)
        rle = filled(stretched(outlines[number], half[row, number]) * turn + place, photos[row])
        return Sighting(number, name, True, *where, angle, *size, belief, rle)

    return [[sighting(row, number) for number in range(len(symmetric))] for row in range(len(photos))]


@functools.lru_cache(256)
def _outline(mask: bytes) -> NDArray[Any]:
    """(K,) complex, from -1 to 1. By the mask's content, since it is the same in every batch and slow to trace."""
    return outline_of(np.frombuffer(mask, np.float32).reshape(SIDE, SIDE)) * 2 / SIDE - (1 + 1j)


def _components(seen: Observation, photos: Sequence[Photo], usual_areas: Sequence[float]) -> list[list[Sighting]]:
    if (tokens := seen.tokens) is None or tokens.shapes is None or tokens.components is None:
        return [[] for _ in photos]
    shapes, cells = tokens.shapes, tokens.patches.cells
    area, place, box, labels, shape, cell = to_numpys(
        shapes.area, shapes.place, shapes.box, tokens.components, cells.shape, cells.size
    )

    def sighting(row: int, part: int) -> Sighting:
        number, share = seen.present.shape[1] + part, float(area[row, part] / usual_areas[part])
        if not share:
            return Sighting.absent(number, seen.names[number], 1.0)
        where = _where(place[row, part], box[row, part], photos[row])
        scale, visible = round(math.sqrt(share), 3), round(min(share, 1.0), 3)
        pieces = pieces_of(labels[row, : shape[row].prod()].reshape(shape[row]) == part)
        rle = filled(stretched(outline_of(pieces > 0), complex(*cell[row])), photos[row])
        return Sighting(number, seen.names[number], True, *where, None, scale, visible, visible, rle)

    return [[sighting(row, part) for part in range(len(usual_areas))] for row in range(len(photos))]


def _where(place: complex, box: Sequence[float], photo: Photo) -> tuple[float, float, Box]:
    x, y, *_ = in_pixels([place.real, place.imag] * 2, photo)
    return x, y, in_pixels(box, photo)


def in_pixels(box: Sequence[float], photo: Photo) -> Box:
    sides = (photo.width, photo.height) * 2
    x1, y1, x2, y2 = (round(min(max(float(v) * max(sides), 0.0), most), 1) for v, most in zip(box, sides, strict=True))
    return x1, y1, x2, y2
