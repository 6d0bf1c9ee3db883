"""Where a change would be noticed."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.anomaly.calibration import Calibration
from hstorch.anomaly.tokens import Memory
from hstorch.hso.checks.changes import Changed
from hstorch.hso.checks.looks import Dense, pasted
from hstorch.hso.checks.reference import ReferenceModel
from hstorch.hso.checks.windows import Placements
from hstorch.hso.inspector import Inspector
from hstorch.hso.localise.scene import Scene
from hstorch.hso.messages import called
from hstorch.hso.naming import kind_names
from hstorch.hso.results import WatchedArea
from hstorch.ops.geometry import Pose, lattice
from hstorch.runtime.arrays import CPU

THIRDS = (("top left", "top", "top right"), ("left", "middle", "right"), ("bottom left", "bottom", "bottom right"))
FOREIGN = {"appearance": 0.6, "arrangement": 0.9}  # the distances from the bank that a foreign thing reaches


def watched_areas(inspector: Inspector, names: Sequence[str], calibration: Calibration) -> list[WatchedArea]:
    if inspector.dense is not None:
        return _by_tokens(inspector.dense, inspector.scene, names, [calibration.level(name) for name in FOREIGN])
    return _by_pixels(inspector.scene, inspector.references, names, calibration.level(Changed.name))


def _by_tokens(dense: Dense, scene: Scene, names: Sequence[str], levels: Sequence[float]) -> list[WatchedArea]:
    """On one good photo: where its own tokens were matched so well that a foreign thing would stand out."""

    def noticed(memory: Memory) -> Tensor:
        cells = memory.bank.patches.cells[:1]
        usual = cells.blurred(memory.usual[:1, :2].mT, 1.0)
        needed = usual + usual.new_tensor(levels) / memory.gain[:2]
        return (needed < usual.new_tensor(list(FOREIGN.values()))).any(2) & cells.valid

    picture, view = dense.picture.to(CPU), dense.whole.bank[:1]
    half = torch.view_as_complex(view.patches.cells.extent) / 2
    points = lattice(half, *picture.shape[1:]) + half
    index, _ = view.patches.cells.index_at(torch.view_as_real(points).flatten(1, 2))
    watched, frames = (
        each.gather(1, index).view(picture.shape[1:]) for each in (noticed(dense.whole), view.frames.owner)
    )
    for each in dense.close_ups:
        if len(objects := each.window.objects):
            at = Placements(0 * objects, view.frames.pose[0, 1 + objects], (1 + 1j) * torch.ones_like(objects))
            values = (
                noticed(each.memory).float().expand(len(objects), 1, -1) * view.frames.known[0, 1 + objects, None, None]
            )
            watched = watched | (pasted(values, each.window, at, points) > 0.5).any(0)[0]
    if scene.ignored is not None:
        watched = watched & ~scene.ignored.covers(view.frames.pose[:, 1:], view.frames.known[:, 1:], points)[0]

    structure, areas = scene.structure, []
    kinds, ground = kind_names(names, structure.kinds), -1 if structure.backdrop is None else structure.backdrop
    watched, owner = watched.to(CPU), torch.tensor([ground, *structure.kinds], device=CPU)[frames.to(CPU)]
    for kind in owner.unique().tolist():
        number, inside = None if kind < 0 else kind, owner == kind
        name, share = kinds.get(kind, "photo"), float(watched[inside].float().mean())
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
        watched = model.watched(limit)
        if scene.ignored is not None:
            layout = scene.layout  # as the objects stood in the training photo that has most of them
            row = layout.present.sum(1).argmax()[None]
            pose, points = (
                Pose(layout.frame[row, None] * (1j * layout.angles[row]).exp(), layout.places[row]),
                model.points,
            )
            points = points[None] if owner < 0 else pose[:, owner].apply(points.flatten()).view(1, *points.shape)
            watched = watched & ~scene.ignored.covers(pose, layout.present[row], points)[0]
        watched, inside = watched.to(CPU), model.inside.to(CPU)
        share = float(watched.sum() / inside.sum())
        text = _coverage(called(name), watched, inside, share)
        areas.append(
            WatchedArea(
                owner if owner >= 0 else None,
                name,
                _bytes(model.reference.where(model.known.any(0), 0.5)),
                watched,
                inside,
                share,
                text,
            )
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
        "which varied too much in training, was hidden, is ignored, or lies outside the region of interest."
    )


def _bytes(picture: Tensor) -> Tensor:
    return (picture * 255).round().clamp(0, 255).to(CPU, torch.uint8)
