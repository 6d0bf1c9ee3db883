"""Small copies of good training photos: to show beside a photo, and to know the scene's light, colours and shape."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from hstorch.images.decoding import Photo, decode
from hstorch.ops.flat import saved
from hstorch.runtime.arrays import CPU, to_numpy, to_torch

MOST = 40
SIDE = 512


@dataclass(frozen=True)
class GoodPhotos:
    jpegs: Tensor = saved("jpegs")  # (bytes,) one file after another
    ends: Tensor = saved("ends")  # (V,)
    sizes: Tensor = saved("sizes")  # (V, 2) the originals' width and height

    @classmethod
    def of(cls, photos: Sequence[Photo], device: torch.device) -> Self:
        files = []
        for photo in photos:
            Image.fromarray(to_numpy(photo.pixels.permute(1, 2, 0))).save(buffer := io.BytesIO(), "JPEG", quality=85)
            files.append(np.frombuffer(buffer.getvalue(), np.uint8))
        arrays = (
            np.concatenate(files),
            np.cumsum(list(map(len, files))),
            np.array([(p.width, p.height) for p in photos]),
        )
        return cls(*(to_torch(array, device) for array in arrays))

    def photos(self) -> list[Photo]:
        files = self.jpegs.to(CPU).tensor_split(self.ends[:-1].tolist())
        return [Photo(decode(file), *size) for file, size in zip(files, self.sizes.tolist(), strict=True)]
