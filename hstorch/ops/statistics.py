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
    return nanmedian(torch.where(valid, values, torch.nan), dim).nan_to_num()


def nanmedian(values: Tensor, dim: int) -> Tensor:
    """As torch's, which on a GPU refuses to run under deterministic algorithms, since it also gives indices."""
    if values.is_cpu or not torch.are_deterministic_algorithms_enabled():
        return values.nanmedian(dim).values
    middle = ((~values.isnan()).sum(dim, keepdim=True) - 1).clamp(min=0) // 2
    return values.sort(dim).values.gather(dim, middle).squeeze(dim)  # NaN sorts last
