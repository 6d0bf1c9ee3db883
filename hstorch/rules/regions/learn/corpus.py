"""A training collection as objects. Whole grids are kept only for the few photos that the detector is learnt from."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.ops.batch import Batch
from hstorch.ops.flat import saved
from hstorch.ops.selection import spread_out
from hstorch.rules.regions.detector import Detector, placeless
from hstorch.rules.regions.embedding import photo_vectors
from hstorch.rules.regions.foreground import Foreground
from hstorch.rules.regions.grid import Grid
from hstorch.rules.regions.learn.finds import Finder, Instance
from hstorch.rules.regions.learn.repeats import signatures
from hstorch.rules.regions.learn.stars import Examples
from hstorch.runtime.arrays import CPU

TOKENS = 96  # kept of an object
OBJECTS = 12_000  # kept of a collection: of each photo the strongest, and an even sample of the rest


@dataclass(frozen=True)
class Photos(Batch):
    index: Tensor = saved("index")  # (B,) in the collection
    vectors: Tensor = saved("vectors")  # (B, 2, D) for the embedding
    thumbnail: Tensor = saved("thumbnail")  # (B, T)


def photos_of(grids: Sequence[tuple[int, Grid]], foreground: Foreground) -> Photos:
    """From their usual grids, each with its index in the collection."""
    flat = ((g.tokens.flatten(0, 1)[None], g.attention.flatten()[None], g.class_token[None]) for _, g in grids)
    vectors = torch.cat([photo_vectors(*each, foreground) for each in flat])
    indices = torch.tensor([index for index, _ in grids], device=CPU)
    return Photos(indices, vectors, signatures([grid for _, grid in grids])[1])


def examples_of(grids: Sequence[tuple[int, Grid]], detector: Detector, images: int, find: Finder) -> Examples:
    """The objects that learning keeps of some of so many `images`, each with its index in the collection."""
    examples = []
    for (index, grid), found in zip(grids, find(detector, [grid for _, grid in grids]), strict=True):
        kept = spread_out(len(found), max(OBJECTS // images, 1), CPU)
        examples.append(_examples(index, grid, [found[each] for each in kept.tolist()], detector))
    return Examples.cat(examples)


def _examples(index: int, grid: Grid, found: Sequence[Instance], detector: Detector) -> Examples:
    projected = detector.layout.projection(placeless(grid.tokens, detector.place_axes)).flatten(0, 1)
    new, count, columns = projected.new_zeros, len(found), grid.shape[1]
    box, vector, offsets = new(count, 4), new(count, grid.tokens.shape[2]), new(count, TOKENS, 2)
    tokens, attention = new(count, TOKENS, projected.shape[1]), new(count, TOKENS)
    mean = new(count, projected.shape[1])
    for number, each in enumerate(found):
        x, y, kept = each.tokens % columns, each.tokens // columns, min(len(each.tokens), TOKENS)
        some = each.tokens[torch.linspace(0, len(each.tokens) - 1, kept, device=CPU).long()]
        box[number], vector[number] = torch.stack([x.min(), y.min(), x.max() + 1, y.max() + 1]), each.vector
        mean[number] = projected[each.tokens].mean(0)
        tokens[number, :kept] = projected[some] - mean[number]
        attention[number, :kept] = F.normalize(grid.attention.flatten()[some] + 1e-9, p=1, dim=0) * kept
        low, high = box[number].view(2, 2)
        offsets[number, :kept] = (torch.stack([some % columns, some // columns], 1) + 0.5 - low) / (high - low) - 0.5
    area, strength, contrast = (
        projected.new_tensor([(len(each.tokens), each.strength, each.contrast) for each in found]).view(-1, 3).T
    )
    photo, extent = torch.full((count,), index, device=CPU), area / len(projected)
    return Examples(photo, box, area, extent, strength, contrast, vector, mean, tokens.half(), offsets, attention)
