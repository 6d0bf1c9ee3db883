"""The power law that a PNG may state in place of a profile: a sample is its light to the power of gamma."""

import functools
import os
import struct
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

USUAL = 1 / 2.2  # which writers put for sRGB
SLACK = 0.05  # libpng corrects no smaller difference either
CICP_GAMMAS = {b"\x05": 1 / 2.8, b"\x08": 1.0}  # by the transfer function of ITU-T H.273


def stated_gamma(image: Image.Image) -> float | None:
    """None for one that is as good as sRGB's. Ask before the image is loaded, which lets go of its file."""
    file = getattr(image, "fp", None) if image.format == "PNG" else None
    if code_points := file and _chunk(file, b"cICP"):  # it outranks the other chunks, and Pillow skips it
        gamma = CICP_GAMMAS.get(code_points[1:2])
    else:
        gamma = None if "srgb" in image.info else image.info.get("gamma")
    return gamma if gamma and abs(gamma / USUAL - 1) > SLACK else None


def with_srgb_curve(samples: NDArray[Any], gamma: float) -> NDArray[Any]:
    """The same light, at the same depth of 8 or 16 bits."""
    return _table(gamma, samples.dtype)[samples]


@functools.lru_cache(16)
def _table(gamma: float, dtype: np.dtype[Any]) -> NDArray[Any]:
    white = np.iinfo(dtype).max
    light = np.linspace(0, 1, white + 1) ** (1 / gamma)
    encoded = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return (encoded * white).round().astype(dtype)


def _chunk(file: IO[bytes], wanted: bytes) -> bytes | None:
    """Among those before the pixels. The file is left where it was."""
    place, content = file.tell(), None
    file.seek(8)
    while content is None and len(header := file.read(8)) == 8 and header[4:] != b"IDAT":
        (length,) = struct.unpack(">I", header[:4])
        if header[4:] == wanted:
            content = file.read(length)
        else:
            file.seek(length + 4, os.SEEK_CUR)  # and its checksum
    file.seek(place)
    return content
