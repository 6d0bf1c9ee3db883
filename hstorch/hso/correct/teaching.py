"""Photos of faults give a scene their labels, a check for their like, and a limit that catches them."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hstorch.anomaly.calibration import COMBINED
from hstorch.anomaly.tokens import TOKEN_CHECKS
from hstorch.errors import ImageError, LearningError, SettingError
from hstorch.hso.checks.changes import Changed
from hstorch.hso.checks.taught import Exemplars, Taught, strangest
from hstorch.hso.correct.accepting import unique
from hstorch.hso.correct.reading import read_photos
from hstorch.hso.good_photos import GoodPhotos
from hstorch.hso.inspector import stored_scores
from hstorch.hso.learnt import LearntScene
from hstorch.hso.tuning import LOOKS, Fault
from hstorch.images.annotations import by_photo, drawings_under
from hstorch.images.collection import Collection
from hstorch.images.decoding import Photo
from hstorch.images.labels import is_good
from hstorch.ops.flat import flattened, rebuilt
from hstorch.pipeline import Job

MOST = 200  # faults that a scene keeps, since each is inspected at every change
UNNAMED = "fault"


@dataclass(frozen=True)
class Shown:
    name: str
    label: str
    photo: Photo
    boxes: list[Any]  # in shares of its longer side


def read_faults(model: LearntScene, faults: Any, job: Job) -> list[Shown]:
    """From images by their label, or from a folder whose subfolders are the labels."""
    groups = dict(faults) if isinstance(faults, Mapping) else {None: faults}
    if wrong := [label for label in groups if not (isinstance(label, str) and label.strip())] * isinstance(
        faults, Mapping
    ):
        raise SettingError(f"a fault's label must be a word, not {wrong[0]!r}")
    collections = {label: Collection.of(images) for label, images in groups.items()}
    if sum(map(len, collections.values())) + len(model.tuning.faults) > MOST:
        raise LearningError(f"a scene keeps up to {MOST} faults; choose a few of each sort")
    found = []
    for (given, images), source in zip(collections.items(), groups.values(), strict=True):
        in_folder = isinstance(source, str | os.PathLike) and os.path.isdir(os.path.expanduser(source))
        drawings = by_photo(drawings_under(source), images.names) if in_folder else {}
        for number, name, photo in read_photos(model, images, job):
            drawn = [box for each in drawings.get(number, ()) for box in each.on(photo.width, photo.height)]
            folders = PurePath(name).parts[:-1] if in_folder else ()
            label = given or next(iter([*folders, *(name for name, _ in drawn)]), UNNAMED)
            if photo.points is not None:
                raise SettingError("a fault is taught by its photo, and these are points alone")
            if is_good(label):
                raise SettingError(f"{name} would be taught as the fault {label}; give good photos to accept")
            boxes = [np.divide(box, max(photo.width, photo.height)).tolist() for _, box in drawn]
            found.append(Shown(f"{given}/{name}" if given else name, label.strip(), photo, boxes))
    if not found:
        raise ImageError("no photo of a fault could be read")
    return found


def taught(model: LearntScene, shown: Sequence[Shown], job: Job) -> LearntScene:
    faults, exemplars, scores = list(model.tuning.faults), list(filter(None, [model.inspector.exemplars])), []
    calibration, looks = (
        model.tuning.applied(model.calibration),
        Changed.name if model.inspector.dense is None else COMBINED,
    )
    for name, each in zip(unique([each.name for each in shown], [each.name for each in faults]), shown, strict=True):
        conditions, seen = model.observed([each.photo], "hso", job)
        [finding] = model.judge().findings([name], [each.photo], conditions, seen, model.inspector.evidence(seen))
        first = next(iter(finding.reasons), None)
        if first and first.kind == "unjudged":
            raise LearningError(f"{name} can't be taught, since it can't be judged: {first.text}")
        stands = first if first and first.kind not in LOOKS else None  # its tokens may be those of any good part
        number, kind = len(faults), model.structure.kinds[stands.objects[0]] if stands else None
        faults.append(Fault(name, each.label, stands.kind if stands else "changed", kind))
        scores.append(finding.checks[looks] / model.threshold if finding.ok else np.inf)
        if seen.looks is not None and (each.boxes or not stands):
            units = seen.confidence.new_tensor(
                [calibration.level(n) if n in calibration.pooled else np.inf for n in TOKEN_CHECKS]
            )
            sight, crop, token = strangest(seen.looks.sights, 0, each.boxes, partial(_heat, units=units))
            numbers = torch.full_like(token, sight.memory), torch.full_like(token, number)
            exemplars.append(Exemplars(sight.patches.codes[crop, token], *numbers))

    kept = GoodPhotos.whole([each.photo for each in shown], model.device)
    kept = rebuilt(GoodPhotos, model.tensors, "faulty").joined(kept) if model.tuning.faults else kept
    tensors, learnt = flattened(kept, "faulty"), model.calibration
    if sum(map(len, exemplars)):  # that check has its own limit, which its scores are in
        tensors |= flattened(Exemplars.cat(exemplars), "exemplars")
        tensors |= stored_scores({Taught.name: next(iter(model.scores.values())).clamp(max=0)})
        learnt = replace(learnt, limits=learnt.limits | {Taught.name: 1.0})

    good = calibration.scaled(model.scores)[looks][torch.stack(list(model.scores.values())).amin(0) >= 0]
    factor = best_limit(np.array(good.tolist()) / model.threshold, np.array(scores))
    tuning = replace(model.tuning, faults=tuple(faults))
    if factor < 1:
        tuning = replace(tuning, checks=tuning.checks | {looks: round(tuning.checks.get(looks, 1) * factor, 4)})
    return model.changed(tensors=tensors, calibration=learnt, tuning=tuning)


def _heat(excess: Tensor, units: Tensor) -> Tensor:
    return (excess / units[:, None]).sum(1)


def best_limit(good: NDArray[Any], faulty: NDArray[Any]) -> float:
    """The limit, at most 1, with the fewest missed faults plus false alarms, each as a share.

    It never rises, since the next fault may be fainter than any that was taught.
    """
    limits = np.append(1.0, np.sort(good[(good < 1) & (good >= np.median(good)) & (good > 0)])[::-1])
    alarms = ((good > limits[:, None]).sum(1) + (limits < 1)) / (len(good) + 1)
    return float(limits[(alarms + (faulty <= limits[:, None]).mean(1)).argmin()])


def with_true_promise(model: LearntScene) -> LearntScene:
    """Under a limit that teaching has lowered, a new photo alarms as the good ones do."""
    calibration = model.tuning.applied(model.calibration)
    scaled = calibration.scaled(model.scores)
    over = [scaled[name] > 1 for name in calibration.limits if model.tuning.checks.get(name, 1) < 1]
    if over:
        alarms = torch.stack([*over, *(score < 0 for score in model.scores.values())]).any(0)
        rate = max(model.calibration.promised_rate, (int(alarms.sum()) + 1) / (len(alarms) + 1))
        model.calibration = replace(model.calibration, promised_rate=min(rate, 1.0))
    return model
