"""What a scene expects at each node of its hierarchy, for people to read."""

from collections.abc import Sequence

import torch
from torch import Tensor

from hstorch.hso.localise.scene import Scene
from hstorch.hso.messages import SIDES, called
from hstorch.hso.results import Expectation
from hstorch.ops.geometry import square
from hstorch.ops.statistics import mean_of

USUALLY = 0.8  # of the training photos
STEADY = 0.05  # of a photo's longer side


def expectations(scene: Scene, names: Sequence[str]) -> list[Expectation]:
    layout, result = scene.layout, []
    places, present, frame = layout.places, layout.present, layout.frame
    for node in scene.structure.internal_nodes:
        first, second = (list(leaves) for leaves in node.leaves)
        here, there = (mean_of(places[:, side], present[:, side]) for side in (first, second))
        has_first, has_second = present[:, first].any(1), present[:, second].any(1)
        offsets = ((there - here) / frame)[has_first & has_second]
        text = _sentence(scene, names, first, second)
        points = tuple((round(z.real, 4), round(z.imag, 4)) for z in offsets.tolist())
        together = len(offsets) / int((has_first | has_second).sum())
        result.append(Expectation(*node.leaves, points, round(together, 3), text))
    return result


def _sentence(scene: Scene, names: Sequence[str], first: list[int], second: list[int]) -> str:
    if _lies_on(scene, first, second):
        first, second = second, first
    where = "usually within" if _lies_on(scene, second, first) else _where(scene, first, second)
    one, other = (" and ".join(called(names[number]) for number in side) for side in (second, first))
    return f"{one} {'are' if len(second) > 1 else 'is'} {where} {other}"


def _lies_on(scene: Scene, inner: list[int], outer: list[int]) -> bool:
    """Whether each of some objects usually has its middle in the box of a larger one of the others."""
    half, (offsets, both) = torch.view_as_real(scene.appearance.half), _pairs(scene, inner, outer)
    local = torch.view_as_real(offsets * (-1j * scene.layout.angles[:, None, outer]).exp())
    inside = (local.abs() < half[outer]).all(3) & (half[inner].prod(1)[:, None] < half[outer].prod(1))
    return bool((mean_of(inside.float(), both, 0) >= USUALLY).any(1).all())


def _where(scene: Scene, first: list[int], second: list[int]) -> str:
    """What usually holds for every pair of the two groups."""
    offsets, both = _pairs(scene, second, first)
    along = torch.stack([offsets.real, offsets.imag, -offsets.real, -offsets.imag])
    shares = mean_of((along > offsets.abs() / 2).float(), both[None], 1).flatten(1).amin(1)
    if shares.max() >= USUALLY:
        means = mean_of(along, both[None], 1).flatten(1).mean(1)
        return f"usually {SIDES[int(means.masked_fill(shares < USUALLY, -1).argmax())]}"
    steady = (square(offsets - mean_of(offsets, both, 0)) < STEADY**2).float()
    return (
        "usually in the same place relative to"
        if mean_of(steady, both, 0).min() >= USUALLY
        else "not always on one side of"
    )


def _pairs(scene: Scene, some: list[int], others: list[int]) -> tuple[Tensor, Tensor]:
    """(P, some, others) The offsets from the others, and where both are present."""
    layout = scene.layout
    return layout.offsets[:, some][:, :, others], layout.present[:, some, None] & layout.present[:, None, others]
