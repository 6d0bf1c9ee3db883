"""Each object of each photo, in pixels."""

import cmath
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hstorch.hso.explain.polygons import filled, outline_of
from hstorch.hso.localise.observation import Observation
from hstorch.hso.localise.templates import SIDE
from hstorch.hso.naming import kind_names
from hstorch.hso.results import Box, Sighting
from hstorch.images.decoding import Photo
from hstorch.runtime.arrays import to_numpys


def sightings(seen: Observation, photos: Sequence[Photo], symmetric: Sequence[bool]) -> list[list[Sighting]]:
    host, kinds = seen.host, seen.scene.structure.kinds
    chosen, kind_name = seen.chosen, kind_names(seen.names, kinds)
    confidence, halves, aligned, masks = to_numpys(
        seen.confidence, chosen.half, chosen.aligned, seen.scene.appearance.mask
    )
    outlines = [_outline(mask.astype(np.float32).tobytes()) for mask in masks]

    def sighting(row: int, number: int) -> Sighting:
        name, belief, photo = seen.names[number], round(float(confidence[row, number]), 4), photos[row]
        kind = kind_name[kinds[number]]
        if not host.present[row, number]:
            box = host.expected(row, number, host.at_fault(row))
            return Sighting(
                number,
                name,
                False,
                None,
                None,
                None,
                None,
                None,
                0.0,
                belief,
                None,
                kind,
                box and in_pixels(box, photo),
            )
        turn, place, half = complex(host.turn[row, number]), complex(host.place[row, number]), halves[row, number]
        angle = round(math.degrees(cmath.phase(turn)), 2) if aligned[row, number] and not symmetric[number] else None
        x, y, *_ = in_pixels([place.real, place.imag] * 2, photo)
        size = round(abs(turn), 3), round(float(host.visible[row, number]), 3)
        outline = outlines[number].real * half.real + 1j * outlines[number].imag * half.imag
        rle = filled(outline * turn + place, photo)
        return Sighting(
            number, name, True, x, y, in_pixels(host.box(row, number), photo), angle, *size, belief, rle, kind
        )

    return [[sighting(row, number) for number in range(len(kinds))] for row in range(len(photos))]


@functools.lru_cache(256)
def _outline(mask: bytes) -> NDArray[Any]:
    """(K,) complex, from -1 to 1. By the mask's content, since it is the same in every batch and slow to trace."""
    return outline_of(np.frombuffer(mask, np.float32).reshape(SIDE, SIDE)) * 2 / SIDE - (1 + 1j)


def in_pixels(box: Sequence[float], photo: Photo) -> Box:
    sides = (photo.width, photo.height) * 2
    x1, y1, x2, y2 = (round(min(max(float(v) * max(sides), 0.0), most), 1) for v, most in zip(box, sides, strict=True))
    return x1, y1, x2, y2
