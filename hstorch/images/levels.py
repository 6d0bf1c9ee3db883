"""Which of a raster's values are black and white, and what shows through it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from hstorch.images.profiles import to_srgb
from hstorch.images.raster import DEPTHS, Raster, to_bytes

HEADROOM = 0.25  # of a scene's range, on either side, so that a hot spot is still brighter than any good part
PALE = 0.8  # of white: a shape this light would be lost on a white ground
SAMPLE_SIDE = 320
FEWEST_LEVELS = 16  # with fewer, an image is a drawing or a mask
WHOLE = (0, DEPTHS[-1])  # the range of a 16-bit picture. Any other is a measurement's, to which no gamma applies


@dataclass(frozen=True)
class Levels:
    """A scene learns these, so that all its photos are read alike. What is None is chosen for each photo."""

    black: float | None = None  # of deep images
    white: float | None = None
    shallow: bool = False  # no photo was deep, so a deep one has the range that its file states
    ground: int | None = None  # the grey behind transparent pixels

    @classmethod
    def fit(cls, rasters: Iterable[Raster]) -> Self:
        """From good photos, of which a few may be odd."""
        samples = list(map(_sample, rasters))
        transparent = [_ground(cls().opaque(each), each.alpha) for each in samples if each.alpha is not None]
        ground = int(np.quantile(transparent, 0.5, method="higher")) if transparent else None
        if deep := [each for each in samples if each.deep]:
            black, white = WHOLE if _are_pictures(deep, HEADROOM) else _shared_range(deep, HEADROOM)
            return cls(black, white, ground=ground)
        return cls(shallow=True, ground=ground)

    def __call__(self, raster: Raster) -> NDArray[np.uint8]:
        """(H, W, 1) or (H, W, 3) sRGB."""
        pixels = self.opaque(raster)
        if raster.alpha is None or raster.alpha.min() == 255:
            return pixels
        ground = _ground(pixels, raster.alpha) if self.ground is None else self.ground
        alpha = raster.alpha[..., None].astype(np.uint16)
        return ((pixels * alpha + ground * (255 - alpha) + 127) // 255).astype(np.uint8)

    def opaque(self, raster: Raster) -> NDArray[np.uint8]:
        if raster.gamma is not None:
            whole = _are_pictures([_sample(raster)], 0.0) if self.white is None else (self.black, self.white) == WHOLE
            raster = raster.as_picture() if whole else raster
        pixels = to_bytes(raster.samples, *self._range_for(raster)) if raster.deep else raster.samples
        return to_srgb(255 - pixels if raster.inverted else pixels, raster.profile)

    def _range_for(self, raster: Raster) -> tuple[float, float | None]:
        if self.black is not None and self.white is not None:
            return self.black, self.white
        # A range that is taken from the values would make a frame that is far too dark look right.
        return (0, raster.white) if self.shallow else _shared_range([_sample(raster)], 0.0)


def _shared_range(samples: Sequence[Raster], headroom: float) -> tuple[float, float]:
    lows, highs = zip(*(_extremes(each.samples) for each in samples), strict=True)
    low, high = float(np.quantile(lows, 0.2, method="lower")), float(np.quantile(highs, 0.8, method="higher"))
    return WHOLE if any(_is_photo(each, high) for each in samples) else _range(low, high, headroom)


def _are_pictures(samples: Sequence[Raster], headroom: float) -> bool:
    """Whether they state a gamma, and fill 16 bits by it. Some writers call any 16 bits linear light."""
    stated = any(each.gamma is not None for each in samples)
    return stated and _shared_range([each.as_picture() for each in samples], headroom) == WHOLE


def _is_photo(raster: Raster, high: float) -> bool:
    """Whether it is 16-bit colour with a profile, which says what each value means."""
    return raster.profile is not None and raster.samples.shape[2] == 3 and DEPTHS[3] < high <= DEPTHS[-1]


def _range(low: float, high: float, headroom: float) -> tuple[float, float]:
    """That of a usual depth if the values fill a third of it, and otherwise their own."""
    top, spare = next((depth for depth in DEPTHS if high <= depth), high), headroom * (high - low)
    fits = high + spare <= top or top in (high, DEPTHS[-1])  # values that have saturated, or fill 16 bits, can't rise
    if high == low or (low >= 0 and high - low >= top / 3 and fits):
        return 0.0, float(top)
    least, most = 0.0 if low >= 0 else -math.inf, DEPTHS[-1] if high <= DEPTHS[-1] else math.inf
    return max(low - spare, least), min(high + spare, most)


def _sample(raster: Raster) -> Raster:
    rows, columns = (slice(None, None, math.ceil(side / SAMPLE_SIDE)) for side in raster.samples.shape[:2])
    alpha = None if raster.alpha is None or raster.alpha.min() == 255 else raster.alpha[rows, columns]
    return replace(raster, samples=raster.samples[rows, columns].copy(), alpha=alpha, original=None)


def _extremes(values: NDArray[Any]) -> tuple[float, float]:
    """The lowest and the highest measurement, apart from hot and dead pixels and a sensor's rows of telemetry."""
    margin = min(values.shape[:2]) // 25
    values = values[margin : -margin or None, margin : -margin or None].astype(float)
    if not len(levels := np.unique(values[np.isfinite(values)])):
        return 0.0, 0.0
    # A measurement has noise. One exact value far from all others marks no data, a dead area or a saturated one.
    while len(levels) > FEWEST_LEVELS:
        below, above = levels[1] - levels[0], levels[-1] - levels[-2]
        if max(below, above) < levels[-2] - levels[1]:
            break
        levels = levels[1:] if below > above else levels[:-1]
    known = (values >= levels[0]) & (values <= levels[-1])
    filled = np.where(known, values, np.median(values[known]))
    smooth = ndimage.median_filter(filled, (3, 3, 1), mode="mirror")
    smooth = smooth if np.ptp(smooth) else filled  # such as a few stars on black
    return float(smooth.min()), float(smooth.max())


def _ground(pixels: NDArray[np.uint8], alpha: NDArray[np.uint8]) -> int:
    """White, unless what is visible is nearly white itself."""
    return 0 if alpha.any() and np.average(pixels.min(2), weights=alpha.astype(np.float32)) > PALE * 255 else 255
