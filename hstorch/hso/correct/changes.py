"""Makes a user's changes to a scene, and refuses those that let a known fault pass."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from hstorch.errors import ImageError, LearningError, SettingError
from hstorch.hso.correct.accepting import accepted, check_room
from hstorch.hso.correct.reading import read_photos
from hstorch.hso.correct.recalibrating import recalibrated
from hstorch.hso.correct.teaching import read_faults, taught, with_true_promise
from hstorch.hso.learnt import BLIND_BELOW, LearntScene
from hstorch.hso.localise.ignored import Ignored, checked_boxes
from hstorch.hso.messages import counted, listed
from hstorch.hso.naming import as_shares, reference_photo, renamed
from hstorch.hso.results import Finding
from hstorch.hso.selftest import gross_faults_caught, self_test
from hstorch.images.collection import Collection, Images, as_batch
from hstorch.images.decoding import Photo
from hstorch.ops.flat import flattened
from hstorch.pipeline import Job


@dataclass(frozen=True)
class Changes:
    """They are made in this order, and tested together."""

    names: Sequence[Any] = ()  # each as `renamed` takes them
    threshold: float | None = None
    tolerances: Any = field(default_factory=dict)
    expect: Any = field(default_factory=dict)
    ignore: Any = ()
    reference: str | None = None  # the good photo that `ignore` is on
    accept: Images | None = None
    calibrate_on: Images | None = None
    false_alarm_rate: float | None = None
    keep_calibration: bool = True
    reject: Any = None


def corrected(parent: LearntScene, changes: Changes, job: Job) -> LearntScene:
    names, told = parent.names, list[str]()
    for each in changes.names:
        names = renamed(names, each, parent.structure)
    checks = [*parent.calibration.limits, *parent.calibration.pooled]
    tuning = parent.tuning.updated(changes.threshold, changes.tolerances, names, parent.structure, checks)
    tuning = tuning.expecting(changes.expect, names, parent.structure)
    model, good = parent.changed(names=names, tuning=tuning), list[tuple[str, Photo]]()
    told += ["renamed"] * (names != parent.names)
    told += [f"threshold {tuning.threshold:g}"] * (tuning.threshold != parent.threshold)
    told += [f"tolerance of {name} {factor:g}" for name, factor in changes.tolerances.items()]
    told += [f"expects {count} of {name}" for name, count in changes.expect.items()]
    plain = len(told)

    if boxes := checked_boxes(changes.ignore):
        model, reference = _ignoring(model, boxes, changes.reference, job)
        told.append(f"ignores {boxes} on {reference}")
    if changes.accept is not None:
        check_room(model, len(images := Collection.of(as_batch(changes.accept))))
        if not (good := [each[1:] for each in read_photos(model, images, job)]):
            raise ImageError("no photo to accept could be read")
        model = accepted(model, good, job)
        told.append(f"accepted {listed([name for name, _ in good])}")
    if changes.calibrate_on is not None or changes.false_alarm_rate is not None or not changes.keep_calibration:
        more = None if changes.calibrate_on is None else Collection.of(changes.calibrate_on)
        model = recalibrated(model, more, changes.false_alarm_rate, changes.keep_calibration, job)
        told.append(f"recalibrated on {len(more or ())} more photos, for a rate of {model.settings.false_alarm_rate:g}")
    if changes.reject is not None:
        model = taught(model, shown := read_faults(model, changes.reject, job), job)
        told.append(f"taught {listed([each.name for each in shown])}")

    model = with_true_promise(model) if tuning.faults or changes.reject is not None else model
    for kind, (least, most) in tuning.counts.items():
        name = model.kinds[int(kind)]
        if parent.tuning.counts.get(kind) != [least, most] and not least <= (usual := model.usual_counts[name]) <= most:
            model.add_note(f"Most training photos have {counted(usual, name)}, and would now fail.")
    if len(told) > plain or changes.expect or tuning.loosens(parent.tuning):
        _test(parent, model, good, len(told) > plain, job)
    if told:
        lineage = parent.lineage("; ".join(told))
        model.record |= {key: lineage[key] for key in ("parent", "changes")}
    return model


def _ignoring(model: LearntScene, boxes: list[list[float]], reference: str | None, job: Job) -> tuple[LearntScene, str]:
    if not (names := list(model.good_photos)):
        raise SettingError("this model keeps no photo to place the areas on; learn it again, with ignore")
    name = names[reference_photo(reference or model.settings.reference, names)]
    photo, scene = model.extractor.again(model.good_photos[name]), model.scene
    shares = [as_shares(box, "the area to ignore", photo.width, photo.height) for box in boxes]
    new = Ignored.of(shares, scene.rigid, scene.structure, model.observed([photo], "hso", job)[1].chosen)
    return model.changed(tensors=flattened(Ignored.cat([*filter(None, [scene.ignored]), new]), "ignored")), name


def _test(parent: LearntScene, model: LearntScene, good: Sequence[tuple[str, Photo]], strict: bool, job: Job) -> None:
    """Raises if a known fault now passes. Otherwise the model gets its notes, and a new self-test.

    A threshold or a tolerance is meant to watch less, so `strict` is off for those.
    """

    def inspected(by: LearntScene, photos: Iterable[tuple[str, Photo]]) -> list[Finding]:
        def batch(some: Sequence[tuple[str, Photo]]) -> list[Finding]:
            return by.findings([name for name, _ in some], [photo for _, photo in some], by.judge(), "hso", job)

        batches = job.workers(by.device, by.extractor.image_size).map(batch, list(photos))
        return [finding for each in batches for finding in each]

    def watches(scene: LearntScene) -> bool:
        return max(area.share for area in scene.watched()) >= BLIND_BELOW

    if strict and not watches(model) and watches(parent):
        raise LearningError("the change was refused, since the model would watch no area of the photo")
    faults, known = model.kept_faults, parent.kept_faults
    passing = [each.path for each in inspected(model, faults.items()) if each.ok]
    if lost := [each.path for each in inspected(parent, [(n, known[n]) for n in passing if n in known]) if not each.ok]:
        raise LearningError(f"the change was refused, since these known faults would pass: {listed(lost)}")
    if new := [name for name in passing if name not in known]:
        model.add_note(f"These taught faults can't be told from the good photos, and still pass: {listed(new)}.")
    failing = [each for each in inspected(model, good) if not each.ok]
    if clash := [each.path for each in failing if each.checks.get("taught", 0) > model.threshold]:
        raise LearningError(f"the change was refused, since these photos are like a taught fault: {listed(clash)}")
    for each in failing:
        hint = " Counts are set by expect." * (each.reasons[0].kind in ("missing", "count", "duplicate"))
        model.add_note(f"{each.path} was accepted and still fails: {each.reasons[0].text}.{hint}")

    before = model.record.pop("self_test", None)
    if "trial_ends" in model.tensors:  # earlier formats keep no such photos
        model.record["self_test"] = result = self_test(model, replace(job, distributed=False))
        if gross_faults_caught(result) < (gross_faults_caught(before) if before and strict else 1):
            raise LearningError(
                "the change was refused, since the self-test's photos would pass with half of them covered"
            )
        if before and (was := before["smallest_pixels"]) and (result["smallest_pixels"] or math.inf) > was:
            model.add_note(
                f"The model is less sensitive than its parent, whose self-test caught marks from {was} pixels."
            )
