"""Recursive clustering of tracks into rigid groups (section 4.5 of the hSO paper)."""

import torch
from torch import Tensor

from hstorch.ops.cuts import normalised_cut


def rigid_clusters(
    consistency: Tensor, meetings: Tensor, min_mean: float, max_variance: float, min_size: int
) -> list[Tensor]:
    """Cuts the graph (N, N) until a cluster's consistency has a high mean and a low variance. The largest first.

    Pairs of nodes count by how often they met, so that those never seen together are no evidence either way.
    """
    trust = meetings / (meetings + 2)
    weights = consistency.square() * trust  # squared, or objects that merely rest side by side would hold together
    pending, clusters = [torch.arange(len(weights), device=weights.device)], []
    while pending:
        nodes = pending.pop()
        if len(nodes) < min_size:
            continue
        values, weight = consistency[nodes][:, nodes], trust[nodes][:, nodes].fill_diagonal_(0)
        side = normalised_cut(weights[nodes][:, nodes])
        mean = (values * weight).sum() / weight.sum()
        variance = ((values - mean).square() * weight).sum() / weight.sum()
        # A small object hardly moves the mean of a large backdrop, but it shows across the cut.
        across = (values * weight)[side][:, ~side].sum() / weight[side][:, ~side].sum()
        if torch.minimum(mean, across) >= min_mean and variance <= max_variance:
            clusters.append(nodes)
        else:
            pending += [nodes[side], nodes[~side]]
    return sorted(clusters, key=len, reverse=True)
