"""k-means on whole numbers that a float holds exactly, so that sums come out the same in any order on any device."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.ops.selection import arg_max

CHUNK = 1024


def kmeans(points: Tensor, count: int, iterations: int, generator: torch.Generator) -> Tensor:
    """(count, d) Lloyd's algorithm on points (N, d), from distinct random ones, of which there may be fewer."""
    drawn = points[_shuffled(len(points), generator).to(points.device)[: max(8 * count, 8 * CHUNK)]].unique(dim=0)
    centres = drawn[_shuffled(len(drawn), generator).to(points.device)[:count]]
    whole = points.long()
    for _ in range(iterations):
        cluster = nearest_centre(points, centres)
        members = cluster.bincount(minlength=len(centres))[:, None]
        sums = whole.new_zeros(centres.shape).index_add_(0, cluster, whole)
        centres = torch.where(members > 0, (sums / members).round(), centres)
    return centres


def nearest_centre(points: Tensor, centres: Tensor) -> Tensor:
    """(N,) For points (N, d), among centres (K, d)."""
    # Scores for a chunk stay in a CPU's cache; a GPU prefers one large product.
    chunk = CHUNK if points.device.type == "cpu" else math.ceil(2**28 / len(centres))
    keys = torch.cat([centres, -centres.square().sum(1, keepdim=True) / 2], 1).T
    return torch.cat([arg_max(part @ keys) for part in F.pad(points, (0, 1), value=1.0).split(chunk)])


def _shuffled(count: int, generator: torch.Generator) -> Tensor:
    return torch.randperm(count, generator=generator, device=generator.device)


def spherical_kmeans(directions: Tensor, count: int, generator: torch.Generator, restarts: int = 1) -> Tensor:
    """(count, d) Centres of unit length for unit vectors (N, d): the tightest of several runs."""
    points = (directions.float() * 256).round()
    runs = [F.normalize(kmeans(points, count, 15, generator)) for _ in range(restarts)]
    return max(runs, key=lambda centres: float((points @ centres.T).amax(1).double().sum()))
