"""More good photos join the examples that a photo is compared with. The limits stay, so only their like gains."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from hstorch.anomaly.bank import FAR, Bank
from hstorch.anomaly.quality import QUALITY_CHECKS
from hstorch.anomaly.runs import held_out_alone
from hstorch.errors import LearningError
from hstorch.hso import good_photos
from hstorch.hso.checks.alignment import Placement, aligned_views
from hstorch.hso.checks.looks import Dense
from hstorch.hso.checks.reference import ReferenceModel
from hstorch.hso.good_photos import GoodPhotos
from hstorch.hso.hierarchy.layout import Layout
from hstorch.hso.learnt import LearntScene
from hstorch.hso.localise.observation import Observation
from hstorch.hso.localise.support import Support
from hstorch.hso.messages import listed
from hstorch.images.decoding import Photo
from hstorch.ops.flat import flattened, rebuilt
from hstorch.ops.statistics import median_of
from hstorch.pipeline import Job

MOST = 200  # photos that a scene accepts in all, since each slows every inspection

Named = Sequence[tuple[str, Photo]]


def accepted(model: LearntScene, photos: Named, job: Job) -> LearntScene:
    before = model.record.get("accepted", [])
    check_room(model, len(photos))
    names = list(unique([name for name, _ in photos], [*model.record.get("good_photos", ()), *before]))
    for name, shot in zip(names, model.conditions([photo for _, photo in photos]), strict=True):
        if cause := shot.shape or shot.grey:
            raise LearningError(f"{name} can't be accepted: {cause}")
    # The photos join the good ones first, so that their light is usual by the time that they are read.
    lit = _with_good_photos(model, names, [photo for _, photo in photos])
    inspector, seen = lit.inspector, []
    for name, (_, photo) in zip(names, photos, strict=True):
        seen.append(one := lit.observed([photo], "hso", job)[1])
        if one.out_of_distribution.any():
            raise LearningError(f"{name} can't be accepted: it doesn't show the scene's objects")
        for check in (each for each in inspector.checks if each.name in QUALITY_CHECKS):
            if (evidence := check(one)).score > model.calibration.limits[check.name]:
                raise LearningError(f"{name} can't be accepted: {next(iter(evidence.regions(0, 1))).text}")

    notes = list(model.record["notes"])
    if foreign := [name for name, one in zip(names, seen, strict=True) if _differs_all_over(one, inspector.dense)]:
        notes.append(f"Check that these show this scene, since they differ nearly everywhere: {listed(foreign)}.")
    sources = sources_of_next(model, len(photos))
    inspector = replace(
        inspector,
        scene=replace(inspector.scene, layout=_layout(inspector.scene.layout, seen)),
        references=tuple(_reference(each, seen, sources, model) for each in inspector.references),
        dense=inspector.dense and _dense(inspector.dense, seen, sources),
    )
    return lit.changed(tensors=inspector.tensors(), record={"accepted": [*before, *names], "notes": notes})


def _differs_all_over(seen: Observation, dense: Dense | None) -> bool:
    """It may be a new variant, which only the user can tell."""
    if seen.looks is None or dense is None:
        return False
    usual = dense.whole.usual[:, 0]
    distances = seen.looks.sights[0].from_good[seen.looks.patches.cells.valid]
    return bool(distances.median() > 2 * median_of(usual.flatten(), usual.flatten() < FAR))


def check_room(model: LearntScene, count: int) -> None:
    if count + len(model.record.get("accepted", ())) > MOST:
        raise LearningError(f"a scene accepts up to {MOST} photos in all; with more, learn it again")


def sources_of_next(model: LearntScene, count: int) -> Tensor:
    """(count,) The numbers that the next accepted photos get, after those of the training photos."""
    return len(model.scene.layout.places) + torch.arange(count, device=model.device)


def unique(names: Sequence[str], taken: Sequence[str]) -> Iterator[str]:
    """Files of two folders often have one name."""
    used = set(taken)
    for name in names:
        free = next(each for n in range(len(used) + 1) if (each := f"{name} ({n + 1})" if n else name) not in used)
        used.add(free)
        yield free


def _with_good_photos(model: LearntScene, names: list[str], photos: Sequence[Photo]) -> LearntScene:
    if not model.good_photos:  # format 1, which knows nothing of the light
        return model
    small = GoodPhotos.of([photo.resized(good_photos.SIDE) for photo in photos], model.device)
    tensors = flattened(rebuilt(GoodPhotos, model.tensors, "good").joined(small), "good")
    return model.changed(tensors=tensors, record={"good_photos": [*model.good_photos, *names]})


def _layout(layout: Layout, seen: Sequence[Observation]) -> Layout:
    """How far an offset may lie from the nearest example stays as it is."""
    rows = {
        "places": [each.placed.pose.shift for each in seen],
        "present": [each.placed.score > 0 for each in seen],
        "frame": [each.frame for each in seen],
        "angles": [each.angles for each in seen],
        "aligned": [(e.placed.score > 0) & e.placed.aligned & ~e.scene.any_angle[: e.angles.shape[1]] for e in seen],
    }
    changed: dict[str, Any] = {name: torch.cat([getattr(layout, name), *new]) for name, new in rows.items()}
    return replace(layout, **changed)


def _reference(
    reference: ReferenceModel, seen: Sequence[Observation], sources: Tensor, model: LearntScene
) -> ReferenceModel:
    placed = [Placement.of(reference.owner_id, each, model.settings) for each in seen]
    views, known, _ = (torch.cat(each) for each in zip(*(aligned_views(reference, p) for p in placed), strict=True))
    return reference.with_views(views, known, sources)


def _dense(dense: Dense, seen: Sequence[Observation], sources: Tensor) -> Dense:
    memories, views = list(dense.memories), [list[Bank]() for _ in dense.memories]
    for one, source in zip(seen, sources, strict=True):
        assert one.looks is not None
        for sight in one.looks.sights:
            new = Bank(sight.patches, sight.frames, source.expand(len(sight.photo)))
            views[sight.memory].append(new[sight.patches.cells.valid.any(1)])
    for number, own in enumerate(views):
        if own and len(bank := Bank.cat(own)):
            memories[number] = memories[number].with_views(bank, held_out_alone(bank.sources))

    if (support := dense.support) is not None:
        more = [
            Support.on(one.scene.appearance, one.chosen, own.patches, one.scene.structure.backdrop)
            for one, own in zip(seen, views[0], strict=True)
        ]
        support = Support.cat([support, *more])
    close_ups = tuple(replace(each, memory=own) for each, own in zip(dense.close_ups, memories[1:], strict=True))
    return replace(dense, whole=memories[0], close_ups=close_ups, support=support)
