"""Photos that a model keeps: small good ones, to show and to know the light by, and whole ones to be tested on."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from hstorch.images.decoding import Photo, decode
from hstorch.ops.batch import Batch
from hstorch.ops.flat import saved
from hstorch.runtime.arrays import CPU, to_numpy, to_torch

MOST = 40
SIDE = 512


@dataclass(frozen=True)
class GoodPhotos(Batch):
    jpegs: Tensor = saved("jpegs")  # (bytes,) one file after another
    ends: Tensor = saved("ends")  # (V,)
    sizes: Tensor = saved("sizes")  # (V, 2) the originals' width and height

    @classmethod
    def of(cls, photos: Sequence[Photo], device: torch.device, quality: int = 85) -> Self:
        files = []
        for photo in photos:
            picture = Image.fromarray(to_numpy(photo.largest.permute(1, 2, 0)))
            picture.save(buffer := io.BytesIO(), "JPEG", quality=quality, subsampling=2 if quality < 95 else 0)
            files.append(np.frombuffer(buffer.getvalue(), np.uint8))
        arrays = (
            np.concatenate(files),
            np.cumsum(list(map(len, files))),
            np.array([(p.width, p.height) for p in photos]),
        )
        return cls(*(to_torch(array, device) for array in arrays))

    @classmethod
    def whole(cls, photos: Sequence[Photo], device: torch.device) -> Self:
        """With all the detail that the model reads."""
        return cls.of(photos, device, 98)

    def joined(self, more: "GoodPhotos") -> "GoodPhotos":
        return GoodPhotos.cat([self, replace(more, ends=more.ends + len(self.jpegs))])

    def photos(self) -> list[Photo]:
        files = self.jpegs.to(CPU).tensor_split(self.ends[:-1].tolist())
        return [Photo(decode(file), *size) for file, size in zip(files, self.sizes.tolist(), strict=True)]
