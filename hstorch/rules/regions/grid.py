"""One photo as the region rules see it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from hstorch.images.decoding import Photo
from hstorch.images.resizing import padded
from hstorch.ops.constants import values_on
from hstorch.ops.flat import saved
from hstorch.runtime.arrays import CPU

FINE = 4  # cells of colour to a token's side


@dataclass(frozen=True)
class Grid:
    tokens: Tensor = saved("tokens")  # (rows, columns, D) float16
    attention: Tensor = saved("attention")  # (rows, columns) of the class token
    class_token: Tensor = saved("class_token")  # (D,)
    colours: Tensor = saved("colours")  # (FINE * rows, FINE * columns, 3) uint8
    size: Tensor = saved("size")  # (2,) the width and height of the original
    box: Tensor = saved("box")  # (4,) the pixels of it that the grid covers

    @property
    def shape(self) -> tuple[int, int]:
        return self.tokens.shape[0], self.tokens.shape[1]

    @property
    def pitch(self) -> float:
        """Pixels of the original to a token's side."""
        return math.sqrt((self.box[2:] - self.box[:2]).prod() / self.attention.numel())

    @property
    def places(self) -> Tensor:
        """(rows, columns, 2) Each token's x and y, from -0.5 to 0.5."""
        y, x = ((torch.arange(side, device=CPU) + 0.5) / side - 0.5 for side in self.shape)
        return torch.stack(torch.meshgrid(x, y, indexing="xy"), 2)


def spans(length: int, side: int, overlap: int) -> list[slice]:
    """The fewest of one `side` that cover a length, evenly spread, with at least that `overlap` or half the side."""
    count = math.ceil((length - side) / (side - min(overlap, side // 2))) if length > side else 0
    return [slice(start := n * (length - side) // max(count, 1), min(start + side, length)) for n in range(count + 1)]


def has_content(photos: Sequence[Photo], contrast: float, device: torch.device) -> Tensor:
    """(B,) False for an image of one colour."""
    images = [photo.pixels for photo in photos]
    canvas, sides = padded(images, device), values_on(tuple(each.shape[1:] for each in images), device, torch.long)
    y, x = (torch.arange(side, device=device) for side in canvas.shape[2:])
    beyond = (y >= sides[:, :1])[:, None, :, None] | (x >= sides[:, 1:])[:, None, None]
    low, high = (canvas | beyond.byte() * 255).amin((2, 3)), canvas.amax((2, 3))
    return (high - low).amax(1) > 255 * contrast
