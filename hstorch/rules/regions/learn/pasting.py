"""Heaps whose members are known: the surest objects, pasted against each other, as in CutLER's self-training."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from hstorch.images.collection import Source
from hstorch.ops.filters import blur
from hstorch.ops.selection import spread_out
from hstorch.rules.regions.foreground import Foreground, per_token
from hstorch.rules.regions.grid import Grid
from hstorch.rules.regions.grids import Grids, Regions
from hstorch.rules.regions.learn.layout import Labelled, mask_of
from hstorch.rules.regions.learn.seeds import compactness, touches_border
from hstorch.rules.regions.outlines import find_outlines, masks_of
from hstorch.rules.regions.reading import Reader
from hstorch.runtime.arrays import CPU, to_numpy, to_torch
from hstorch.runtime.workers import Workers

PICTURES = 40
COVERED = 0.45  # of a picture
HEAP = 4  # objects at most
HIDDEN = 0.35  # of an object, at most
NEAR = 0.6, 1.05  # the distance between neighbours, over that at which the ellipses in their boxes touch
RAGGED = 0.3  # the share of the lone objects that is left out, being the least compact
ALONE = 0.8  # of its piece of the foreground
PIXELS = 14  # to a token's side
MOST = 200  # objects in a picture


@dataclass(frozen=True)
class Cutout:
    pixels: Tensor  # (3, h, w)
    mask: Tensor  # (h, w)


def pasted(
    photos: Sequence[tuple[Source, Labelled]], foreground: Foreground, reader: Reader, workers: Workers
) -> list[Labelled]:
    """On some of the photos, their own objects if they have a few, which then match in light and in size."""
    lone = [_lone(*labelled, foreground) for _, labelled in photos]
    if not (every := [compact for found in lone for compact, _ in found]):
        return []
    least = np.quantile(every, RAGGED)
    sure = [[own for compact, own in found if compact >= least] for found in lone]
    usable = [(source, grid, own) for (source, (grid, _)), own in zip(photos, sure, strict=True) if own]
    grounds, cutouts = [], []
    for source, grid, objects in (usable[each] for each in spread_out(len(usable), PICTURES, CPU).tolist()):
        pixels = reader.photo(source, grid, [PIXELS * side for side in grid.shape]).pixels
        cutouts.append(_cut_out(objects, grid, foreground, pixels))
        side = None if grid.attention.numel() <= reader.tokens else PIXELS * math.isqrt(reader.tokens)
        grounds.append(pixels[:, :side, :side].clone())
    stock = [each for own in cutouts for each in own]

    def picture(number: int) -> Labelled:
        random, ground = np.random.default_rng(number), grounds[number % len(grounds)]
        own = cutouts[number % len(grounds)]
        others = [stock[each] for each in random.integers(len(stock), size=max(3 - len(own), 0))]
        pixels, owner = heaped(ground, own + others, random)
        grid = reader.grid(pixels, *(side // PIXELS for side in owner.shape))
        owner = F.interpolate(owner[None, None].float(), grid.shape, mode="nearest-exact").flatten()
        return grid, [(owner == each).nonzero()[:, 0] for each in owner.unique() if each]

    count = min(PICTURES, len(photos)) if stock else 0
    return [each for some in workers.map(lambda numbers: list(map(picture, numbers)), range(count)) for each in some]


def heaped(ground: Tensor, cutouts: Sequence[Cutout], random: np.random.Generator) -> tuple[Tensor, Tensor]:
    """A picture (3, H, W) on a `ground` like it, and the object (H, W) that each pixel shows, from 1."""
    picture, size = ground.float(), np.array(ground.shape[1:])
    owner, areas = torch.zeros(ground.shape[1:], dtype=torch.long, device=CPU), torch.zeros(1, device=CPU)
    usual, middle, sides = statistics.mean(float(each.mask.sum()) for each in cutouts), size / 2, size
    for number in range(min(math.ceil(COVERED * owner.numel() / usual) + 1, MOST)):
        cutout, mirrored, angle = (
            cutouts[int(random.integers(len(cutouts)))],
            random.integers(2),
            random.uniform(0, math.tau),
        )
        pixels, mask = (each.flip(-1) if mirrored else each for each in (cutout.pixels, cutout.mask))
        if (mask.shape > size).any():
            continue
        step = np.array([math.sin(angle), math.cos(angle)]) * (sides + mask.shape) / 2 * random.uniform(*NEAR)
        middle, sides = middle + step if number % HEAP else random.uniform(0, size), np.array(mask.shape)
        middle = middle.clip(sides / 2, size - sides / 2)
        down, across = (slice(start := int(m - side / 2), start + side) for m, side in zip(middle, sides, strict=True))
        after = owner.clone()
        after[down, across][mask > 0] = len(areas)
        if (after.flatten().bincount()[:-1] >= (1 - HIDDEN) * areas).all():
            alpha = blur(F.pad(mask, (1,) * 4)[None], 1.0)[0, 1:-1, 1:-1]
            picture[:, down, across] += alpha * (pixels - picture[:, down, across])
            owner, areas = after, torch.cat([areas, mask.sum()[None]])
    return picture.round().byte(), owner


def _lone(grid: Grid, objects: Sequence[Tensor], foreground: Foreground) -> list[tuple[float, Tensor]]:
    """Those that touch neither another nor the photo's border, each with its compactness."""
    pieces, found = ndimage.label(to_numpy(per_token(foreground.fine(grid))) > 0.5)[0].ravel(), []
    sizes = np.bincount(pieces)
    for own in objects:
        mask, window = mask_of(own, grid.shape)
        if not touches_border(window, grid.shape) and len(own) >= ALONE * sizes[pieces[to_numpy(own)]].max():
            found.append((compactness(mask), own))
    return found


def _cut_out(objects: Sequence[Tensor], grid: Grid, foreground: Foreground, pixels: Tensor) -> list[Cutout]:
    grids, region = Grids.stack([grid], CPU), torch.repeat_interleave(objects[0].new_tensor(list(map(len, objects))))
    regions = Regions.of(region, torch.cat(list(objects)), len(objects))
    [claimed], labels = (
        find_outlines(regions, None, grids, foreground(grids), pixels[None]),
        np.zeros(pixels.shape[1:], int),
    )
    for number, x, top, bottom in zip(*masks_of(claimed, labels.shape, 1, 0), strict=True):
        labels[top:bottom, x] = number + 1
    windows = ((number, window) for number, window in enumerate(ndimage.find_objects(labels), 1) if window)
    return [Cutout(pixels[:, y, x].float(), to_torch(labels[y, x] == n, CPU, torch.float32)) for n, (y, x) in windows]
