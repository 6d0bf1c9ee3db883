"""Visual words: k-means over descriptors, along their principal axes.

Everything is rounded to whole numbers that a float holds exactly. Sums then come out the same in any order, so a
descriptor's word doesn't depend on its batch or its device, and a GPU repeats itself.
"""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.runtime.selection import arg_max

CHUNK = 1024
STEPS = 1024  # to the typical distance of a descriptor from the mean


@dataclass(frozen=True)
class Vocabulary:
    origin: Tensor  # (D,)
    unit: Tensor  # ()
    axes: Tensor  # (D, d)
    centres: Tensor  # (W, d)

    def __len__(self) -> int:
        return len(self.centres)

    def words(self, descriptors: Tensor) -> Tensor:
        """(...,) The nearest word to each of descriptors (..., D)."""
        return _nearest(self._project(descriptors).flatten(0, -2), self.centres).view(descriptors.shape[:-1])

    def _project(self, descriptors: Tensor) -> Tensor:
        return ((descriptors - self.origin).div_(self.unit).round_() @ self.axes).div_(STEPS).round_()

    @classmethod
    def learn(
        cls, sample: Tensor, words: int, dimensions: int, iterations: int, generator: torch.Generator
    ) -> "Vocabulary":
        """Lloyd's algorithm on a sample (N, D), from distinct random members. There may be fewer than `words`."""
        origin = sample.mean(0)
        centred = sample - origin
        unit = (centred.square().sum(1).mean().sqrt() / STEPS).clamp(min=1e-20)
        axes = torch.linalg.eigh((centred.T @ centred).double()).eigenvectors[:, -dimensions:].float()
        axes = (axes * STEPS).round().contiguous()
        points = cls(origin, unit, axes, origin)._project(sample)

        drawn = points[_shuffled(len(points), generator).to(points.device)[: max(8 * words, 8 * CHUNK)]].unique(dim=0)
        centres = drawn[_shuffled(len(drawn), generator).to(points.device)[:words]]
        whole = points.long()
        for _ in range(iterations):
            word = _nearest(points, centres)
            members = word.bincount(minlength=len(centres))[:, None]
            sums = whole.new_zeros(centres.shape).index_add_(0, word, whole)
            centres = torch.where(members > 0, (sums / members).round(), centres)
        return cls(origin, unit, axes, centres)


def _shuffled(count: int, generator: torch.Generator) -> Tensor:
    return torch.randperm(count, generator=generator, device=generator.device)


def _nearest(points: Tensor, centres: Tensor) -> Tensor:
    # Scores for a chunk stay in a CPU's cache; a GPU prefers one large product.
    chunk = CHUNK if points.device.type == "cpu" else math.ceil(2**28 / len(centres))
    keys = torch.cat([centres, -centres.square().sum(1, keepdim=True) / 2], 1).T
    return torch.cat([arg_max(part @ keys) for part in F.pad(points, (0, 1), value=1.0).split(chunk)])
