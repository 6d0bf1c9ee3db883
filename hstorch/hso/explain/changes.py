"""Says what can be measured of a changed area, from its colours and those that good photos have there."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

# Colours are CIELAB over 100, and lengths are cells of the map.
VISIBLE = 0.06  # the least difference of colour that is put into words
BESIDE, AROUND = 4, 16
MOST, SOME = 0.6, 0.25  # shares of the change
HUES = (("greener", "redder"), ("bluer", "yellower"))


def described(owner: str | None, area: NDArray[Any], colours: NDArray[Any], ground: NDArray[Any]) -> str:
    """An `area` (h, w), perhaps of an object. `colours` (2, h, w, 3) are the photo's and the usual ones.

    `ground` (h, w) is where no object lies, and is empty in a photo without objects.
    """
    reach = BESIDE + AROUND  # nothing further from the area counts
    y, x = (
        slice(max(span.start - reach, 0), span.stop + reach) for span in ndimage.find_objects(area.view(np.uint8))[0]
    )
    (own, usual), area, ground, what = (
        colours[:, y, x].astype(np.float32),
        area[y, x],
        ground[y, x],
        owner or "the photo",
    )
    difference = np.linalg.norm(own - usual, axis=2)
    if (most := difference[area].max()) < VISIBLE:
        return f"an area of {what} has another shape or texture than usual"
    changed = _near(area, BESIDE) & (difference > most / 2)
    now, was, weight = own[changed], usual[changed], difference[changed]

    if (heading := _moved_edge(changed, own, usual)) is not None:
        return f"a level or an edge of {what} is too {heading}"
    if (_near(changed, BESIDE) & ground).any():
        plain = usual[_near(changed, AROUND) & ground]
        middle = np.median(plain, 0)
        # A ground that varies by as much as the change tells nothing from the object.
        if (spread := float(np.median(np.linalg.norm(plain - middle, axis=1)))) < most / 3:
            within = min(VISIBLE + 2 * spread, most / 2)
            bare, was_bare = (_bare(each, middle, within, ground)[changed] for each in (own, usual))
            lost, gained = (np.average(each, weights=weight) for each in (bare & ~was_bare, was_bare & ~bare))
            if owner and min(lost, gained) > SOME:
                return f"{owner} is bent or out of shape"
            if owner and lost > MOST:
                return f"material is missing from {owner}"
            if gained > MOST:
                return f"something extra sticks out of {owner}" if owner else "something extra lies here"

    step = (now - was).mean(0)
    if np.linalg.norm(step) < MOST * weight.mean():
        return f"an area of {what} has another pattern than usual"
    if abs(step[0]) > np.linalg.norm(step[1:]):
        return f"an area of {what} is {'lighter' if step[0] > 0 else 'darker'} than usual"
    if np.linalg.norm(was[:, 1:], axis=1).mean() > 1.5 * np.linalg.norm(now[:, 1:], axis=1).mean():
        return f"an area of {what} has another colour: it is greyer"
    axis = int(np.abs(step[1:]).argmax())
    return f"an area of {what} has another colour: it is {HUES[axis][int(step[1 + axis] > 0)]}"


def _bare(colours: NDArray[Any], plain: NDArray[Any], within: float, ground: NDArray[Any]) -> NDArray[Any]:
    """(h, w) Where the ground shows. A scratch may have its colour, but doesn't hang together with it."""
    alike = np.linalg.norm(colours - plain, axis=2) < within
    return np.asarray(ndimage.binary_propagation(alike & ground, mask=alike))


def _moved_edge(changed: NDArray[Any], own: NDArray[Any], usual: NDArray[Any]) -> str | None:
    """Whether it is a level band with the colours that usually lie just below it, or just above."""
    rows, columns = np.nonzero(changed)
    height, width = np.ptp(rows) + 1, np.ptp(columns) + 1
    if width < max(AROUND, int(height)) or len(rows) < MOST * height * width:
        return None
    beside = {"high": min(rows.max() + BESIDE, len(own) - 1), "low": max(rows.min() - BESIDE, 0)}
    was, now = usual[changed], own[changed]
    for (heading, there), here in zip(beside.items(), reversed(beside.values()), strict=True):
        # The edge was between the band and one side, and is now between it and the other.
        pairs = (now, usual[there, columns]), (was, usual[here, columns]), (now, was)
        first, second, change = (float(np.linalg.norm(a - b, axis=1).mean()) for a, b in pairs)
        if max(first, second) < change / 2:
            return heading
    return None


def _near(mask: NDArray[Any], cells: int) -> NDArray[Any]:
    return np.asarray(ndimage.maximum_filter(mask, 2 * cells + 1))
