"""Finds the kinds that a user has shown and the rules miss: each is the blobs of a linear probe on the tokens."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from hstorch.ops.batch import Batch
from hstorch.ops.flat import saved
from hstorch.rules.regions.grid import FINE
from hstorch.rules.regions.grids import Grids
from hstorch.rules.regions.instances import Instances
from hstorch.runtime.arrays import to_numpys, to_torch

SHRINKAGE = 0.5  # of the covariance, in its mean eigenvalues
EDGE, PEAK = 0.4, 0.6  # of the way from the mean token to the examples', for a blob's tokens and for its best
SIZES = 4.0  # times the examples' area, either way


@dataclass(frozen=True)
class Spotter(Batch):
    weight: Tensor = saved("weight")  # (K, D) the probe is 0 for the mean token, and 1 for the examples'
    bias: Tensor = saved("bias")  # (K,)
    area: Tensor = saved("area")  # (K,) tokens

    @classmethod
    def learn(cls, examples: Sequence[Tensor], areas: Sequence[float], mean: Tensor, covariance: Tensor) -> Self:
        """For one kind, from its examples' mean tokens (D,) and the moments of all tokens, as in exemplar LDA.

        So it needs no negatives, and the kind may well be in the photos without a box.
        """
        step, identity = torch.stack(list(examples)).mean(0) - mean, torch.eye(len(mean), device=mean.device)
        weight = torch.linalg.solve(covariance + SHRINKAGE * covariance.diagonal().mean() * identity, step)
        weight = weight / (weight @ step)
        return cls(weight[None], -(weight @ mean)[None], mean.new_tensor([np.median(areas)]))

    def __call__(self, found: Instances, tokens: Tensor, grids: Grids, fine: Tensor, usual: float) -> Instances:
        """With the blobs among tokens (B, R, C, D) that weren't `found`. Those join the foreground `fine` (B, h, w).

        `usual` is the strength that one gets if it is just like the examples.
        """
        probes = (tokens @ self.weight.T + self.bias) * grids.valid()[..., None]
        (values, areas), owner = to_numpys(probes.movedim(3, 0), self.area), np.full(tokens.shape[:3], -1)
        owner.ravel()[found.token] = np.repeat(np.arange(len(found)), found.area)
        sizes, blobs, peaks = np.append(found.area, np.inf), np.full_like(owner, -1), list[float]()
        within_a_photo = np.pad(np.ones((1, 3, 3)), [(1, 1), (0, 0), (0, 0)])
        for value, area in zip(values, areas, strict=True):
            labels = ndimage.label((value > EDGE) & (blobs < 0), within_a_photo)[0]
            for at in ndimage.value_indices(labels, ignore_value=0).values():
                known = (sizes[owner[at]] < SIZES * len(at[0])).mean() > 0.5
                if value[at].max() > PEAK and 1 / SIZES <= len(at[0]) / area <= SIZES and not known:
                    blobs[at] = len(peaks)
                    peaks.append(value[at].max())
        if not peaks:
            return found
        on_blob = to_torch(blobs >= 0, grids.device)
        shape = F.interpolate(probes.amax(3)[:, None] / (2 * EDGE), scale_factor=FINE, mode="bilinear")[:, 0]
        near = F.interpolate(F.max_pool2d(on_blob[:, None].float(), 3, 1, 1), scale_factor=FINE)[:, 0]
        fine.copy_(fine.maximum(shape.clamp(0, 1) * near))
        gains = usual * np.array(peaks) * np.bincount(blobs[blobs >= 0])
        token_gains = np.append(usual * np.array(peaks), 0)[blobs]
        spotted = Instances.of(blobs, token_gains, gains, 0, tokens, ~on_blob, grids)
        return Instances.cat([found.without((blobs >= 0).ravel()), spotted])
