"""Finds objects as blobs of DINOv2 tokens, by a linear classifier for each."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.anomaly.runs import run_of
from hstorch.hso.batch import PhotoBatch
from hstorch.ops.batch import Batch
from hstorch.ops.filters import dilated, smooth
from hstorch.ops.flat import saved

FOLDS = 5
EDGE = 0.48  # of a blob's peak
BLOBS = 2
PITCH = 8  # pixels of the pyramid to a cell


@dataclass(frozen=True)
class Tokens(Batch):
    """The last block's tokens on a grid over the square canvas, which gives all photos the same cells."""

    descriptors: Tensor  # (B, s, s, D) float16, with a last 1 for the classifier's bias; 0 outside the photo

    @classmethod
    def of(cls, batch: PhotoBatch) -> Self:
        grid, side = batch.grid, batch.pixels.pyramid.size // PITCH
        assert grid is not None
        places = torch.view_as_real(_places(side, grid.cell.device)).view(1, -1, 2)
        index, inside = grid.index_at(places)
        tokens = grid.tokens[:, -1].take_along_dim(index[..., None], 1)
        tokens = F.pad(tokens, (0, 1), value=1.0) * (inside & tokens.any(2))[..., None]
        return cls(tokens.unflatten(1, (side, side)))

    @property
    def side(self) -> int:
        return self.descriptors.shape[1]

    @property
    def places(self) -> Tensor:
        """(s, s) complex"""
        return _places(self.side, self.descriptors.device)


def _places(side: int, device: torch.device) -> Tensor:
    steps = (torch.arange(side, device=device) + 0.5) / side
    return steps + 1j * steps[:, None]


@dataclass(frozen=True)
class TokenClassifier(Batch):
    weights: Tensor = saved("weights")  # (O, FOLDS + 1, D) learnt without each fold of the photos, and from all
    least_peak: Tensor = saved("least_peak")  # (O,) that clutter does not reach; infinite where tokens don't help
    usual_peak: Tensor = saved("usual_peak")  # (O,)
    usual_area: Tensor = saved("usual_area")  # (O,) of a blob's box
    leads: Tensor = saved("leads")  # (O,) whether it shows so many sides that its blob is trusted over its points

    @cached_property
    def helps(self) -> bool:
        """Whether it does so for any object."""
        return bool(self.least_peak.isfinite().any())

    @classmethod
    def unused(cls, length: int, device: torch.device) -> "TokenClassifier":
        one = torch.ones((), device=device)
        return cls(one.new_zeros(FOLDS + 1, length), one * torch.inf, one, one, one < 0)


@dataclass(frozen=True)
class Blobs(Batch):
    cells: Tensor  # (B, O, BLOBS, s, s)
    peak: Tensor  # (B, O, BLOBS)
    middle: Tensor  # (B, O, BLOBS) complex
    half: Tensor  # (B, O, BLOBS) complex


def responses(weights: Tensor, tokens: Tokens, held_out: Tensor) -> Tensor:
    """(B, O, s, s) About 1 on the object, and 0 elsewhere."""
    fold = torch.where(run_of(held_out) >= 0, run_of(held_out) % FOLDS, FOLDS)
    return torch.einsum("bhwd,obd->bohw", tokens.descriptors.float(), weights[:, fold])


def contested(response: Tensor) -> Tensor:
    """Leaves each token to the object that responds most."""
    return response * (response == response.amax(1, keepdim=True))


def find_blobs(response: Tensor, places: Tensor) -> Blobs:
    """The connected cells around the highest peak, then around the highest of what is left."""
    found, side = [], response.shape[-1]
    for _ in range(BLOBS):
        peak, at = (smooth(response, 0.6) * (response > 0)).flatten(2).max(2)
        top = dilated(response, 1).flatten(2).gather(2, at[..., None])  # smoothing lowers a small object's peak
        allowed = (response > EDGE * top[..., None]).float()
        cells = torch.zeros_like(response).flatten(2).scatter_(2, at[..., None], 1).view(response.shape)
        cells = _flooded(cells, allowed, side * 2 // 3)
        # From the bulk of the cells, so that a thin bridge to clutter doesn't stretch the box.
        low, high = (_ends(cells.sum(dim), places.real[0]) for dim in (2, 3))
        first, last = torch.complex(low[0], high[0]), torch.complex(low[1], high[1])
        blob = Blobs(cells > 0, peak, (first + last) / 2, (last - first + (1 + 1j) / side) / 2)
        found.append(blob.map(lambda values: values[:, :, None]))
        response = response * (1 - dilated(cells, 2))
    return Blobs.cat(found, 2)


def _flooded(seeds: Tensor, allowed: Tensor, steps: int) -> Tensor:
    """(B, O, s, s) The seeds, and the allowed cells that lie within so many steps of them."""
    seeds, allowed = (each.contiguous(memory_format=torch.channels_last) for each in (seeds, allowed.maximum(seeds)))
    for _ in range(steps):
        seeds = F.max_pool2d(seeds, 3, 1, 1).mul_(allowed)
    return seeds.contiguous()


def _ends(counts: Tensor, steps: Tensor) -> tuple[Tensor, Tensor]:
    bulk = counts > counts.amax(2, keepdim=True) / 4
    return torch.where(bulk, steps, 1).amin(2), torch.where(bulk, steps, 0).amax(2)
