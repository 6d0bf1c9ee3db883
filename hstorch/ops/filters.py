"""Gaussian blur and dilation."""

import math

import torch
import torch.nn.functional as F
from kornia.filters import get_gaussian_kernel1d
from torch import Tensor

from hstorch.ops.constants import constant


def blur(images: Tensor, sigma: float) -> Tensor:
    """Blurs (B, H, W), repeating the border."""
    padded = F.pad(images, (math.ceil(3 * sigma),) * 4, "replicate")
    if images.is_cpu:
        return _down_columns(_down_columns(padded, sigma).mT.contiguous(), sigma).mT.contiguous()
    return _along_rows(_along_rows(padded.mT.contiguous(), sigma).mT.contiguous(), sigma)


def _down_columns(images: Tensor, sigma: float) -> Tensor:
    """Each column is a channel of a depthwise convolution, which a CPU runs 30 times as fast as one plain channel."""
    count, height, width = images.shape
    columns = images.view(count, height, 1, width).permute(0, 3, 1, 2)
    return F.conv2d(columns, _kernels(sigma, width, images.device, images.dtype), groups=width)[..., 0].mT


def _along_rows(images: Tensor, sigma: float) -> Tensor:
    """Likewise each row, for a GPU. torch's depthwise kernel needs no plan for each shape, and never rounds to TF32."""
    height = images.shape[1]
    return F.conv2d(images[:, :, None], _kernels(sigma, height, images.device, images.dtype).mT, groups=height)[:, :, 0]


@constant
def _kernels(sigma: float, channels: int, device: torch.device, dtype: torch.dtype) -> Tensor:
    """(channels, 1, K, 1)"""
    kernel = get_gaussian_kernel1d(2 * math.ceil(3 * sigma) + 1, sigma, device=device, dtype=dtype)
    return kernel.view(1, 1, -1, 1).repeat(channels, 1, 1, 1)


def smooth(images: Tensor, sigma: float) -> Tensor:
    """Blurs (..., H, W)."""
    return blur(images.reshape(-1, *images.shape[-2:]), sigma).view(images.shape)


def dilated(values: Tensor, cells: int) -> Tensor:
    """The maximum (B, ..., h, w) within so many cells. On a CPU, doubling beats pooling by far."""
    values = F.pad(values, (cells,) * 4)
    if not values.is_cpu:
        planes = F.max_pool2d(F.max_pool2d(values.flatten(0, -3), (1, 2 * cells + 1), 1), (2 * cells + 1, 1), 1)
        return planes.view(*values.shape[:-2], *planes.shape[1:])
    for dim in (-1, -2):
        width = 1
        while (step := min(width, 2 * cells + 1 - width)) > 0:
            length, width = values.shape[dim] - step, width + step
            values = torch.maximum(values.narrow(dim, 0, length), values.narrow(dim, step, length))
    return values
