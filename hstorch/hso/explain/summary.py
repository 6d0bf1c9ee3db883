"""What a scene model expects and watches, for people to read."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.hso.checks.reference import ReferenceModel
from hstorch.hso.localise.scene import Scene
from hstorch.hso.messages import called, side_of
from hstorch.hso.results import Expectation, WatchedArea
from hstorch.ops.geometry import square
from hstorch.ops.statistics import mean_of
from hstorch.runtime.arrays import CPU

THIRDS = (("top left", "top", "top right"), ("left", "middle", "right"), ("bottom left", "bottom", "bottom right"))


def expectations(scene: Scene, names: Sequence[str]) -> list[Expectation]:
    layout, result = scene.layout, []
    for node in scene.structure.internal_nodes:
        first, second = (list(leaves) for leaves in node.leaves)
        here, there = (mean_of(layout.places[:, side], layout.present[:, side]) for side in (first, second))
        has_first, has_second = layout.present[:, first].any(1), layout.present[:, second].any(1)
        offsets = ((there - here) / layout.frame)[has_first & has_second]
        usual = offsets.mean() if len(offsets) else 0 * here[0]
        spread = float(square(offsets - usual).mean().sqrt())
        one, other = (" and ".join(called(names[number]) for number in side) for side in (second, first))
        verb = "are" if len(second) > 1 else "is"
        if spread < 0.6 * usual.abs():
            text = f"{one} {verb} usually {side_of(complex(usual))} {other}"
        else:
            text = f"{one} {verb} {'usually close to' if spread < 0.05 else 'anywhere around'} {other}"
        points = tuple((round(z.real, 4), round(z.imag, 4)) for z in offsets.tolist())
        together = len(offsets) / int((has_first | has_second).sum())
        result.append(Expectation(*node.leaves, points, round(together, 3), text))
    return result


def watched_areas(
    scene: Scene, references: Sequence[ReferenceModel], names: Sequence[str], limit: float
) -> list[WatchedArea]:
    areas, rest = [], "rest of the photo" if "backdrop" in names else "backdrop"
    for model in references:
        owner = int(model.owner)
        name = names[owner] if owner >= 0 else rest
        watched, inside = model.watched(limit).to(CPU), model.inside.to(CPU)
        share = float(watched.sum() / inside.sum())
        text = _coverage(called(name), watched, inside, share)
        areas.append(
            WatchedArea(owner if owner >= 0 else None, name, _bytes(model.reference), watched, inside, share, text)
        )
    watching = {area.object for area in areas}
    for number, host in enumerate(scene.appearance.host.tolist()):
        if number not in watching and (host < 0 or host not in watching):
            half = complex(scene.appearance.half[number])
            shape = [max(1, round(96 * side / max(half.real, half.imag))) for side in (half.imag, half.real)]
            picture = _bytes(F.interpolate(scene.appearance.template[number][None], shape, mode="bilinear")[0])
            nothing = torch.zeros(shape, dtype=torch.bool, device=CPU)
            text = f"No change within {called(names[number])} would be noticed: it never looked the same for long."
            areas.append(WatchedArea(number, names[number], picture, nothing, ~nothing, 0.0, text))
    if not any(model.whole_photo for model in references):
        nothing = torch.zeros(24, 32, dtype=torch.bool, device=CPU)
        text = "No change outside the objects would be noticed: the backdrop differs from photo to photo."
        areas.append(WatchedArea(None, rest, _bytes(0.5 + nothing.expand(3, -1, -1)), nothing, ~nothing, 0.0, text))
    return areas


def _coverage(name: str, watched: Tensor, inside: Tensor, share: float) -> str:
    if share > 0.98:
        return f"A change would be noticed almost anywhere on {name}."
    blind = F.adaptive_avg_pool2d((inside & ~watched).float()[None], 3)[0]
    places = [THIRDS[row][column] for row, column in (blind >= min(0.3, 0.7 * float(blind.max()))).nonzero().tolist()]
    where = "all over it" if len(places) > 6 else f"mostly at the {', '.join(places)}"
    return (
        f"A change would be noticed on {share:.0%} of {name}. It would go unnoticed on the rest, {where}, "
        "which varied too much in training, was hidden, or lies outside the region of interest."
    )


def _bytes(picture: Tensor) -> Tensor:
    return (picture * 255).round().clamp(0, 255).to(CPU, torch.uint8)
