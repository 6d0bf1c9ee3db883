"""How a photo was taken, beside the good ones: its light, its colours and its shape. This needs no objects."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from torch import Tensor

from hstorch.anomaly.check import Region
from hstorch.images.decoding import Photo
from hstorch.images.resizing import changed_each
from hstorch.ops.constants import constant
from hstorch.runtime.arrays import CPU, sent, to_numpy, to_torch

THUMBNAIL = 48
QUANTILES = 40
BINS = 12  # of each colour difference
BLACK, WHITE = 8, 250  # levels beyond which a camera's values say nothing of the light
UNCHANGED = 0.1  # if so much of a photo is as it was, the light is too
SAME_LIGHT = 0.02  # a photo that is so near to some good one is left as it is, as those were
UNEVEN = 0.25  # the spread of the log ratios from which no one gain explains them
MOST_GAIN, MOST_TINT = math.log(2), 0.15  # that is undone, as logarithms
CLIPPED = 0.02  # of the photo
OTHER_SHAPE = 0.02  # in the logarithm of the aspect ratio
GREY = 1.5  # levels of colour difference
SAME_COLOUR = 16  # levels
WINDOWS = ((20, 20), (8, THUMBNAIL), (THUMBNAIL, 8))  # the rows and columns of a large area
COVERED = 0.6  # of such an area
IS_GREY = "the photo is grey, and the training photos had colour; check the camera's format"
SWAPPED = "Its colours fit far better with red and blue swapped; for a frame from OpenCV, pass frame[..., ::-1]"


@dataclass(frozen=True)
class Conditions:
    nearest: int  # the good photo that is most like it
    gain: tuple[float, ...] = (1.0, 1.0, 1.0)  # of red, green and blue, which brings it into a good photo's light
    ground: float = 0.0  # the share of its border that is as in some good photo
    shape: str | None = None  # each of these three says what is wrong with it, if anything is
    grey: str | None = None
    light: str | None = None
    swapped: bool = False  # whether its colours are far more like some good photo's as BGR
    cover: Region | None = None  # its strangest large area, if that was asked for
    level: tuple[float, ...] = (1.0, 1.0, 1.0)  # its mean red, green and blue, over the usual ones


class UsualConditions:
    """Those of the good photos, within the region of interest. It works on the host, on thumbnails."""

    def __init__(self, good: Sequence[Photo], region: Sequence[float], covers: bool) -> None:
        """With `covers` it also looks for a large foreign area, which a busy scene's finer checks would forgive."""
        self.region, self.size = region, (good[0].width, good[0].height)
        thumbnails = self._thumbnails(good)
        self.patterns, self.histograms, self.quantiles, self.borders = (
            measure(thumbnails) for measure in (_pattern, _histogram, _quantiles, _border)
        )
        self.thumbnails, self.covered = thumbnails, None
        if covers:
            own = (_strange(each, np.delete(self.thumbnails, n, 0))[0] for n, each in enumerate(thumbnails))
            self.covered = max(COVERED, max(own) + 0.1)
        self.chroma, self.level = _chroma(thumbnails).min(), np.exp(np.log1p(self.quantiles.mean(2)).mean(0))
        # Where the photos differ in shape, the next may differ by as much again.
        aspects = np.log([photo.width / photo.height for photo in good])
        self.aspect, self.slack = (aspects.min() + aspects.max()) / 2, 1.5 * np.ptp(aspects) + OTHER_SHAPE

    def __call__(self, photos: Sequence[Photo]) -> list[Conditions]:
        thumbnails = self._thumbnails(photos)
        greys = (_chroma(thumbnails) < GREY) & (self.chroma / 2 > GREY)
        gains, lights = self._light(quantiles := _quantiles(thumbnails))
        as_is, swapped = (1 - (_histogram(e) @ self.histograms.T).max(1) for e in (thumbnails, thumbnails[..., ::-1]))
        slack = np.minimum(self.borders / 2 + 1, SAME_COLOUR)  # a black frame is not a dark ground
        same = np.abs(self.borders - _border(thumbnails)[:, None]) < slack
        columns = (
            (_pattern(thumbnails) @ self.patterns.T).argmax(1).tolist(),
            map(tuple, gains.tolist()),
            same.all(2).mean(2).max(1).tolist(),
            map(self._shape, photos),
            [IS_GREY if each else None for each in greys],
            lights,
            (as_is > 0.02 + 3 * swapped).tolist(),
            map(self._cover, thumbnails * gains[:, None, None], photos),
            map(tuple, ((1 + quantiles.mean(2)) / self.level).tolist()),
        )
        return list(itertools.starmap(Conditions, zip(*columns, strict=True)))

    def _shape(self, photo: Photo) -> str | None:
        if abs(math.log(photo.width / photo.height) - self.aspect) <= self.slack:
            return None
        return (
            f"the photo has another shape, {photo.width} by {photo.height}, than the training photos, "
            f"{self.size[0]} by {self.size[1]}; check the camera's format"
        )

    def _cover(self, thumbnail: NDArray[Any], photo: Photo) -> Region | None:
        if self.covered is None:
            return None
        (share, window), size = _strange(thumbnail, self.thumbnails), np.array([photo.width, photo.height])
        low, high = np.reshape(self.region, (2, 2)).clip(0, size / size.max())
        x1, y1, x2, y2 = (low + window / THUMBNAIL * (high - low)).ravel()
        text = "a large area has colours that no good photo has there"
        return Region("changed", (), (x1, y1, x2, y2), text, share / self.covered)

    def _light(self, quantiles: NDArray[Any]) -> tuple[NDArray[Any], list[str | None]]:
        """The gains (B, 3) that undo a change of light, and its cause where that can't be done in full.

        A lamp scales all quantiles (B, 3, Q) of a channel alike, wherever the objects lie. A part of the wrong colour
        leaves the ground's as they were, so the change is the least that nearly all of them show.
        """
        own, usual = quantiles[:, None], self.quantiles
        ratios, known = np.log1p(own) - np.log1p(usual), np.maximum(own, usual) > BLACK
        low, high = _quantile(ratios, known, UNCHANGED, 1 - UNCHANGED)
        changes, spreads = np.where(high < 0, high, low.clip(0)), (high - low).max(2)
        # The median is truer than that least change, once there is no doubt of one.
        [middles] = _quantile(ratios, known & (own < WHITE), 0.5)
        best = np.arange(len(own)), (spreads + np.abs(middles).max(2) / 2).argmin(1)
        spread = spreads[best]
        least = np.abs(changes).max(2).min(1, initial=np.inf, where=spreads <= 1.5 * spread[:, None])
        change = middles[best] * ((spread < UNEVEN) & (least > SAME_LIGHT))[:, None]
        level, tint = change.mean(1), change - change.mean(1, keepdims=True)
        # A black ground bears out no cast, which may as well be the part's own colour.
        borne_out = (cast := np.abs(tint).max(1)) <= MOST_TINT * known[best].mean((1, 2))
        gains = np.exp(-level.clip(-MOST_GAIN, MOST_GAIN)[:, None] - tint * borne_out[:, None])

        whiter = (quantiles >= WHITE).mean((1, 2)) - (usual[best[1]] >= WHITE).mean((1, 2))
        beyond = (np.abs(level) > MOST_GAIN) | ((level > MOST_TINT) & (whiter > CLIPPED))
        return gains, list(map(_wrong_light, level.tolist(), beyond, cast > MOST_TINT + spread))

    def _thumbnails(self, photos: Sequence[Photo]) -> NDArray[Any]:
        """(B, THUMBNAIL, THUMBNAIL, 3) Of the region. They are made where the photos are."""

        def shrunk(stack: Tensor, _: list[int]) -> Tensor:
            size = stack.shape[:1:-1]
            low, high = (np.reshape(self.region, (2, 2)) * max(size)).clip(0, size)
            ends = zip(size, np.minimum(np.ceil(low), np.subtract(size, 1)), np.maximum(high // 1, 1), strict=True)
            across, down = (_box_filter(*each, stack.device) for each in ends)
            return (down @ stack.float() @ across.T).round_()

        small = changed_each([photo.pixels for photo in photos], shrunk)
        device = next((each.device for each in small if not each.is_cpu), CPU)
        return to_numpy(torch.stack([sent(each, device) for each in small])).transpose(0, 2, 3, 1)


@constant
def _box_filter(length: int, start: float, stop: float, device: torch.device) -> Tensor:
    """(THUMBNAIL, length) The mean of the pixels whose middles lie in each cell, or the nearest pixel."""
    step = (stop - start) / THUMBNAIL
    offsets = (np.arange(length) + 0.5 - start - step * (np.arange(THUMBNAIL)[:, None] + 0.5)) / max(step, 1)
    inside = (offsets > -0.5) & (offsets <= 0.5)
    return to_torch(inside / inside.sum(1, keepdims=True).clip(1), device, torch.float32)


def _wrong_light(level: float, beyond: bool, cast: bool) -> str | None:
    if beyond:
        how = "too dark" if level < 0 else "overexposed"
        return f"the photo is {how}, at {math.exp(level):.0%} of the usual brightness; check the light"
    return "the whole photo has a colour cast; check the light and the white balance" if cast else None


def _strange(thumbnail: NDArray[Any], others: NDArray[Any]) -> tuple[float, NDArray[Any]]:
    """The highest share of a window's cells whose colour none of the others has there, and its corners (2, 2)."""
    unlike, found = np.abs(others - thumbnail).max(3).min(0) > SAME_COLOUR, []
    for shape in WINDOWS:
        shares = sliding_window_view(unlike, shape).mean((2, 3))
        corner = np.unravel_index(shares.argmax(), shares.shape)
        found.append((float(shares.max()), np.add(corner, [(0, 0), shape])[:, ::-1]))
    return max(found, key=lambda each: each[0])


def _quantile(values: NDArray[Any], valid: NDArray[Any], *shares: float) -> list[NDArray[Any]]:
    """Along the last axis, or 0 where none is valid. np.nanquantile would loop in Python."""
    order, count = np.sort(np.where(valid, values, np.inf)), valid.sum(-1, keepdims=True)
    return [
        np.where(count > 0, np.take_along_axis(order, (each * count).astype(int), -1), 0)[..., 0] for each in shares
    ]


def _planes(thumbnails: NDArray[Any]) -> NDArray[Any]:
    """(B, 3, cells)"""
    return thumbnails.transpose(0, 3, 1, 2).reshape(len(thumbnails), 3, -1)


def _quantiles(thumbnails: NDArray[Any]) -> NDArray[Any]:
    """(B, 3, QUANTILES)"""
    places = (np.arange(QUANTILES) + 0.5) / QUANTILES * THUMBNAIL**2
    return np.sort(_planes(thumbnails))[..., places.astype(int)].astype(float)


def _border(thumbnails: NDArray[Any]) -> NDArray[Any]:
    """(B, 3, 4 THUMBNAIL)"""
    return _planes(np.concatenate([thumbnails[:, [0, -1]], thumbnails[:, :, [0, -1]].swapaxes(1, 2)], 1))


def _chroma(thumbnails: NDArray[Any]) -> NDArray[Any]:
    """(B,) That which the most colourful hundredth reaches."""
    return np.sort(np.ptp(_planes(thumbnails), axis=1))[:, int(0.99 * THUMBNAIL**2)]


def _pattern(thumbnails: NDArray[Any]) -> NDArray[Any]:
    """(B, D) Of unit length, so that brightness and contrast don't count."""
    flat = _planes(thumbnails).reshape(len(thumbnails), -1)
    centred = flat - flat.mean(1, keepdims=True)
    return np.asarray(centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(1e-6))


def _histogram(thumbnails: NDArray[Any]) -> NDArray[Any]:
    """(B, BINS²) The roots of the shares of each chromaticity, whose dot product is the Bhattacharyya coefficient."""
    logs = np.log(_planes(thumbnails[:, ::2, ::2]) + 16.0)
    chroma = (logs[:, ::2] - logs[:, 1:2]).clip(-1, 1)  # red and blue against green
    weights = np.exp(-np.square((chroma[..., None] - np.linspace(-1, 1, BINS)) * BINS / 2))
    counts = (weights[:, 0].mT @ weights[:, 1]).reshape(len(weights), -1)
    return np.sqrt(counts / counts.sum(1, keepdims=True))
