"""One photo as the region rules see it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.features.base import Features
from hstorch.images.decoding import Photo, on_host
from hstorch.ops.flat import saved
from hstorch.runtime.arrays import CPU, fetched

FINE = 4  # cells of colour to a token's side


@dataclass(frozen=True)
class Grid:
    tokens: Tensor = saved("tokens")  # (rows, columns, D) float16
    attention: Tensor = saved("attention")  # (rows, columns) of the class token
    class_token: Tensor = saved("class_token")  # (D,)
    colours: Tensor = saved("colours")  # (FINE * rows, FINE * columns, 3) uint8
    size: Tensor = saved("size")  # (2,) the width and height of the original
    box: Tensor = saved("box")  # (4,) the pixels of it that the grid covers

    @classmethod
    def each(cls, photos: Sequence[Photo], features: Features) -> list[Self]:
        """On the CPU, from the last block of a batch."""
        assert features.grid is not None
        batch, grids = fetched(features.grid), []
        attention = batch.valid.float() if batch.attention is None else batch.attention
        for number, (photo, shape) in enumerate(zip(on_host(photos), batch.shape.tolist(), strict=True)):
            count, size = shape[0] * shape[1], [FINE * side for side in shape]
            colours = F.interpolate(photo.pixels[None].float(), size, mode="bilinear", antialias=True)[0]
            grid = cls(
                batch.tokens[number, -1, :count].unflatten(0, shape).clone(),
                attention[number, :count].view(shape).clone(),
                batch.class_token[number].clone(),
                colours.round().byte().permute(1, 2, 0).contiguous(),
                torch.tensor([photo.width, photo.height], device=CPU),
                torch.tensor([0, 0, photo.width, photo.height], device=CPU),
            )
            grids.append(grid)
        return grids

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

    def shuffled(self, among: Tensor) -> Self:
        """Deals the tokens in a mask (rows, columns) out again, in an order that depends on this photo alone."""
        generator = torch.Generator(CPU).manual_seed(int(self.colours.sum()))
        tokens = self.tokens.clone()
        tokens[among] = tokens[among][torch.randperm(int(among.sum()), generator=generator, device=CPU)]
        return replace(self, tokens=tokens)


def spans(length: int, side: int, overlap: int) -> list[slice]:
    """The fewest of one `side` that cover a length, evenly spread, with at least that `overlap` or half the side."""
    count = math.ceil((length - side) / (side - min(overlap, side // 2))) if length > side else 0
    return [slice(start := n * (length - side) // max(count, 1), min(start + side, length)) for n in range(count + 1)]


def has_content(photo: Photo, contrast: float) -> Tensor:
    """() False for an image of one colour."""
    low, high = photo.pixels.flatten(1).aminmax(dim=1)
    return (high - low).amax() > 255 * contrast
