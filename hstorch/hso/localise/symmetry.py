"""Angles that the pixels don't bear out. Features of a round or symmetric object match at any of its turns."""

import math
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.hso.detections import Detections
from hstorch.hso.localise.appearance import AppearanceModels
from hstorch.hso.localise.search import verified
from hstorch.hso.localise.templates import SIDE, agreement
from hstorch.images.pixels import Pixels
from hstorch.ops.geometry import Pose, lattice

SMALL_ANGLE = math.radians(15)
AS_GOOD = 0.9  # of the agreement with the template
TURNS = (2, 3, 4, 5)  # a symmetric object repeats under one of these parts of a full turn


def upright(appearance: AppearanceModels, pixels: Pixels, chosen: Detections, frame: Tensor) -> Detections:
    """Gives each object (B, O) the scene's own angle (B,) where it looks as good that way as it was matched."""
    if not len(appearance):
        return chosen
    turn = chosen.pose.turn.abs() * frame.sgn()[:, None]
    other = verified(appearance, pixels, Pose(turn, chosen.pose.shift)[..., None], chosen.matches[..., None])[0]
    better = (other.visible[..., 0] >= AS_GOOD * chosen.visible) & (appearance.usual_agreement > 0) & chosen.aligned
    better &= (chosen.pose.turn / turn).angle().abs() > SMALL_ANGLE
    return replace(chosen, pose=Pose(torch.where(better, turn, chosen.pose.turn), chosen.pose.shift))


def symmetric(appearance: AppearanceModels) -> Tensor:
    """(O,) The objects whose template agrees with a turned copy of itself."""
    half = appearance.half
    if not len(half):
        return half.real > 0
    turns = torch.polar(half.real.new_ones(len(TURNS)), math.tau / half.real.new_tensor(TURNS))
    points = lattice(half, SIDE, SIDE)[:, None] * turns[:, None, None]
    at = torch.view_as_real(points) / torch.view_as_real(half).view(-1, 1, 1, 1, 2)
    turned = F.grid_sample(appearance.template, at.flatten(1, 2), align_corners=False, padding_mode="border")
    turned = turned.unflatten(2, (len(TURNS), SIDE)).transpose(1, 2)
    agrees = agreement(turned, appearance.template[:, None], appearance.mask[:, None]).sum(2).amax(1)
    return (agrees >= AS_GOOD * appearance.usual_agreement) & (appearance.usual_agreement > 0)
