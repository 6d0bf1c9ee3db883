"""A photo as a vector: its class token, which knows the kind best, beside the mean token of its foreground."""

from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.ops.flat import saved
from hstorch.rules.regions.foreground import Foreground

FOREGROUND_WEIGHT = 0.6
NEIGHBOURS = 12
NEIGHBOUR_WEIGHT = 0.5  # of each, at a cosine of 1


def photo_vectors(tokens: Tensor, attention: Tensor, class_token: Tensor, foreground: Foreground) -> Tensor:
    """(B, 2, D) From tokens (B, N, D) padded with zeros, their attention (B, N) and the class token (B, D)."""
    weight = foreground.logits(tokens).sigmoid() * attention
    return torch.stack([class_token, F.normalize((weight[:, None] @ tokens.float())[:, 0], eps=1e-30)], 1)


@dataclass(frozen=True)
class Embedding:
    mean: Tensor = saved("mean")  # (2, D)
    known: Tensor = saved("known")  # (M, 2 D) float16, the training photos

    @classmethod
    def learn(cls, vectors: Tensor) -> Self:
        """From the training photos' vectors (M, 2, D)."""
        # A few photos have a mean that is much like each of them, so it is shrunk.
        mean = vectors.sum(0) / (len(vectors) + 1)
        return cls(mean, _joined(vectors - mean).half())

    def __call__(self, vectors: Tensor) -> Tensor:
        """(B, 2 D) Of unit length, and drawn towards its nearest training photos, as in alpha query expansion."""
        own, known = _joined(vectors - self.mean), self.known.float()
        cosine, nearest = (own @ known.T).topk(min(NEIGHBOURS, len(known)))
        return F.normalize(own + NEIGHBOUR_WEIGHT * (cosine.clamp(min=0)[:, None] ** 3 @ known[nearest])[:, 0])


def _joined(centred: Tensor) -> Tensor:
    whole, foreground = F.normalize(centred, dim=2).unbind(1)
    return F.normalize(torch.cat([whole, FOREGROUND_WEIGHT * foreground], 1))
