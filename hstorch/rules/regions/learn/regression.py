"""Logistic regression to soft targets, with few enough passes that it can run inside EM."""

import torch
import torch.nn.functional as F
from torch import Tensor


def fit_logistic(rows: Tensor, targets: Tensor, penalty: float, steps: int = 6) -> tuple[Tensor, Tensor]:
    """The weight (d,) and bias () for rows (N, d) and targets (N,) from 0 to 1, by Newton's method (IRLS)."""
    rows = F.pad(rows, (0, 1), value=1)
    weight = rows.new_zeros(rows.shape[1])
    for _ in range(steps):
        probability = (rows @ weight).sigmoid()
        hessian = (rows.T * (probability * (1 - probability))) @ rows / len(rows)
        hessian.diagonal().add_(penalty)
        weight = weight - torch.linalg.solve(hessian, rows.T @ (probability - targets) / len(rows) + penalty * weight)
    return weight[:-1], weight[-1]


def fit_softmax(rows: Tensor, targets: Tensor, share: Tensor, penalty: float, steps: int = 40) -> tuple[Tensor, Tensor]:
    """The weight (d, C) and bias (C,) for rows (N, d) whose `share` (N,) sums to 1, and distributions (N, C).

    Nesterov's method, preconditioned by the rows' covariance, with a few times the curvature of an even distribution.
    """
    rows = F.pad(rows, (0, 1), value=1)
    curvature = (rows.T * share) @ rows * min(3 / targets.shape[1], 0.5)
    curvature.diagonal().add_(penalty)
    inverse = torch.linalg.inv(curvature)
    ahead = weight = rows.new_zeros(rows.shape[1], targets.shape[1])
    for step in range(steps):
        gradient = rows.T @ (((rows @ ahead).softmax(1) - targets) * share[:, None]) + penalty * ahead
        previous, weight = weight, ahead - inverse @ gradient
        ahead = weight + step / (step + 3) * (weight - previous)
    return weight[:-1], weight[-1]
