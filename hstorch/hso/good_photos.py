"""Small copies of good training photos: to show beside a photo, and to know the scene's colours."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from hstorch.images.decoding import Photo, decode
from hstorch.ops.flat import saved
from hstorch.runtime.arrays import CPU, to_numpy, to_torch

MOST = 40
SIDE = 512
THUMBNAIL = 32
BINS = 12  # of each colour difference
SWAPPED = "Its colours fit far better with red and blue swapped; for a frame from OpenCV, pass frame[..., ::-1]"


@dataclass(frozen=True)
class GoodPhotos:
    jpegs: Tensor = saved("jpegs")  # (bytes,) one file after another
    ends: Tensor = saved("ends")  # (V,)
    sizes: Tensor = saved("sizes")  # (V, 2) the originals' width and height
    thumbnails: Tensor = saved("thumbnails")  # (V, THUMBNAIL, THUMBNAIL, 3) uint8

    @classmethod
    def of(cls, photos: Sequence[Photo], region: Sequence[float], device: torch.device) -> Self:
        """Nothing is kept of what lies outside the region of interest."""
        files = []
        for photo in photos:
            _picture(photo, region).save(buffer := io.BytesIO(), "JPEG", quality=85)
            files.append(np.frombuffer(buffer.getvalue(), np.uint8))
        sizes, thumbnails = [(p.width, p.height) for p in photos], [_thumbnail(p, region) for p in photos]
        arrays = np.concatenate(files), np.cumsum(list(map(len, files))), np.array(sizes), np.stack(thumbnails)
        return cls(*(to_torch(array, device) for array in arrays))

    def photo(self, number: int) -> Photo:
        start, end = [0, *self.ends.tolist()][number : number + 2]
        return Photo(decode(self.jpegs[start:end].to(CPU)), *self.sizes[number].tolist())


class Likeness:
    """Compares photos with the good ones, on the host."""

    def __init__(self, good: GoodPhotos, region: Sequence[float]) -> None:
        thumbnails, self.region = to_numpy(good.thumbnails), region
        self.patterns = np.stack(list(map(_pattern, thumbnails)))
        self.histograms = np.stack(list(map(_histogram, thumbnails)))

    def __call__(self, photo: Photo) -> tuple[int, bool]:
        """The nearest good photo, and whether the colours are far more like some good photo's as BGR."""
        thumbnail = _thumbnail(photo, self.region)
        as_is, swapped = (1 - (self.histograms @ _histogram(each)).max() for each in (thumbnail, thumbnail[..., ::-1]))
        return int((self.patterns @ _pattern(thumbnail)).argmax()), bool(as_is > 0.02 + 3 * swapped)


def _picture(photo: Photo, region: Sequence[float]) -> Image.Image:
    whole = Image.fromarray(to_numpy(photo.pixels.permute(1, 2, 0)))
    x1, y1, x2, y2 = (round(value * max(whole.size)) for value in region)
    if x1 <= 0 and y1 <= 0 and x2 >= whole.width and y2 >= whole.height:
        return whole
    picture = Image.new("RGB", whole.size, "grey")
    picture.paste(whole.crop((x1, y1, x2, y2)), (x1, y1))
    return picture


def _thumbnail(photo: Photo, region: Sequence[float]) -> NDArray[np.uint8]:
    return np.asarray(_picture(photo, region).resize((THUMBNAIL, THUMBNAIL), Image.Resampling.BOX))


def _pattern(thumbnail: NDArray[np.uint8]) -> NDArray[Any]:
    """Of unit length, so that brightness and contrast don't count."""
    centred = thumbnail.ravel() - thumbnail.mean()
    return centred / max(np.linalg.norm(centred), 1e-6)


def _histogram(thumbnail: NDArray[np.uint8]) -> NDArray[Any]:
    """The roots of the shares of each chromaticity, so that a dot product is the Bhattacharyya coefficient."""
    logs = np.log(thumbnail.reshape(-1, 3) + 16.0)
    chroma = (logs[:, ::2] - logs[:, 1:2]).clip(-1, 1)  # red and blue against green
    weights = np.exp(-np.square((chroma[..., None] - np.linspace(-1, 1, BINS)) * BINS / 2))
    counts = weights[:, 0].T @ weights[:, 1]
    return np.sqrt(counts / counts.sum()).ravel()
