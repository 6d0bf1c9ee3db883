"""The components of a product, such as a cap and a label: visual words that make solid areas in every good photo."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from hstorch.anomaly.patches import Patches
from hstorch.ops.batch import Batch
from hstorch.ops.cells import Cells
from hstorch.ops.flat import saved
from hstorch.ops.kmeans import spherical_kmeans
from hstorch.ops.statistics import mean_of, median_of
from hstorch.runtime.arrays import to_numpys, to_torch

WORDS = 16  # among which the ground is told from the product
MOST = 6
ON_BORDER = 0.5  # a word is of the ground if it has this much of its share of the photo along the border too
LIKE_BORDER = 0.5  # or if its tokens have this cosine with one there
SOLID = 0.48  # the share of its tokens' surroundings that are its own, which an outline doesn't reach
STEADY = 0.5  # of its usual area, that it has in nearly all photos
SMALLEST = 6  # tokens
GROUND, OTHER = -2, -1  # in place of a component's number
BLUR = 0.7  # tokens


@dataclass(frozen=True)
class Segmenter:
    words: Tensor = saved("words")  # (W, d)
    component: Tensor = saved("component")  # (W,) each word's, or GROUND or OTHER

    def __len__(self) -> int:
        return max(int(self.component.max()) + 1, 0)

    def __call__(self, patches: Patches) -> Tensor:
        """(B, N) As `component`, for each token."""
        word = patches.cells.blurred(patches.semantic.float() @ self.words.T, BLUR).argmax(2)
        return self.component[word].masked_fill(~patches.cells.valid, GROUND)


@dataclass(frozen=True)
class ComponentShapes(Batch):
    """The components of each photo. An absent one has zeros."""

    area: Tensor = saved("area")  # (B, C) tokens
    count: Tensor = saved("count")  # (B, C) separate pieces
    place: Tensor = saved("place")  # (B, C) complex: the centroid
    box: Tensor = saved("box")  # (B, C, 4)

    @classmethod
    def of(cls, labels: Tensor, cells: Cells, components: int) -> Self:
        """From each token's component (B, N). Specks beside a larger piece are left out."""
        rows = np.zeros((len(labels), components, 8), np.float32)
        for row, flat, shape, size in zip(rows, *to_numpys(labels, cells.shape, cells.size), strict=True):
            for number in range(components):
                pieces = pieces_of(flat[: shape.prod()].reshape(shape) == number)
                if pieces.any():
                    xy = np.argwhere(pieces)[:, ::-1]
                    middle, low, high = (xy.mean(0) + 0.5) * size, xy.min(0) * size, (xy.max(0) + 1) * size
                    row[number] = len(xy), pieces.max(), *middle, *low, *high
        table = to_torch(rows, labels.device)
        return cls(table[..., 0], table[..., 1].long(), torch.complex(table[..., 2], table[..., 3]), table[..., 4:])


def pieces_of(mask: NDArray[Any]) -> NDArray[Any]:
    """Numbers the connected areas of a mask from 1, without those under a quarter of the largest or under two cells."""
    pieces, _ = ndimage.label(mask, np.ones((3, 3)))
    sizes = np.bincount(pieces.ravel())[1:]
    large = sizes >= max(2, sizes.max(initial=0) / 4)
    return np.append(0, large.cumsum() * large)[pieces]


def find_components(patches: Patches, nearest: Tensor, generator: torch.Generator) -> Segmenter | None:
    """None unless good photos show at least two. They are numbered from the top left.

    `nearest` (V, V, N) is each token's match in each photo.
    """
    cells = patches.cells
    words = spherical_kmeans(patches.semantic[cells.valid][::3], WORDS, generator, restarts=3)
    member = _members(words, patches)
    is_ground = _is_ground(member, patches)
    # A token's mean with its matches is the same in all variants, so that two juices make one component and not two.
    views = torch.arange(len(patches), device=nearest.device)[:, None]
    averaged = F.normalize(torch.stack([patches.semantic[views, each].float().mean(0) for each in nearest]), dim=2)
    product = averaged[member[..., ~is_ground].any(2)]
    if len(product) < 2 * SMALLEST * len(patches):
        return None

    options = []
    for count in range(2, MOST + 1):
        finer = torch.cat([words[is_ground], spherical_kmeans(product[::2], count, generator, restarts=3)])
        options.append(_steady(finer, int(is_ground.sum()), patches))
    best = max(options, key=len)
    return best if len(best) >= 2 else None


def _is_ground(member: Tensor, patches: Patches) -> Tensor:
    """(W,) The words that lie along the border of the photo or of the region of interest, or look like what does."""
    cells = patches.cells
    window = cells.window(1)
    outermost = (window == torch.arange(window.shape[1], device=window.device)[:, None]).sum(2) > 1
    border = (outermost | ~cells.valid.gather(1, window.flatten(1)).view_as(window).all(2)) & cells.valid
    likeness = torch.stack(
        [(codes.float() @ codes[edge].float().T).amax(1) for codes, edge in zip(patches.codes, border, strict=True)]
    )
    alike = median_of(likeness.view(-1, 1), member.flatten(0, 1) > 0) > LIKE_BORDER
    return alike | (member[border].mean(0) > ON_BORDER * member[cells.valid].mean(0))


def _members(words: Tensor, patches: Patches) -> Tensor:
    """(B, N, W) 1 for each valid token's word."""
    numbers = torch.arange(len(words), device=words.device)
    return (Segmenter(words, numbers)(patches)[..., None] == numbers).float()


def _steady(words: Tensor, ground: int, patches: Patches) -> Segmenter:
    """Makes components of the words after the first `ground`."""
    member, cells = _members(words, patches), patches.cells
    area = member.sum(1)
    solid = (cells.blurred(member, 1.0) * member).sum((0, 1)) / area.sum(0).clamp(min=1)
    usual = area.quantile(0.5, 0)
    kept = (usual >= SMALLEST) & (area.quantile(0.05, 0) >= STEADY * usual) & (solid >= SOLID)
    kept[:ground] = False
    reading_order = mean_of(cells.xy.sum(2, keepdim=True).flatten(0, 1), member.flatten(0, 1), 0)
    component = reading_order.masked_fill(~kept, torch.inf).argsort().argsort().masked_fill(~kept, OTHER)
    component[:ground] = GROUND
    return Segmenter(words, component)
