"""Classifiers of soft targets, with few enough passes that they can run inside EM."""

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.runtime.arrays import CPU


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


def fit_head(
    rows: Tensor, logits: Tensor, targets: Tensor, share: Tensor, units: int, steps: int = 400
) -> tuple[Tensor, Tensor, Tensor]:
    """A hidden layer that corrects `logits` (N, C): its weight (d, H), its bias (H,) and its output's weight (H, C)."""
    generator, (length, classes) = torch.Generator(CPU).manual_seed(0), (rows.shape[1], targets.shape[1])
    scale = rows.std(0, correction=0).sqrt() + 1e-6  # half whitened
    scale = scale * (rows / scale).std(correction=0) + 1e-6
    with torch.inference_mode(False), torch.enable_grad(), CPU:  # Adam may count its steps on the default device
        rows, logits, targets = rows / scale, logits.clone(), targets.clone()
        weight = torch.randn(length, units, generator=generator, device=CPU) / length**0.5
        bias, output = rows.new_zeros(units), rows.new_zeros(units, classes)
        optimiser = torch.optim.AdamW([each.requires_grad_() for each in (weight, bias, output)], weight_decay=0.1)
        for step in range(steps if units else 0):
            optimiser.param_groups[0]["lr"] = 0.01 * (1 - step / steps)
            some = torch.multinomial(share, min(len(rows), 1024), True, generator=generator)
            noisy = rows[some] + 0.3 * torch.randn(len(some), length, generator=generator, device=CPU)
            optimiser.zero_grad()
            F.cross_entropy(logits[some] + (noisy @ weight + bias).relu() @ output, targets[some]).backward()
            optimiser.step()
    return weight.detach() / scale[:, None], bias.detach(), output.detach()
