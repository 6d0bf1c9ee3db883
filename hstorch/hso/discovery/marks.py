"""Round and symmetric marks, whose features match at any of their turns, so that they seem to spin."""

from dataclasses import replace

import torch
from torch import Tensor

from hstorch.hso.discovery.hypotheses import Hypothesis
from hstorch.hso.discovery.outlines import Outline
from hstorch.hso.localise.symmetry import AS_GOOD, SMALL_ANGLE
from hstorch.hso.localise.templates import agreement, cut_out
from hstorch.images.pixels import Pixels
from hstorch.ops.geometry import Pose, lattice
from hstorch.ops.selection import spread_out

TURNS = 4  # of those that were matched, to try
REACH = 1.5  # of the features' longer half side: how far from their middle the centre is sought
STEPS, ROUNDS = 9, 4


def centred(hypothesis: Hypothesis, pixels: Pixels) -> Hypothesis:
    """Marked as symmetric, and with its origin at the centre, if the turns that it was matched at change no pixel."""
    photo = hypothesis.matches.argmax()
    pose = hypothesis.pose[photo, 0]
    angles = (hypothesis.pose.turn[hypothesis.found] / pose.turn).angle()
    angles = angles[angles.abs() > SMALL_ANGLE].sort().values
    if not len(angles):
        return hypothesis
    angles = angles[spread_out(len(angles), TURNS, angles.device)]
    core = Outline.around(hypothesis.points.place[0], 4 * pixels.pitch)
    if (centre := _centre_of_symmetry(core, pose, (1j * angles).exp(), pixels[photo[None]])) is None:
        return hypothesis
    points = replace(hypothesis.points, place=hypothesis.points.place - centre)
    moved = Pose(hypothesis.pose.turn, hypothesis.pose.turn * centre + hypothesis.pose.shift)
    return replace(hypothesis, points=points, pose=moved, symmetric=True)


def _centre_of_symmetry(core: Outline, pose: Pose, turns: Tensor, photo: Pixels) -> Tensor | None:
    """The point about which the features' box looks the same under all turns (T,), sought from coarse to fine."""

    def turned(centres: Tensor, turns: Tensor) -> Tensor:
        """(C, T, 3, SIDE, SIDE)"""
        shift = pose.apply((centres[:, None] + turns * (core.middle - centres[:, None])).flatten())
        poses = Pose((pose.turn * turns).repeat(len(centres)), shift)
        return cut_out(photo, poses[None], core.half.expand(len(shift)))[0].unflatten(0, (len(centres), -1))

    centre, reach = core.middle, REACH * torch.maximum(core.half.real, core.half.imag) * (1 + 1j)
    template = turned(centre[None], torch.ones_like(turns[:1]))[0, 0]
    for _ in range(ROUNDS):
        centres = centre + lattice(reach, STEPS, STEPS).flatten()
        centre = centres[(turned(centres, turns) - template).square().mean((1, 2, 3, 4)).argmin()]
        reach = reach * 3 / STEPS
    return centre if agreement(turned(centre[None], turns)[0], template, core.mask).sum(1).min() >= AS_GOOD else None
