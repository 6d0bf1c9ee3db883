"""Pictures whose objects are known, since they were pasted there: heaps, as in CutLER, and other settings."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from hstorch.images.collection import Source
from hstorch.ops.filters import blur
from hstorch.ops.selection import spread_out
from hstorch.rules.regions.detector import Detector, placeless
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
LIGHT, TINT = 0.2, 0.04  # the deviations of the logarithm of a gain, for all channels and for each


@dataclass(frozen=True)
class Cutout:
    pixels: Tensor  # (3, h, w)
    mask: Tensor  # (h, w)
    source: tuple[Grid, Tensor]  # with its tokens there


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
    grounds, cutouts = _cut_from(usable, foreground, reader)
    stock = [each for own in cutouts for each in own]

    def picture(number: int) -> Labelled:
        random, ground = np.random.default_rng(number), grounds[number % len(grounds)]
        own = cutouts[number % len(grounds)]
        others = [stock[each] for each in random.integers(len(stock), size=max(3 - len(own), 0))]
        grid, objects = _seen(ground, own + others, reader, random)
        return grid, [tokens for _, tokens in objects]

    count = min(PICTURES, len(photos)) if stock else 0
    return [each for some in workers.map(lambda numbers: list(map(picture, numbers)), range(count)) for each in some]


def changes_elsewhere(
    photos: Sequence[tuple[Source, Grid, Sequence[Tensor]]], detector: Detector, reader: Reader, workers: Workers
) -> Tensor:
    """(M, D) How objects' mean tokens change as they are turned, lit otherwise and put into another of the photos."""

    def mean_token(grid: Grid, tokens: Tensor) -> Tensor:
        total = grid.attention.take(tokens).sqrt() @ grid.tokens.flatten(0, 1)[tokens].float()
        return F.normalize(placeless(total[None], detector.place_axes))

    grounds, cutouts = _cut_from(photos, detector.foreground, reader)

    def changes(number: int) -> list[Tensor]:
        random, own = np.random.default_rng(number), cutouts[number]
        grid, objects = _seen(grounds[random.integers(len(grounds))], [_varied(c, random) for c in own], reader, random)
        return [mean_token(grid, tokens) - mean_token(*own[cutout].source) for cutout, tokens in objects]

    found = workers.map(lambda numbers: [row for n in numbers for row in changes(n)], range(len(grounds)))
    return torch.cat([detector.place_axes.T[:0], *(row for rows in found for row in rows)])


def _varied(cutout: Cutout, random: np.random.Generator) -> Cutout:
    """In another light, and half of the time at any angle."""
    gain = to_torch(np.exp(random.normal(0, LIGHT) + random.normal(0, TINT, (3, 1, 1))), CPU, torch.float32)
    layers = to_numpy(torch.cat([(cutout.pixels * gain).clamp(max=255), cutout.mask[None]]))
    layers = ndimage.rotate(layers, random.uniform(0, 360) * random.integers(2), (1, 2), order=1)
    [window] = ndimage.find_objects((layers[3] > 0.5).astype(int)) or [np.s_[:, :]]
    turned = to_torch(layers[:, *window], CPU)
    return replace(cutout, pixels=turned[:3], mask=turned[3].round())


def _cut_from(
    photos: Sequence[tuple[Source, Grid, Sequence[Tensor]]], foreground: Foreground, reader: Reader
) -> tuple[list[Tensor], list[list[Cutout]]]:
    """Some of the photos, as grounds of a size that the network takes at once, and the objects of each."""
    grounds, cutouts = [], []
    for source, grid, objects in (photos[each] for each in spread_out(len(photos), PICTURES, CPU).tolist()):
        pixels = reader.photo(source, grid, [PIXELS * side for side in grid.shape]).pixels
        if own := _cut_out(objects, grid, foreground, pixels):
            side = None if grid.attention.numel() <= reader.tokens else PIXELS * math.isqrt(reader.tokens)
            grounds.append(pixels[:, :side, :side].clone())
            cutouts.append(own)
    return grounds, cutouts


def _seen(
    ground: Tensor, cutouts: Sequence[Cutout], reader: Reader, random: np.random.Generator
) -> tuple[Grid, list[tuple[int, Tensor]]]:
    """The grid of a heap, and for each of its objects the number of the cutout, and the tokens."""
    pixels, owner, used = heaped(ground, cutouts, random)
    grid = reader.grid(pixels, *(side // PIXELS for side in owner.shape))
    owner = F.interpolate(owner[None, None].float(), grid.shape, mode="nearest-exact").flatten().long()
    return grid, [(used[each - 1], (owner == each).nonzero()[:, 0]) for each in owner.unique().tolist() if each]


def heaped(ground: Tensor, cutouts: Sequence[Cutout], random: np.random.Generator) -> tuple[Tensor, Tensor, list[int]]:
    """A picture (3, H, W) on a `ground` like it, the object (H, W) that each pixel shows, from 1, and their cutouts."""
    picture, size, used = ground.float(), np.array(ground.shape[1:]), []
    owner, areas = torch.zeros(ground.shape[1:], dtype=torch.long, device=CPU), torch.zeros(1, device=CPU)
    usual, middle, sides = statistics.mean(float(each.mask.sum()) for each in cutouts), size / 2, size
    for number in range(min(math.ceil(COVERED * owner.numel() / max(usual, 1)) + 1, MOST)):
        cutout = cutouts[chosen := int(random.integers(len(cutouts)))]
        mirrored, angle = random.integers(2), random.uniform(0, math.tau)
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
            used.append(chosen)
    return picture.round().byte(), owner, used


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
    for number, x, top, bottom in zip(*masks_of(claimed, labels.shape[0], labels.shape[1], 1, 0), strict=True):
        labels[top:bottom, x] = number + 1
    windows = ((number, window) for number, window in enumerate(ndimage.find_objects(labels), 1) if window)
    return [
        Cutout(pixels[:, y, x].float(), to_torch(labels[y, x] == n, CPU, torch.float32), (grid, objects[n - 1]))
        for n, (y, x) in windows
    ]
