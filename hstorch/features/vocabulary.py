"""Visual words: k-means over descriptors, along their principal axes.

Everything is rounded to whole numbers that a float holds exactly. Sums then come out the same in any order, so a
descriptor's word doesn't depend on its batch or its device, and a GPU repeats itself.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from hstorch.ops.flat import saved
from hstorch.ops.kmeans import kmeans, nearest_centre
from hstorch.ops.pca import Projection

STEPS = 1024  # to the typical distance of a descriptor from the mean


@dataclass(frozen=True)
class Vocabulary:
    origin: Tensor = saved("origin")  # (D,)
    unit: Tensor = saved("unit")  # ()
    axes: Tensor = saved("axes")  # (D, d)
    centres: Tensor = saved("centres")  # (W, d)

    def __len__(self) -> int:
        return len(self.centres)

    def words(self, descriptors: Tensor) -> Tensor:
        """(...,) The nearest word to each of descriptors (..., D)."""
        return nearest_centre(self._project(descriptors).flatten(0, -2), self.centres).view(descriptors.shape[:-1])

    def _project(self, descriptors: Tensor) -> Tensor:
        return ((descriptors - self.origin).div_(self.unit).round_() @ self.axes).div_(STEPS).round_()

    @classmethod
    def learn(
        cls, sample: Tensor, words: int, dimensions: int, iterations: int, generator: torch.Generator
    ) -> "Vocabulary":
        """From a sample (N, D). There may be fewer than `words`."""
        projection = Projection.fit(sample, dimensions)
        origin, axes = projection.mean, (projection.axes * STEPS).round().contiguous()
        unit = ((sample - origin).square().sum(1).mean().sqrt() / STEPS).clamp(min=1e-20)
        points = cls(origin, unit, axes, origin)._project(sample)
        return cls(origin, unit, axes, kmeans(points, words, iterations, generator))
