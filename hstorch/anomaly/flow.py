"""Optical flow, by Lucas-Kanade and by block matching, for small motions that are no change.

Those are perspective, the error of a pose, and parts that shift a little in their places.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.anomaly.lighting import weighted_fit
from hstorch.ops.filters import smooth

BLOCK = 4  # pixels that move as one
WINDOW = 1.3  # blocks
RELUCTANCE = 0.04  # the share by which a shift of one pixel must improve a block's match


def smooth_flow(grey: Tensor, reference: Tensor, usable: Tensor, basis: Tensor) -> Tensor:
    """(B, h, w) complex pixels: one Gauss-Newton step towards the reference (h, w), within a basis (h, w, K)."""
    reference = smooth(reference, 1.0)
    gy, gx = torch.gradient(reference)
    slopes = torch.cat([slope[::2, ::2, None] * basis[::2, ::2] for slope in (gx, gy)], 2).flatten(0, 1)
    error = (reference - smooth(grey, 1.0))[:, ::2, ::2].flatten(1)
    weight = usable[:, ::2, ::2].flatten(1) / (1 + (error / 0.04).square()).square()
    step = weighted_fit(slopes, error, weight, torch.full_like(slopes[0], 0.02)).clamp(-2, 2)
    return torch.complex(*(torch.einsum("hwk,bk->bhw", basis, part) for part in step.chunk(2, 1)))


def block_flow(grey: Tensor, reference: Tensor, usable: Tensor, reach: int) -> Tensor:
    """(B, h, w) complex pixels: for each block, the shift of up to `reach` that matches the reference best."""
    height, width = reference.shape
    padded, count, weight = F.pad(grey, (reach,) * 4, "replicate"), 2 * reach + 1, usable[:, None].float()
    down, across = (_pooling(side, grey.device) for side in (height, width))
    rows = []
    for top in range(count):
        shifted = padded[:, top : top + height].unfold(2, width, 1).transpose(1, 2)
        error = (shifted - reference).abs_().clamp_(max=0.25).mul_(weight).contiguous()
        rows.append(down @ error.unflatten(2, (-1, BLOCK)).sum(3) @ across.repeat_interleave(BLOCK, 0))
    steps = torch.arange(-reach, reach + 1, device=grey.device, dtype=grey.dtype)
    shifts = (steps + 1j * steps[:, None]).flatten()
    cost = (torch.cat(rows, 1) + 0.01 * BLOCK**2) * (1 + RELUCTANCE * shifts.abs())[:, None, None]
    # Soft, so that a shift between two whole pixels comes out between them.
    belief = (-10 * cost / cost.amin(1, keepdim=True)).clamp(min=-50).softmax(1)
    flow = torch.einsum("bshw,sc->bchw", belief, torch.view_as_real(shifts))
    return torch.complex(*F.interpolate(flow, (height, width), mode="bilinear").unbind(1))


def _pooling(side: int, device: torch.device) -> Tensor:
    """A symmetric matrix that averages over nearby blocks."""
    blocks = torch.arange(side // BLOCK, device=device)
    return (-((blocks - blocks[:, None]) / WINDOW).square() / 2).clamp(min=-30).exp() / (2.5066 * WINDOW)
