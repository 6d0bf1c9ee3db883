"""Compares a small picture of each object with the pixels where it may be, by SSIM's structure term and by colour."""

import torch
from torch import Tensor

from hstorch.images.pixels import Pixels
from hstorch.ops.geometry import Pose, lattice
from hstorch.ops.selection import spread_out

SIDE = 32
VIEWS = 40
WINDOW = 1.6  # cells
NOISE = 0.025  # texture below this counts as none


def cut_out(photos: Pixels, pose: Pose, half: Tensor) -> Tensor:
    """(B, N, 3, SIDE, SIDE) The boxes with half sides `half` (N,) at poses (B, N). Outside the photo they are black."""
    points = pose.apply(lattice(half, SIDE, SIDE).flatten(-2)).unflatten(-1, (SIDE, SIDE))
    pitch = 2 * (half.real * half.imag).sqrt() / SIDE * pose.turn.abs()
    return photos.sample(points, pitch) * photos.holds(points)[:, :, None]


def template_of(photos: Pixels, pose: Pose, found: Tensor, half: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """An object's median picture from its poses (P,) where it was `found`, and how well it usually agrees with that."""
    views = found.nonzero()[:, 0]
    views = views[spread_out(len(views), VIEWS, views.device)]
    patches = cut_out(photos[views], pose[views, None], half[None])[:, 0]
    template = patches.sort(0).values[len(views) // 2]
    return template, agreement(patches, template, mask).sum(1).quantile(0.75).clamp(min=0.3)


def agreement(patches: Tensor, template: Tensor, mask: Tensor) -> Tensor:
    """(..., SIDE²) What each cell adds to the share of a masked template (..., 3, SIDE, SIDE) that the patches show.

    A window agrees if its pattern and its colour do. Plain windows count less, as they often agree by chance.
    """
    steps = torch.arange(SIDE, device=mask.device)
    kernel = (-((steps - steps[:, None]) / WINDOW).square() / 2).clamp(min=-30).exp()
    mask = mask[..., None, :, :]
    total = (kernel @ mask @ kernel).clamp(min=1e-3)

    def local(values: Tensor) -> Tensor:
        return kernel @ (values * mask) @ kernel / total

    def covariance(first: Tensor, second: Tensor, means: Tensor) -> Tensor:
        return local((first * second).mean(-3, keepdim=True)) - means.mean(-3, keepdim=True)

    found, known = local(patches), local(template)
    texture = covariance(template, template, known * known).relu()
    both = texture + covariance(patches, patches, found * found)
    pattern = (2 * covariance(patches, template, found * known) + NOISE**2) / (both + NOISE**2)
    tint = ((found.relu() + 0.1) / (known.relu() + 0.1)).log()
    light = tint.mean(-3, keepdim=True)
    colour = (tint - light).square().mean(-3, keepdim=True) / 0.22**2 + light.square() / 0.7**2
    agrees = ((pattern - 0.4) / 0.3).clamp(0, 1) * (2 - 2 * colour).clamp(0, 1)
    weight = mask * (0.15 + texture / (texture + (2 * NOISE) ** 2))
    return (agrees * weight / weight.sum((-2, -1), keepdim=True)).flatten(-3)
