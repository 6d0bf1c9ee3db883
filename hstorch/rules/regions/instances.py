"""The objects of a batch of photos, as one table on the host."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from hstorch.rules.regions.grids import Grids, Regions
from hstorch.runtime.arrays import to_numpys, to_torch
from hstorch.steiner.dag import Floats, Ints


@dataclass(frozen=True)
class Instances:
    photo: Ints  # (O,)
    area: Ints  # (O,) tokens
    gain: Floats  # (O,) of its subtree
    strength: Floats  # (O,) its gain for each token, less for an object that is smaller than is typical
    vector: NDArray[np.float32]  # (O, D) its mean token, of unit length
    contrast: NDArray[np.float32]  # (O,) with the tokens of the rest of the photo
    token: Ints  # (T,) in the flat batch, object after object
    token_gains: Floats  # (T,) 0 for one that only continues its object

    @classmethod
    def of(
        cls,
        owner: Ints,
        token_gains: Floats,
        gains: Floats,
        typical: float,
        tokens: Tensor,
        ground: Tensor,
        grids: Grids,
    ) -> Self:
        """From each token's object (B, R, C) among those with `gains`, or -1. `ground` (B, R, C) has their rivals."""
        token = np.flatnonzero(owner >= 0)
        token = token[owner.ravel()[token].argsort(kind="stable")]
        present, first, area = np.unique(owner.ravel()[token], return_index=True, return_counts=True)
        photo, regions, gain = token[first] // owner[0].size, _regions(area, token, grids.device), gains[present]
        # With one mean token added, a photo that is all foreground is compared with itself, and doesn't stand out.
        weight = (ground + 1 / grids.shape.prod(1)[:, None, None]).flatten(1)[:, None]
        rest = (weight @ tokens.flatten(1, 2))[to_torch(photo, grids.device), 0]
        vector = F.normalize(regions.sums(tokens, grids.attention.take(regions.token).sqrt()))
        vectors, contrast = to_numpys(vector, 1 - F.cosine_similarity(regions.sums(tokens), rest))
        strength = gain / np.sqrt(area * (area + typical))
        return cls(photo, area, gain, strength, vectors, contrast, token, token_gains.ravel()[token])

    @classmethod
    def cat(cls, tables: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(each, field.name) for each in tables]) for field in fields(cls)))

    def __len__(self) -> int:
        return len(self.photo)

    def __getitem__(self, rows: NDArray[Any]) -> "Instances":
        """By indices, or by a mask."""
        area = self.area[rows]
        tokens = np.repeat(self.area.cumsum()[rows] - area.cumsum(), area) + np.arange(area.sum())
        of_objects = {name: getattr(self, name)[rows] for name in ("photo", "gain", "strength", "vector", "contrast")}
        return Instances(area=area, token=self.token[tokens], token_gains=self.token_gains[tokens], **of_objects)

    def without(self, tokens: NDArray[np.bool_]) -> "Instances":
        """Less some tokens of the flat batch."""
        kept = ~tokens[self.token]
        area = np.bincount(np.repeat(np.arange(len(self)), self.area)[kept], minlength=len(self))
        return replace(self, area=area, token=self.token[kept], token_gains=self.token_gains[kept])[area > 0]

    def ranked(self, values: NDArray[Any]) -> Ints:
        """(O,) The order by photo, and within that from the highest of the values."""
        return np.lexsort((-values, self.photo))

    def regions(self, device: torch.device) -> Regions:
        return _regions(self.area, self.token, device)


def _regions(area: Ints, token: Ints, device: torch.device) -> Regions:
    region, token_there = to_torch(np.stack([np.repeat(np.arange(len(area)), area), token]), device)
    return Regions.of(region, token_there, len(area))
