"""From tokens to pixels: the masks of a photo's objects and of their parts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from kornia.filters import guided_blur
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from hstorch.runtime.arrays import CPU, to_numpy

BLUR = 0.6  # tokens: the deviation with which a token claims the pixels around it
REACH = 0.04  # the least claim that makes a pixel of the foreground an object's
FIRM = 0.4  # the least mean claim on a loose piece of a mask
MARGIN = 2  # tokens: no claim is that large further out
COARSE = 4  # pixels: the guided filter's coefficients are computed at this step
FLAT = 1e-3  # a variance of colour under which the guided filter sees no edge


@dataclass(frozen=True)
class Outline:
    """One object, in a crop of the resized photo."""

    top: int
    left: int
    mask: NDArray[np.bool_]  # (h, w)
    window: tuple[slice, slice]  # the rows and columns of tokens under the crop
    down: Tensor  # (h, rows) the weight of each row of tokens in each row of pixels
    across: Tensor  # (w, columns)

    def split(self, affinity: Tensor) -> NDArray[np.int64]:
        """(h, w) The part that suits each pixel best, from the window's affinities (rows, columns, parts)."""
        by_row = torch.einsum("hr,rcp->hcp", self.down, affinity)
        return np.asarray(to_numpy(self.across @ by_row).argmax(2))


def find_outlines(objects: Sequence[Tensor], shape: tuple[int, int], fine: Tensor, pixels: Tensor) -> Iterator[Outline]:
    """For the tokens (n,) of each object in a grid, the fine foreground (h, w) and the photo (3, H, W)."""
    things = to_numpy(_along_edges(fine, pixels) > 0.5)
    down, across = (_weights(*sides) for sides in zip(things.shape, shape, strict=True))
    best, owner, windows = np.full(things.shape, REACH, np.float32), np.full(things.shape, -1), []
    for number, tokens in enumerate(objects):
        y, x = tokens // shape[1], tokens % shape[1]
        (rows, tall), (columns, wide) = _span(y, shape[0], len(down)), _span(x, shape[1], len(across))
        weights = down[tall, rows], across[wide, columns]
        claim = to_numpy(weights[0][:, y - rows.start] @ weights[1][:, x - columns.start].T)
        owner[tall, wide][claim > best[tall, wide]] = number
        np.maximum(best[tall, wide], claim, out=best[tall, wide])
        windows.append(((tall, wide), (rows, columns), weights))
    for number, (crop, window, weights) in enumerate(windows):
        own = owner[crop] == number
        mask = _filled(_without_slivers(own & things[crop], best[crop])) & own
        yield Outline(crop[0].start, crop[1].start, mask, window, *weights)


def _along_edges(fine: Tensor, pixels: Tensor) -> Tensor:
    """(H, W) The foreground at the photo's size, by He's fast guided filter."""
    size = [max(-(-side // COARSE), 3) * COARSE for side in pixels.shape[1:]]
    guide = F.interpolate(pixels[None].to(CPU) / 255, size)
    rough = F.interpolate(fine[None, None], size, mode="bilinear")
    sharp = guided_blur(guide, rough, 2 * COARSE + 1, FLAT, subsample=COARSE)
    return F.interpolate(sharp, pixels.shape[1:])[0, 0]


def _weights(pixels: int, tokens: int) -> Tensor:
    """(pixels, tokens) Each row sums to 1."""
    places = (torch.arange(pixels, device=CPU) + 0.5) * tokens / pixels - 0.5
    weights = (-0.5 * ((places[:, None] - torch.arange(tokens, device=CPU)) / BLUR).square()).softmax(1)
    return weights * (weights > 1e-6)  # subnormal numbers slow a matrix product tenfold


def _span(places: Tensor, tokens: int, pixels: int) -> tuple[slice, slice]:
    """In tokens and in pixels."""
    start, stop = max(int(places.min()) - MARGIN, 0), min(int(places.max()) + 1 + MARGIN, tokens)
    return slice(start, stop), slice(start * pixels // tokens, -(-stop * pixels // tokens))


def _without_slivers(mask: NDArray[np.bool_], claim: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Drops the loose pieces that the object's tokens hardly claim, such as the rim of a neighbour."""
    pieces, count = ndimage.label(mask)
    if count < 2:
        return mask
    sizes, claims = np.bincount(pieces[mask]), np.bincount(pieces[mask], claim[mask])
    kept = claims >= FIRM * sizes.clip(1)
    kept[claims.argmax()] = True
    return np.asarray(kept[pieces])


def _filled(mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Without its holes. Labelling the outside is much faster than SciPy's filling by dilation."""
    outside, _ = ndimage.label(np.pad(~mask, 1, constant_values=True))
    return np.asarray(outside[1:-1, 1:-1] != outside[0, 0])
