"""Each object and component of each photo, in pixels."""

import cmath
import math
from collections.abc import Sequence

from hstorch.hso.localise.observation import Observation
from hstorch.hso.results import Box, Sighting
from hstorch.images.decoding import Photo
from hstorch.runtime.arrays import to_numpy


def sightings(
    seen: Observation, photos: Sequence[Photo], symmetric: Sequence[bool], usual_areas: Sequence[float]
) -> list[list[Sighting]]:
    """`symmetric` is for each object, and `usual_areas` for each component."""
    host, confidence, rows = seen.host, to_numpy(seen.confidence), []
    parts = seen.tokens.shapes if seen.tokens is not None else None
    columns = [] if parts is None else [to_numpy(each) for each in (parts.area, parts.place, parts.box)]
    for row, photo in enumerate(photos):
        found = []
        for number, name in enumerate(seen.names[: len(symmetric)]):
            belief = round(float(confidence[row, number]), 4)
            if not host.present[row, number]:
                found.append(Sighting.absent(number, name, belief))
                continue
            turn, visible = complex(host.turn[row, number]), round(float(host.visible[row, number]), 3)
            known = host.located[row, number] and not symmetric[number]
            angle = round(math.degrees(cmath.phase(turn)), 2) if known else None
            where = _where(host.place[row, number], host.box(row, number), photo)
            found.append(Sighting(number, name, True, *where, angle, round(abs(turn), 3), visible, belief))
        for area, place, box, usual in zip(*(column[row] for column in columns), usual_areas, strict=True):
            number, share = len(found), float(area / usual)
            if not area:
                found.append(Sighting.absent(number, seen.names[number], 1.0))
                continue
            size = round(math.sqrt(share), 3), round(min(share, 1.0), 3)
            found.append(Sighting(number, seen.names[number], True, *_where(place, box, photo), None, *size, size[1]))
        rows.append(found)
    return rows


def _where(place: complex, box: Sequence[float], photo: Photo) -> tuple[float, float, Box]:
    x, y, *_ = in_pixels([place.real, place.imag] * 2, photo)
    return x, y, in_pixels(box, photo)


def in_pixels(box: Sequence[float], photo: Photo) -> Box:
    sides = (photo.width, photo.height) * 2
    x1, y1, x2, y2 = (round(min(max(float(v) * max(sides), 0.0), most), 1) for v, most in zip(box, sides, strict=True))
    return x1, y1, x2, y2
