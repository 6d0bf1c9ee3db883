"""An image's samples as its file holds them, which is what every reader gives."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hstorch.images.gamma import with_srgb_curve

DEPTHS = (1, 255, 1023, 4095, 16383, 65535)  # the white of floats, and of 8 to 16 bits
SIDEWAYS = (5, 6, 7, 8)  # the EXIF orientations that swap width and height


@dataclass(frozen=True)
class Raster:
    samples: NDArray[Any]  # (H, W, 1) or (H, W, 3). Bytes are ready to show; any other type is deep, and needs a range
    alpha: NDArray[np.uint8] | None = None  # (H, W)
    profile: bytes | None = None  # ICC
    inverted: bool = False  # zero is white
    original: tuple[int, int] | None = None  # the width and height, if the samples are a reduced copy
    gamma: float | None = None  # that 16-bit grey states. It may be a measurement all the same, so its levels decide
    white: int | None = None  # that its file states, if that is not the type's

    @classmethod
    def of(cls, channels: NDArray[Any], **fields: Any) -> Self:
        """From (H, W) or (H, W, C), where an even C ends in alpha."""
        channels = np.atleast_3d(channels)
        if channels.shape[2] % 2:
            return cls(channels, **fields)
        return cls(channels[..., :-1], alpha_of(channels), **fields)

    @property
    def deep(self) -> bool:
        return self.samples.dtype != np.uint8

    @property
    def size(self) -> tuple[int, int]:
        return self.original or (self.samples.shape[1], self.samples.shape[0])

    def stating(self, gamma: float | None) -> Self:
        """With the gamma of its file, which a profile outranks."""
        if gamma is None or self.profile or self.samples.dtype not in (np.uint8, np.uint16):
            return self
        stated = replace(self, gamma=gamma)
        return stated if self.deep and self.samples.shape[2] == 1 else stated.as_picture()

    def as_picture(self) -> Self:
        """With its gamma applied."""
        if self.gamma is None:
            return self
        return replace(self, samples=with_srgb_curve(self.samples, self.gamma), gamma=None)

    def upright(self, tag: Any) -> Self:
        """Undoes an EXIF orientation, which some writers give as text, as bytes or as a list."""
        tag = tag[0] if isinstance(tag, bytes | tuple) and tag else tag
        orientation = next((number for number in range(2, 9) if tag in (number, str(number))), 1)
        if orientation == 1:
            return self

        def turned(array: NDArray[Any]) -> NDArray[Any]:
            array = array.swapaxes(0, 1) if orientation in SIDEWAYS else array
            return array[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]

        return replace(
            self,
            samples=turned(self.samples),
            alpha=None if self.alpha is None else turned(self.alpha),
            original=self.size[::-1] if orientation in SIDEWAYS else self.size,
        )


def alpha_of(channels: NDArray[Any]) -> NDArray[np.uint8]:
    """(H, W) The last of channels (H, W, C). A camera's opaque is that of its depth, and not of the file's."""
    alpha = channels[..., -1]
    if alpha.dtype == np.uint8:
        return alpha
    highest = np.nanmax(alpha if alpha.dtype.kind == "f" else channels)
    return to_bytes(alpha, 0, next((depth for depth in DEPTHS if highest <= depth), highest))


def to_bytes(values: NDArray[Any], black: float = 0, white: float | None = None) -> NDArray[np.uint8]:
    """Scales a range, by default that of the type, to bytes. NaN is black."""
    if white is None:
        if values.dtype == np.uint8:
            return values
        white = np.iinfo(values.dtype).max if values.dtype.kind in "iu" else 1
    scaled = np.subtract(values, black, dtype=np.result_type(values, np.float32))
    scaled *= 255 / (white - black)
    return np.nan_to_num(scaled, copy=False).clip(0, 255, out=scaled).round(out=scaled).astype(np.uint8)
