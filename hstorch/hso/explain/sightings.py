"""Each object of each photo, in pixels."""

import functools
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
from hstorch.runtime.threads import side_by_side


def sightings(seen: Observation, photos: Sequence[Photo], symmetric: Sequence[bool]) -> list[list[Sighting]]:
    host, kinds = seen.host, seen.scene.structure.kinds
    kind_name = kind_names(seen.names, kinds)
    outlines = [_outline(mask.astype(np.float32).tobytes()) for mask in host.mask]

    places = host.place[..., None]
    polygons = [
        (outline.real * half.real + 1j * outline.imag * half.imag) * turn + place
        for outline, half, turn, place in zip(
            outlines, *(each.T[..., None] for each in (host.found_half, host.turn, host.place)), strict=True
        )
    ]
    sizes = np.array([(photo.width, photo.height) * 3 for photo in photos])[:, None]
    points = np.concatenate([places.real, places.imag, host.boxes], 2).astype(float) * sizes.max(2, keepdims=True)
    angles = np.angle(host.turn, deg=True).astype(float).round(2).astype(object)
    angles[~host.aligned | np.array(symmetric, bool)] = None
    facts = (
        np.abs(host.turn).astype(float).round(3),
        host.visible.astype(float).round(3),
        host.confidence.astype(float).round(4),
    )
    table = [each.tolist() for each in (host.present, points.clip(0, sizes).round(1), angles, *facts)]

    def of_photo(row: int, photo: Photo) -> list[Sighting]:
        rles, found = filled([each[row] for each in polygons], photo), []
        for number, (there, (x, y, *box), angle, scale, visible, belief) in enumerate(
            zip(*(each[row] for each in table), strict=True)
        ):
            name, kind = seen.names[number], kind_name[kinds[number]]
            if there:
                found.append(
                    Sighting(number, name, True, x, y, tuple(box), angle, scale, visible, belief, rles[number], kind)
                )
            else:
                expected = host.expected(row, number, host.at_fault(row))
                box = expected and in_pixels(expected, photo)
                found.append(Sighting(number, name, False, None, None, None, None, None, 0.0, belief, None, kind, box))
        return found

    return side_by_side(seen.frame.device, of_photo, range(len(photos)), photos)


@functools.lru_cache(256)
def _outline(mask: bytes) -> NDArray[Any]:
    """(K,) complex, from -1 to 1. By the mask's content, since it is the same in every batch and slow to trace."""
    return outline_of(np.frombuffer(mask, np.float32).reshape(SIDE, SIDE)) * 2 / SIDE - (1 + 1j)


def in_pixels(box: Sequence[float], photo: Photo) -> Box:
    sides = (photo.width, photo.height) * 2
    x1, y1, x2, y2 = (round(min(max(float(v) * max(sides), 0.0), most), 1) for v, most in zip(box, sides, strict=True))
    return x1, y1, x2, y2
