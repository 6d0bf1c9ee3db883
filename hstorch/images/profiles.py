"""Converts colours from an ICC profile to sRGB."""

import functools
import io
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

MODES = {1: "L", 3: "RGB", 4: "CMYK"}


def to_srgb(samples: NDArray[np.uint8], profile: bytes | None) -> NDArray[np.uint8]:
    """Bytes (H, W, C) of grey, RGB or CMYK as (H, W, 3), or as they are if they are sRGB or its grey already."""
    transform = _transform(profile, samples.shape[2]) if profile else None
    if transform is None and samples.shape[2] != 4:
        return samples
    return np.asarray(_image(samples).convert("RGB") if transform is None else transform.apply(_image(samples)))


def is_srgb(profile: bytes | None, channels: int) -> bool:
    return not profile or _transform(profile, channels) is None


@functools.cache
def adobe_rgb() -> bytes:
    import imagecodecs

    return bytes(imagecodecs.cms_profile("adobergb"))


def _image(samples: NDArray[Any]) -> Image.Image:
    return Image.frombytes(MODES[samples.shape[2]], samples.shape[1::-1], samples.tobytes())


@functools.lru_cache(16)
def _transform(profile: bytes, channels: int) -> ImageCms.ImageCmsTransform | None:
    """None for one of the many profiles of sRGB, and for one that is broken or doesn't fit, which viewers ignore."""
    flags = ImageCms.Flags.NOCACHE | ImageCms.Flags.BLACKPOINTCOMPENSATION  # without its cache, threads may share it
    try:
        transform = ImageCms.buildTransform(
            io.BytesIO(profile),
            ImageCms.createProfile("sRGB"),
            MODES[channels],
            "RGB",
            ImageCms.Intent.RELATIVE_COLORIMETRIC,
            flags,
        )
    except ImageCms.PyCMSError:
        return None
    probe = (51 * np.indices((6,) * channels, np.uint8)).reshape(channels, 1, -1).transpose(1, 2, 0)
    same = channels != 4 and np.abs(np.asarray(transform.apply(_image(probe)), int) - probe).max() <= 3
    return None if same else transform
