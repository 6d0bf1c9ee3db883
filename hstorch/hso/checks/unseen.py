"""What comes into view when the camera shifts. No good photo has it, so it must look like the backdrop beside it."""

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.hso.checks.alignment import Placement, known_points, sampled
from hstorch.hso.checks.reference import ReferenceModel
from hstorch.ops.cells import offsets
from hstorch.ops.geometry import lattice, within

BLOCKS = 48  # along each side of a photo
SAMPLES = 4  # along each side of a block
SLACK = 0.015  # of a photo's longer side, by which any camera shakes
REACH = 3  # blocks
STRANGE = 0.12  # of the range of colours
MOST = 3.0  # or a camera that roamed in training would raise the limit for all that is watched


def unseen_map(model: ReferenceModel, placement: Placement) -> Tensor:
    """(B, BLOCKS, BLOCKS) Beyond the backdrop's frame: how far a block's colour and contrast are from any nearby."""
    middle = placement.photos.extent / 2
    points = lattice(middle, BLOCKS * SAMPLES, BLOCKS * SAMPLES) + middle[:, None, None]
    local = placement.pose.undo(points[:, :: SAMPLES // 2, :: SAMPLES // 2].flatten(1)) - model.middle
    local = local.view(-1, BLOCKS, 2, BLOCKS, 2)[:, :, 1, :, 1]
    shown = F.avg_pool2d(known_points(placement, points).float(), SAMPLES) == 1
    beyond = shown & ~within(local, model.half + SLACK * (1 + 1j))
    if beyond.is_cpu and not beyond.any():  # a GPU would rather go on than wait for the answer
        return beyond.float()

    own = _blocks(sampled(placement, points))
    usual = _blocks(F.interpolate(model.reference[None], points.shape[1:], mode="bilinear")).expand_as(own)
    at = (torch.view_as_real(local) / torch.view_as_real(model.half)).clamp(-1, 1)
    around = at.flatten(1, 2)[:, :, None] + offsets(REACH, at.device) * 2 / BLOCKS
    near = F.grid_sample(usual, around, "nearest", "border", align_corners=False)
    light = usual[:, :3].flatten(2).mean(2) / own[:, :3].flatten(2).mean(2).clamp(min=1e-3)
    own = own * torch.cat([light, light.mean(1, keepdim=True)], 1)[..., None, None]
    distance = (near - own.flatten(2)[..., None]).abs().amax(1).amin(2).view_as(beyond) * beyond
    # One block may be the tip of something that goes on out there.
    lasting = (F.avg_pool2d(distance, size, 1, (size[0] // 2, size[1] // 2)) for size in ((1, 5), (5, 1)))
    return (torch.maximum(*lasting) * beyond / STRANGE).clamp(max=MOST)


def _blocks(pixels: Tensor) -> Tensor:
    """(B, 4, BLOCKS, BLOCKS) The mean colour, and twice the deviation of the grey."""
    mean = F.avg_pool2d(pixels, SAMPLES)
    variance = F.avg_pool2d(pixels.mean(1, keepdim=True) ** 2, SAMPLES) - mean.mean(1, keepdim=True) ** 2
    return torch.cat([mean, 2 * variance.relu().sqrt()], 1)
