"""Puts a photo's regions in order, and into its pixels."""

from collections.abc import Sequence

import numpy as np
from pycocotools import mask as coco

from hstorch.anomaly.check import MAP_SIDE, Region, share_inside
from hstorch.hso.explain.polygons import filled, outline_of
from hstorch.hso.explain.sightings import in_pixels
from hstorch.hso.results import Reason, Sighting
from hstorch.images.decoding import Photo
from hstorch.images.masks import Rle

GRAVITY = ("unjudged", "missing", "count", "misplaced", "duplicate", "turned", "mismatch", "covered", "changed")


def ranked(regions: Sequence[Region], threshold: float, rigid: int) -> list[Region]:
    """The gravest first, without what a graver one explains: a change, or the fault of a component.

    The components' ids start at `rigid`.
    """
    kept: list[Region] = []
    for region in sorted(regions, key=lambda each: (GRAVITY.index(each.kind), -each.score)):
        local = [other for other in kept if other.kind not in ("covered", "changed") and other.local]
        boxes = [box for other in local for box in (other.box, other.expected) if box]
        minor = region.kind in ("changed", "mismatch") or min(region.objects[:1], default=0) >= max(rigid, 1)
        if not (minor and region.box and any(share_inside(region.box, box) >= 0.5 for box in boxes)):
            kept.append(region)
    return sorted(kept, key=lambda each: each.score <= threshold)


def reason_of(region: Region, label: str | None, objects: Sequence[Sighting], photo: Photo) -> Reason:
    box, expected = (each and in_pixels(each, photo) for each in (region.box, region.expected))
    rle = _mask(region, objects, photo)
    area = None if rle is None else int(coco.area(rle))
    text = f"{label}: {region.text}" if label else region.text
    return Reason(region.kind, region.objects, box, text, round(region.score, 4), expected, rle, area, label)


def _mask(region: Region, objects: Sequence[Sighting], photo: Photo) -> Rle | None:
    if region.area is not None:
        outline = outline_of(region.area) / MAP_SIDE / max(photo.width, photo.height)
        return filled([outline.real * photo.width + 1j * outline.imag * photo.height], photo)[0]
    if region.kind in ("misplaced", "turned", "covered"):
        return objects[region.objects[0]].rle
    if region.box is None:
        return None
    x1, y1, x2, y2 = region.box
    return filled([np.array([x1, x2, x2, x1]) + 1j * np.array([y1, y1, y2, y2])], photo)[0]
