"""Angles that the pixels don't bear out. Features of a round or symmetric object match at any of its turns."""

import cmath
import math
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.hso.localise.appearance import AppearanceModels
from hstorch.hso.localise.search import verified
from hstorch.hso.localise.templates import SIDE, agreement
from hstorch.images.pixels import Pixels
from hstorch.instances.detections import WHOLE, Detections
from hstorch.ops.geometry import Pose, lattice

SMALL_ANGLE = math.radians(15)
AS_GOOD = 0.85  # of the agreement with the template
TURNS = (2, 3, 4, 5)  # a symmetric object repeats under one of these parts of a full turn
OFF_CENTRE = 0.3  # of its half size: twice how far the middle of its box may lie from its centre of symmetry
STEPS = 9


def upright(appearance: AppearanceModels, pixels: Pixels, chosen: Detections, frame: Tensor) -> Detections:
    """Gives each object (B, O) the scene's own angle (B,) where it looks as good that way as it was matched."""
    turn = chosen.pose.turn.abs() * frame.sgn()[:, None]
    turned = ((chosen.pose.turn / turn).angle().abs() > SMALL_ANGLE) & chosen.aligned & (chosen.score > 0)
    if not (turned := turned & (appearance.usual_agreement > 0)).any():
        return chosen
    shifts = Pose(turn, chosen.pose.shift).apply(_nudges(appearance.half))
    nudged = Pose(turn[..., None].expand_as(shifts), shifts)
    visible, best = verified(appearance, pixels, nudged, torch.zeros_like(shifts.real))[0].visible.max(2)
    better = turned & (visible >= AS_GOOD * chosen.visible) & (visible >= WHOLE)
    shift = torch.where(better, shifts.gather(2, best[..., None])[..., 0], chosen.pose.shift)
    return replace(chosen, pose=Pose(torch.where(better, turn, chosen.pose.turn), shift))


def symmetric(appearance: AppearanceModels) -> Tensor:
    """(O,) The objects whose template agrees with a turned copy of itself."""
    found, half = appearance.usual_agreement < 0, appearance.half
    for parts in TURNS if len(half) else ():
        points = (lattice(half, SIDE, SIDE) * cmath.rect(1, math.tau / parts))[:, None] + _nudges(half)[..., None, None]
        at = torch.view_as_real(points) / torch.view_as_real(half).view(-1, 1, 1, 1, 2)
        turned = F.grid_sample(appearance.template, at.flatten(1, 2), align_corners=False, padding_mode="border")
        turned = turned.unflatten(2, (-1, SIDE)).transpose(1, 2)
        agrees = agreement(turned, appearance.template[:, None], appearance.mask[:, None]).sum(2).amax(1)
        found |= agrees >= AS_GOOD * appearance.usual_agreement
    return found & (appearance.usual_agreement > 0)


def _nudges(half: Tensor) -> Tensor:
    """(O, STEPS²) complex"""
    return lattice(OFF_CENTRE * half, STEPS, STEPS).flatten(1)
