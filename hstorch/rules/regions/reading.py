"""Reads a photo again where its usual grid won't do: without its bars, or on a finer grid."""

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.features.backbone import grid_shape
from hstorch.features.base import Extractor, TokenGrid
from hstorch.images.collection import Source
from hstorch.images.decoding import Photo, on_host
from hstorch.images.resizing import resized
from hstorch.ops.batch import alike
from hstorch.pipeline import Job
from hstorch.rules.regions.grid import FINE, Grid, spans
from hstorch.rules.regions.grids import Grids
from hstorch.rules.regions.scale import Scale
from hstorch.runtime.arrays import CPU, rows_of, sent

OVERLAP = 4  # tokens that neighbouring tiles share at least
FEWEST_PIXELS, MOST_PIXELS = 8, 20  # to a token's side, in the copy that tiles and masks are made from


@dataclass(frozen=True)
class Reader:
    """Each of its photos has the pixels of its grid's box alone."""

    extractor: Extractor
    job: Job
    device: torch.device

    def usual(self, photos: Sequence[Photo], grid: TokenGrid) -> Iterator[tuple[list[int], Grids]]:
        """The photos' usual grids, in groups that need little padding, each with their numbers."""
        shapes = [grid_shape(photo.width, photo.height, self.tokens) for photo in photos]
        for some in alike(shapes, operator.mul, 0 if self.device.type == "cpu" else 2 * len(photos) * self.tokens):
            own = grid.map(partial(rows_of, rows=some))
            yield some, Grids.of(own, [shapes[number] for number in some], [photos[number] for number in some])

    def each(self, photos: Sequence[Photo], grid: TokenGrid) -> list[Grid]:
        """Their usual grids, on the host."""
        found = dict[int, Grid]()
        for some, grids in self.usual(photos, grid):
            sizes = [(photos[number].width, photos[number].height) for number in some]
            found |= zip(some, grids.each(sizes, rows_of(grid.class_token, some)), strict=True)
        return [found[number] for number in range(len(photos))]

    def unpadded(self, source: Source, photo: Photo, grid: Grid, box: list[int]) -> tuple[Photo, Grid]:
        """Within the `box` of its picture."""
        if box == grid.box.tolist():
            return photo, grid
        return self.closer(source, replace(grid, box=grid.box.new_tensor(box)), 1)

    def enlarged(
        self, source: Source, usual: Grid, scale: Scale, wanted: float | None = None
    ) -> tuple[Photo, Grid] | None:
        """None where the usual grid will do. It blurs tiny objects together, so a finer one may ask for more."""
        zoom, wanted = 1.0, wanted or scale.zoom(usual)
        read: tuple[Photo, Grid] | None = None
        while wanted > zoom:
            zoom, read = wanted, self.closer(source, usual, wanted)
            wanted = scale.zoom(read[1], zoom)
        return read

    def closer(self, source: Source, usual: Grid, zoom: float) -> tuple[Photo, Grid]:
        """With `zoom` times the usual tokens along each side."""
        width, height = (usual.box[2:] - usual.box[:2]).tolist()
        rows, columns = (round(zoom * side) for side in grid_shape(width, height, self.tokens))
        step = min(max(math.ceil(width / columns), FEWEST_PIXELS), MOST_PIXELS)
        photo = self.photo(source, usual, [step * rows, step * columns])
        grid = self.grid(photo.pixels, rows, columns)
        return photo, replace(grid, class_token=usual.class_token, size=usual.size, box=usual.box)

    def photo(self, source: Source, grid: Grid, shape: list[int]) -> Photo:
        """Resized to a height and a width."""
        factor = shape[1] / int(grid.box[2] - grid.box[0])
        [whole] = on_host([self.extractor.read(source, math.ceil(factor * int(grid.size.max())))])
        x1, y1, x2, y2 = (factor * grid.box).tolist()
        return replace(whole, pixels=resized(whole.pixels[:, int(y1) : math.ceil(y2), int(x1) : math.ceil(x2)], shape))

    def grid(self, pixels: Tensor, rows: int, columns: int) -> Grid:
        """With about those sides, for pixels (3, H, W). The network sees tiles, which fade into each other."""
        narrow = min(rows, columns, math.isqrt(self.tokens))
        aspect = (self.tokens // narrow, narrow) if rows <= columns else (narrow, self.tokens // narrow)
        aspect = (columns, rows) if rows * columns <= self.tokens else aspect
        tile, step = grid_shape(*aspect, self.tokens), round(pixels.shape[1] / rows)
        rows, columns = (
            side if side > 1.1 * least else least for side, least in zip((rows, columns), tile, strict=True)
        )
        pixels = resized(sent(pixels, self.device), [step * rows, step * columns])

        down, across = (torch.arange(1, 1 + side, device=self.device) for side in tile)
        weight = down.minimum(down.flip(0))[:, None].minimum(across.minimum(across.flip(0)))[..., None] ** 2
        windows = list(itertools.product(spans(rows, tile[0], OVERLAP), spans(columns, tile[1], OVERLAP)))
        size, total = self.job.workers(self.device, self.extractor.image_size).batch_size, None
        for some in (windows[start : start + size] for start in range(0, len(windows), size)):
            crops = (pixels[:, step * y.start : step * y.stop, step * x.start : step * x.stop] for y, x in some)
            found = self.job.features(self.extractor, [Photo(each, *aspect) for each in crops], self.device).grid
            assert found is not None
            # The attention is stitched as one more channel, and the weights as the last.
            attention = found.valid.float() if found.attention is None else found.attention
            layers = F.pad(torch.cat([found.tokens[:, -1], attention[..., None]], 2), (0, 1), value=1)
            total = layers.new_zeros(rows, columns, layers.shape[2]) if total is None else total
            for window, each in zip(some, weight * layers[:, : math.prod(tile)].unflatten(1, tile), strict=True):
                total[window].add_(each)
        assert total is not None and found is not None
        colours = resized(pixels, [FINE * rows, FINE * columns]).permute(1, 2, 0).contiguous()
        tokens, attention = F.normalize(total[..., :-2], dim=2).half(), total[..., -2] / total[..., -1]
        box = torch.tensor([0, 0, *pixels.shape[:0:-1]], device=CPU)
        tokens, attention, class_token, colours = (
            e.to(CPU) for e in (tokens, attention, found.class_token[0], colours)
        )
        return Grid(tokens, attention, class_token, colours, box[2:], box)

    @property
    def tokens(self) -> int:
        return self.extractor.settings.tokens or 1
