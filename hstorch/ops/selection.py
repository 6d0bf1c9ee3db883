"""Exact selection from long rows in two stages, since `amax` is ten times as fast as `argmax` and `topk` on a CPU."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor


def _in_columns(values: Tensor, height: int) -> Tensor:
    """(..., height, ceil(N / height)) Padded with minus infinity."""
    spare = -values.shape[-1] % height
    return (F.pad(values, (0, spare), value=-torch.inf) if spare else values).unflatten(-1, (height, -1))


def top_k(values: Tensor, count: int, height: int = 16) -> tuple[Tensor, Tensor]:
    """As `values.topk(count)`. The best `count` values lie in the best `count` columns, however the row is folded."""
    if values.shape[-1] < 2 * count * height:
        best, index = values.topk(min(count, values.shape[-1]))
        return best, index
    table = _in_columns(values, height)
    column = table.amax(-2).topk(count, sorted=False).indices
    best, index = table.gather(-1, column[..., None, :].expand(*table.shape[:-1], -1)).flatten(-2).topk(count)
    return best, (index // count * table.shape[-1] + column.gather(-1, index % count)).clamp_(max=values.shape[-1] - 1)


def arg_max(values: Tensor) -> Tensor:
    """As `values.argmax(-1)`, though a tie may go to another index."""
    table = values.unflatten(-1, (_near_root(values.shape[-1]), -1))
    row = table.amax(-1).argmax(-1, keepdim=True)
    column = table.gather(-2, row[..., None].expand(*row.shape, table.shape[-1]))[..., 0, :].argmax(-1)
    return column.add_(row[..., 0], alpha=table.shape[-1])


def column_max(values: Tensor) -> tuple[Tensor, Tensor]:
    """As `values.max(-2)`, though a tie may go to another index."""
    if not values.is_cpu:
        best, index = values.max(-2)
        return best, index
    table = values.unflatten(-2, (_near_root(values.shape[-2]), -1))
    part = table.amax(-2).max(-2).indices
    best, index = table.gather(-3, part[..., None, None, :].expand(table[..., :1, :, :].shape)).squeeze(-3).max(-2)
    return best, index.add_(part, alpha=table.shape[-2])


def _near_root(length: int) -> int:
    """Its largest divisor up to its square root."""
    return next(rows for rows in range(math.isqrt(length), 0, -1) if length % rows == 0)


def kth_least(values: Tensor, rank: int) -> Tensor:
    """As `values.kthvalue(rank, 1).values`, for finite values."""
    if rank == 1:
        return values.amin(1)
    if rank > 2 or not values.is_cpu:
        return values.kthvalue(rank, 1).values
    least = values.amin(1, keepdim=True)
    is_least = (least - values).sign_().add_(1)
    return torch.where(is_least.sum(1) > 1, least[:, 0], values.add(is_least, alpha=1e30).amin(1))


def used_columns(valid: Tensor) -> int:
    """How many columns of a mask (B, N) reach to the last valid entry of any row; at least 1."""
    return int(valid.any(0).cumsum(0).argmax()) + 1


def spread_out(count: int, most: int, device: torch.device) -> Tensor:
    """At most `most` of `count` indices, evenly spaced."""
    return torch.linspace(0, count - 1, min(count, most), device=device).round().long()
