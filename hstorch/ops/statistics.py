"""Statistics of padded tensors."""

import torch
from torch import Tensor

TINY = 1e-12


def mean_of(values: Tensor, weight: Tensor, dim: int = -1) -> Tensor:
    return (values * weight).sum(dim) / weight.sum(dim).clamp(min=TINY)


def median_of(values: Tensor, valid: Tensor, dim: int = 0) -> Tensor:
    """The lower median of the valid values, or 0 where there is none. Complex ones go by x and y apart."""
    if values.is_complex():
        return torch.complex(median_of(values.real, valid, dim), median_of(values.imag, valid, dim))
    return torch.where(valid, values, torch.nan).nanmedian(dim).values.nan_to_num()
