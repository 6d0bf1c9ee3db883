"""How a photo was taken, beside the good ones: its light, its colours and its shape. This needs no objects."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from PIL import Image

from hstorch.anomaly.check import Region
from hstorch.images.decoding import Photo
from hstorch.runtime.arrays import to_numpy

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


class UsualConditions:
    """Those of the good photos, within the region of interest. It works on the host."""

    def __init__(self, good: Sequence[Photo], region: Sequence[float], covers: bool) -> None:
        """With `covers` it also looks for a large foreign area, which a busy scene's finer checks would forgive."""
        self.region, self.size = region, (good[0].width, good[0].height)
        thumbnails = [self._thumbnail(photo) for photo in good]
        self.patterns, self.histograms, self.quantiles, self.borders = (
            np.stack(list(map(measure, thumbnails))) for measure in (_pattern, _histogram, _quantiles, _border)
        )
        self.thumbnails, self.covered = np.stack(thumbnails), None
        if covers:
            own = (_strange(each, np.delete(self.thumbnails, n, 0))[0] for n, each in enumerate(thumbnails))
            self.covered = max(COVERED, max(own) + 0.1)
        self.chroma = min(map(_chroma, thumbnails))
        # Where the photos differ in shape, the next may differ by as much again.
        aspects = np.log([photo.width / photo.height for photo in good])
        self.aspect, self.slack = (aspects.min() + aspects.max()) / 2, 1.5 * np.ptp(aspects) + OTHER_SHAPE

    def __call__(self, photo: Photo) -> Conditions:
        thumbnail, shape, grey = self._thumbnail(photo), None, None
        if abs(math.log(photo.width / photo.height) - self.aspect) > self.slack:
            shape = (
                f"the photo has another shape, {photo.width} by {photo.height}, than the training photos, "
                f"{self.size[0]} by {self.size[1]}; check the camera's format"
            )
        if _chroma(thumbnail) < GREY < self.chroma / 2:
            grey = "the photo is grey, and the training photos had colour; check the camera's format"
        gain, light = self._light(_quantiles(thumbnail))
        as_is, swapped = (1 - (self.histograms @ _histogram(each)).max() for each in (thumbnail, thumbnail[..., ::-1]))
        slack = np.minimum(self.borders / 2 + 1, SAME_COLOUR)  # a black frame is not a dark ground
        ground = (np.abs(self.borders - _border(thumbnail)) < slack).all(2).mean(1).max()
        nearest = int((self.patterns @ _pattern(thumbnail)).argmax())
        bgr, cover = bool(as_is > 0.02 + 3 * swapped), self._cover(thumbnail * gain, photo)
        return Conditions(nearest, tuple(gain), float(ground), shape, grey, light, bgr, cover)

    def _cover(self, thumbnail: NDArray[Any], photo: Photo) -> Region | None:
        if self.covered is None:
            return None
        (share, window), size = _strange(thumbnail, self.thumbnails), np.array([photo.width, photo.height])
        low, high = np.reshape(self.region, (2, 2)).clip(0, size / size.max())
        x1, y1, x2, y2 = (low + window / THUMBNAIL * (high - low)).ravel()
        text = "a large area has colours that no good photo has there"
        return Region("changed", (), (x1, y1, x2, y2), text, share / self.covered)

    def _light(self, own: NDArray[Any]) -> tuple[list[float], str | None]:
        """The gain that undoes a change of light, and its cause if that can't be done in full.

        A lamp scales all quantiles (3, Q) of a channel alike, wherever the objects lie. A part of the wrong colour
        leaves the ground's as they were, so the change is the least that nearly all of them show.
        """
        usual = self.quantiles
        ratios = np.log((own + 1) / (usual + 1))
        known = np.maximum(own, usual) > BLACK
        low, high = _quantile(ratios, known, UNCHANGED), _quantile(ratios, known, 1 - UNCHANGED)
        changes, spread = np.where(high < 0, high, low.clip(0)), (high - low).max(1)
        # The median is truer than that least change, once there is no doubt of one.
        middles = _quantile(ratios, known & (own < WHITE), 0.5)
        best = int((spread + np.abs(middles).max(1) / 2).argmin())
        least = np.abs(changes[spread <= 1.5 * spread[best]]).max(1).min()
        change = middles[best] * (spread[best] < UNEVEN and least > SAME_LIGHT)
        level, tint = float(change.mean()), change - change.mean()
        # A black ground bears out no cast, which may as well be the part's own colour.
        cast = np.abs(tint).max() > MOST_TINT * known[best].mean()
        gain = np.exp(-np.clip(level, -MOST_GAIN, MOST_GAIN) - tint * (not cast)).tolist()

        clipped = level > MOST_TINT and (own >= WHITE).mean() - (usual[best] >= WHITE).mean() > CLIPPED
        if abs(level) > MOST_GAIN or clipped:
            how = "too dark" if level < 0 else "overexposed"
            return gain, f"the photo is {how}, at {math.exp(level):.0%} of the usual brightness; check the light"
        if np.abs(tint).max() > MOST_TINT + spread[best]:
            return gain, "the whole photo has a colour cast; check the light and the white balance"
        return gain, None

    def _thumbnail(self, photo: Photo) -> NDArray[Any]:
        """(THUMBNAIL, THUMBNAIL, 3) Of the region."""
        whole = Image.fromarray(to_numpy(photo.pixels.permute(1, 2, 0)))
        low, high = (np.reshape(self.region, (2, 2)) * max(whole.size)).clip(0, whole.size)
        box = *np.minimum(np.ceil(low), np.subtract(whole.size, 1)), *np.maximum(high // 1, 1)
        return np.asarray(whole.resize((THUMBNAIL, THUMBNAIL), Image.Resampling.BOX, box), float)


def _strange(thumbnail: NDArray[Any], others: NDArray[Any]) -> tuple[float, NDArray[Any]]:
    """The highest share of a window's cells whose colour none of the others has there, and its corners (2, 2)."""
    unlike, found = np.abs(others - thumbnail).max(3).min(0) > SAME_COLOUR, []
    for shape in WINDOWS:
        shares = sliding_window_view(unlike, shape).mean((2, 3))
        corner = np.unravel_index(shares.argmax(), shares.shape)
        found.append((float(shares.max()), np.add(corner, [(0, 0), shape])[:, ::-1]))
    return max(found, key=lambda each: each[0])


def _quantile(values: NDArray[Any], valid: NDArray[Any], share: float) -> NDArray[Any]:
    """Along the last axis, or 0 where none is valid. np.nanquantile would loop in Python."""
    order, count = np.sort(np.where(valid, values, np.inf)), valid.sum(-1, keepdims=True)
    return np.where(count > 0, np.take_along_axis(order, (share * count).astype(int), -1), 0)[..., 0]


def _quantiles(thumbnail: NDArray[Any]) -> NDArray[Any]:
    return np.quantile(thumbnail.reshape(-1, 3), (np.arange(QUANTILES) + 0.5) / QUANTILES, 0).T


def _border(thumbnail: NDArray[Any]) -> NDArray[Any]:
    return np.concatenate([thumbnail[0], thumbnail[-1], thumbnail[:, 0], thumbnail[:, -1]])


def _chroma(thumbnail: NDArray[Any]) -> float:
    """That which its most colourful hundredth reaches."""
    return float(np.quantile(np.ptp(thumbnail, axis=2), 0.99))


def _pattern(thumbnail: NDArray[Any]) -> NDArray[Any]:
    """Of unit length, so that brightness and contrast don't count."""
    centred = thumbnail.ravel() - thumbnail.mean()
    return centred / max(np.linalg.norm(centred), 1e-6)


def _histogram(thumbnail: NDArray[Any]) -> NDArray[Any]:
    """The roots of the shares of each chromaticity, so that a dot product is the Bhattacharyya coefficient."""
    logs = np.log(thumbnail[::2, ::2].reshape(-1, 3) + 16.0)
    chroma = (logs[:, ::2] - logs[:, 1:2]).clip(-1, 1)  # red and blue against green
    weights = np.exp(-np.square((chroma[..., None] - np.linspace(-1, 1, BINS)) * BINS / 2))
    counts = weights[:, 0].T @ weights[:, 1]
    return np.sqrt(counts / counts.sum()).ravel()
