"""Normalised cuts (Shi and Malik)."""

import torch
from torch import Tensor

from hstorch.ops.pca import with_fixed_signs

DIRECT = 128  # nodes; beyond it, subspace iteration is faster than a full decomposition
SUBSPACE, STEPS = 12, 12


def normalised_cut(weights: Tensor) -> Tensor:
    """(N,) One side of the best cut along the second eigenvector of symmetric, non-negative weights (N, N)."""
    weights = weights + 1e-6 * weights.mean() + 1e-20  # keeps the graph in one piece
    degree = weights.sum(1)
    root = degree.sqrt()
    matrix = weights / root / root[:, None] - 2 * torch.outer(root, root) / degree.sum() * (len(root) <= DIRECT)
    order = (with_fixed_signs(_leading_vector(matrix, root)[:, None])[:, 0] / root).argsort(stable=True)
    volume = degree[order].double().cumsum(0)
    ordered = weights[order][:, order]
    cut = (ordered.triu(1).sum(1) - ordered.tril(-1).sum(1)).double().cumsum(0)[:-1]
    cost = cut / volume[:-1] + cut / (volume[-1] - volume[:-1])
    return order.argsort() <= cost.argmin()


def _leading_vector(matrix: Tensor, trivial: Tensor) -> Tensor:
    if len(matrix) <= DIRECT:
        vector: Tensor = torch.linalg.eigh(matrix.double()).eigenvectors[:, -1].float()
        return vector
    trivial = (trivial / trivial.norm())[:, None]
    steps = torch.arange(len(matrix), device=matrix.device)[:, None] + 0.5
    basis = (steps * torch.arange(1, SUBSPACE + 1, device=matrix.device).sqrt()).cos()  # a start with no pattern
    for _ in range(STEPS):
        basis = matrix @ basis
        basis = torch.linalg.qr(basis - trivial @ (trivial.T @ basis)).Q
    vector = basis @ torch.linalg.eigh(basis.T @ matrix @ basis).eigenvectors[:, -1]
    return vector
