"""Where a change would be noticed."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.anomaly.calibration import Calibration
from hstorch.anomaly.tokens import Appearance
from hstorch.hso.checks.changes import Changed
from hstorch.hso.checks.reference import ReferenceModel
from hstorch.hso.inspector import Dense, Inspector
from hstorch.hso.localise.scene import Scene
from hstorch.hso.messages import called
from hstorch.hso.results import WatchedArea
from hstorch.ops.geometry import lattice
from hstorch.runtime.arrays import CPU

THIRDS = (("top left", "top", "top right"), ("left", "middle", "right"), ("bottom left", "bottom", "bottom right"))
FOREIGN = 0.4  # the cosine distance from the bank that a foreign thing reaches


def watched_areas(inspector: Inspector, names: Sequence[str], calibration: Calibration) -> list[WatchedArea]:
    if inspector.dense is not None:
        return _by_tokens(
            inspector.dense, inspector.scene.structure.backdrop, names, calibration.level(Appearance.name)
        )
    return _by_pixels(inspector.scene, inspector.references, names, calibration.level(Changed.name))


def _by_tokens(dense: Dense, backdrop: int | None, names: Sequence[str], level: float) -> list[WatchedArea]:
    """On one good photo: where its own tokens were matched so well that a foreign thing would stand out."""
    picture, cells, usual = (
        dense.memory.picture.to(CPU),
        dense.memory.bank.patches.cells[:1],
        dense.appearance.usual[:1],
    )
    height, width = picture.shape[1:]
    extent = torch.view_as_complex(cells.extent) / 2
    index, _ = cells.index_at(torch.view_as_real(lattice(extent, height, width) + extent).flatten(1, 2))
    noticed = (cells.blurred(usual, 1.0) + level < FOREIGN) & cells.valid
    watched, owner = (
        each.gather(1, index).view(height, width).to(CPU) for each in (noticed, dense.memory.bank.frames.owner[:1])
    )
    areas = []
    for frame in owner.unique().tolist():
        number, inside = frame - 1 if frame else backdrop, owner == frame
        name, share = "photo" if number is None else names[number], float(watched[inside].float().mean())
        text = _coverage(called(name), watched, inside, share)
        areas.append(WatchedArea(number, name, picture, watched & inside, inside, share, text))
    return areas


def _by_pixels(
    scene: Scene, references: Sequence[ReferenceModel], names: Sequence[str], limit: float
) -> list[WatchedArea]:
    areas, rest = [], "rest of the photo" if names else "photo"
    for model in references:
        owner = model.owner_id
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
    if not any(model.is_backdrop for model in references):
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
