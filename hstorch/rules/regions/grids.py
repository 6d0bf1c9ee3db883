"""A batch of photos as the region rules see it, and sets of its tokens."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.features.base import TokenGrid
from hstorch.images.decoding import Photo
from hstorch.images.resizing import Shape, padded, resized_onto
from hstorch.ops.cells import offsets
from hstorch.ops.constants import kept, values_on
from hstorch.rules.regions.grid import FINE, Grid
from hstorch.runtime.arrays import CPU, fetched, rows_of, to_numpys, to_torch

PITCH = 16  # pixels to a token's side, in the copy that masks are made from


@dataclass(frozen=True)
class Grids:
    """Each grid lies at the top left of R rows and C columns. What is computed for one never depends on the others."""

    tokens: Tensor  # (B, R, C, D) float16
    attention: Tensor  # (B, R, C) of the class token
    colours: Tensor  # (B, FINE * R, FINE * C, 3) uint8
    shapes: Sequence[Shape]

    @classmethod
    def of(cls, grid: TokenGrid, shapes: Sequence[Shape], photos: Sequence[Photo]) -> Self:
        """From the last block."""
        (rows, columns), device = np.max(shapes, 0).tolist(), grid.shape.device
        y, x = torch.arange(rows, device=device)[:, None], torch.arange(columns, device=device)
        height, width = grid.shape[:, :, None, None].unbind(1)
        valid, photo = (y < height) & (x < width), torch.arange(len(shapes), device=device)[:, None, None]
        index = (y * width + x) * valid
        attention = valid.float() if grid.attention is None else grid.attention[photo, index] * valid
        colours = canvas_of(photos, shapes, device, FINE).permute(0, 2, 3, 1)
        return cls(grid.tokens[:, -1][photo, index] * valid[..., None], attention, colours.contiguous(), shapes)

    @classmethod
    def stack(cls, grids: Sequence[Grid], device: torch.device) -> Self:
        def joined(maps: Sequence[Tensor]) -> Tensor:
            return padded([each.permute(2, 0, 1) for each in maps], device).permute(0, 2, 3, 1).contiguous()

        tokens, colours = joined([each.tokens for each in grids]), joined([each.colours for each in grids])
        attention = joined([each.attention[..., None] for each in grids])[..., 0]
        return cls(tokens, attention, colours, [each.shape for each in grids])

    def each(self, sizes: Sequence[tuple[int, int]], class_tokens: Tensor) -> list[Grid]:
        """On the host, for whole photos of those widths and heights."""
        rows = zip(*fetched((self.tokens, self.attention, self.colours, class_tokens)), self.shapes, sizes, strict=True)
        return [
            Grid(
                tokens[:height, :width].clone(),
                attention[:height, :width].clone(),
                class_token.clone(),
                colours[: FINE * height, : FINE * width].clone(),
                torch.tensor(size, device=CPU),
                torch.tensor([0, 0, *size], device=CPU),
            )
            for tokens, attention, colours, class_token, (height, width), size in rows
        ]

    def __len__(self) -> int:
        return len(self.shapes)

    def __getitem__(self, rows: Sequence[int]) -> "Grids":
        """Some of the photos, with as much padding as before."""
        tokens, attention, colours = (rows_of(each, rows) for each in (self.tokens, self.attention, self.colours))
        return Grids(tokens, attention, colours, [self.shapes[row] for row in rows])

    @property
    def device(self) -> torch.device:
        return self.tokens.device

    @property
    @kept
    def shape(self) -> Tensor:
        """(B, 2)"""
        return values_on(tuple(self.shapes), self.device, torch.long)

    @property
    def ragged(self) -> bool:
        return set(self.shapes) != {self.tokens.shape[1:3]}

    @kept
    def valid(self, cells: int = 1) -> Tensor:
        """(B, cells * R, cells * C) With so many cells to a token's side."""
        y, x = (torch.arange(cells * side, device=self.device) for side in self.tokens.shape[1:3])
        height, width = (cells * self.shape)[:, :, None, None].unbind(1)
        return (y[:, None] < height) & (x < width)

    def extended(self, values: Tensor) -> Tensor:
        """Maps (B, K, cells * R, cells * C) with each grid's last row and column repeated through its padding."""
        if not self.ragged:
            return values
        last = values.shape[2] // self.tokens.shape[1] * self.shape[:, :, None] - 1
        y, x = (
            torch.arange(side, device=self.device).minimum(end)
            for side, end in zip(values.shape[2:], last.unbind(1), strict=True)
        )
        return values.take_along_dim(y[:, None, :, None], 2).take_along_dim(x[:, None, None], 3)

    def every(self, step: int, cells: int = 1) -> tuple[Tensor, Tensor]:
        """Each `step`-th cell of each grid (B, K), as an index into its flat map, and which of those it has."""
        count, (height, width) = (
            cells**2 * int(np.prod(self.shapes, 1).max()),
            (cells * self.shape)[..., None].unbind(1),
        )
        own = torch.arange(0, count, step, device=self.device)
        there = own < height * width
        return (own // width * (cells * self.tokens.shape[2]) + own % width) * there, there

    def shuffled(self, among: Tensor) -> Self:
        """Deals each photo's tokens in a mask (B, R, C) out again, in an order that depends on that photo alone."""
        source = np.arange(among.numel()).reshape(among.shape)
        for own, mask, seed in zip(source, *to_numpys(among, self.colours.sum((1, 2, 3))), strict=True):
            own[mask] = np.random.default_rng(seed).permutation(own[mask])
        return replace(self, tokens=self.tokens.flatten(0, 2)[to_torch(source, self.device)])

    def around(self, token: Tensor, radius: int) -> Tensor:
        """(T, K) The tokens in a square about each (T,) of the flat batch. Beyond a grid's edge they repeat."""
        rows, columns = self.tokens.shape[1:3]
        photo, xy = token // (rows * columns), torch.stack([token // columns % rows, token % columns], 1)
        y, x = (xy[:, None] + offsets(radius, self.device)).clamp_(min=0).minimum(self.shape[photo, None] - 1).unbind(2)
        return (photo[:, None] * rows + y) * columns + x


@dataclass(frozen=True)
class Regions:
    """K sets of tokens, one after another."""

    region: Tensor  # (T,) ascending
    token: Tensor  # (T,) in the flat batch
    starts: Tensor  # (K,)

    @classmethod
    def of(cls, region: Tensor, token: Tensor, count: int) -> Self:
        return cls(region, token, torch.searchsorted(region, torch.arange(count, device=region.device)))

    def __len__(self) -> int:
        return len(self.starts)

    def sums(self, values: Tensor, weights: Tensor | None = None) -> Tensor:
        """(K, d) Of values (B, R, C, d), with weights (T,). Unlike a scatter, this repeats on a GPU."""
        return F.embedding_bag(self.token, values.flatten(0, 2), self.starts, mode="sum", per_sample_weights=weights)

    def means(self, values: Tensor) -> Tensor:
        return F.embedding_bag(self.token, values.flatten(0, 2), self.starts, mode="mean")


def canvas_of(photos: Sequence[Photo], shapes: Sequence[Shape], device: torch.device, pitch: int = PITCH) -> Tensor:
    """(B, 3, pitch * R, pitch * C) uint8: each photo over its grid."""
    sizes = [(pitch * rows, pitch * columns) for rows, columns in shapes]
    return resized_onto([photo.finest for photo in photos], sizes, device)
