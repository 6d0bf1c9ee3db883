"""Photos of any shape as one tensor."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from kornia.color import rgb_to_grayscale
from torch import Tensor

from hstorch.images.decoding import Photo
from hstorch.images.resizing import changed_each
from hstorch.ops.batch import Batch
from hstorch.runtime.arrays import sent, to_torch


@dataclass(frozen=True)
class Canvas(Batch):
    """Each photo lies at the top left of a square, with its last row and column repeated so that no edge appears."""

    pixels: Tensor  # (B, 3, S, S) from 0 to 1
    extent: Tensor  # (B, 2) the photo's width and height

    @classmethod
    def of(cls, photos: Sequence[Photo], size: int, device: torch.device) -> "Canvas":
        shapes = [(photo.pixels.shape[2], photo.pixels.shape[1]) for photo in photos]

        def square(stack: Tensor, _: list[int]) -> Tensor:
            return sent(F.pad(stack, (0, size - stack.shape[3], 0, size - stack.shape[2]), "replicate"), device)

        squares = changed_each([photo.pixels for photo in photos], square)
        return cls(torch.stack(squares) / 255, to_torch(np.array(shapes, np.float32), device))

    @property
    def size(self) -> int:
        return self.pixels.shape[-1]

    def grey(self) -> Tensor:
        """(B, S, S)"""
        return rgb_to_grayscale(self.pixels)[:, 0]
