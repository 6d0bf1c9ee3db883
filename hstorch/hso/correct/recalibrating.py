"""Limits that rest on more good photos. One that raises an alarm is accepted, and moves no limit."""

from collections.abc import Container
from dataclasses import replace

import torch
from torch import Tensor

from hstorch.anomaly.calibration import calibrate, without
from hstorch.anomaly.quality import QUALITY_CHECKS
from hstorch.anomaly.runs import held_out_alone, held_out_in_runs, run_of
from hstorch.errors import LearningError
from hstorch.hso.correct.accepting import accepted, check_room, sources_of_next
from hstorch.hso.correct.reading import read_photos
from hstorch.hso.inspector import calibration_scores, joined_scores, stored_scores
from hstorch.hso.learnt import LearntScene
from hstorch.hso.messages import listed
from hstorch.images.collection import Collection, Source
from hstorch.images.decoding import Photo
from hstorch.images.names import without_folders
from hstorch.pipeline import Job


def recalibrated(
    model: LearntScene, images: Collection | None, rate: float | None, keep: bool, job: Job
) -> LearntScene:
    """The new photos' scores join those that the model has, if it is to `keep` them."""
    settings = model.settings if rate is None else replace(model.settings, false_alarm_rate=rate)
    scores, runs, notes = [model.scores] * keep, model.calibration.runs * keep, []

    def scored(photos: list[Photo], held_out: Tensor | None = None) -> tuple[dict[str, Tensor], list[bool]]:
        """With whether each photo is fit to be accepted."""
        conditions, seen = model.observed(photos, "hso", job, held_out)
        rows = calibration_scores(seen, model.inspector.evidence(seen))
        unfit = _alarms(model, rows, QUALITY_CHECKS).tolist()
        return rows, [not (bad or shot.shape or shot.grey) for bad, shot in zip(unfit, conditions, strict=True)]

    def work(sources: list[Source], photos: list[Photo]) -> tuple[list[Source], dict[str, Tensor], list[bool]]:
        return sources, *scored(photos)

    every = images.sources(range(len(images))) if images else []
    if images and (batches := list(job.read("Inspecting", every, model.extractor, model.device, work))):
        sources, fit = [each for batch in batches for each in batch[0]], [e for batch in batches for e in batch[2]]
        new = joined_scores([batch[1] for batch in batches])
        held_out = held_out_in_runs([each.clip for each in sources], torch.stack(list(new.values()), 1))
        alarms = _alarms(model, new, model.calibration.limits).tolist()
        if rows := [row for row, alarm in enumerate(alarms) if alarm and fit[row]]:
            check_room(model, len(rows))
            photos = [each[1:] for each in read_photos(model, images.subset([sources[r].index for r in rows]), job)]
            numbers, model = sources_of_next(model, len(photos)), accepted(model, photos, job)
            for row, (_, photo), number in zip(rows, photos, held_out_alone(numbers), strict=True):
                for name, score in scored([photo], number[None])[0].items():
                    new[name][row] = score[0]
            notes.append(
                "These photos were anomalous before recalibration, and were accepted; "
                f"if they show faults, keep the earlier model: {listed([name for name, _ in photos])}."
            )
        if unfit := without_folders([each.name for each, usable in zip(sources, fit, strict=True) if not usable]):
            notes.append(f"These photos can't be judged, and were left out: {listed(unfit)}.")
        # Those that no other photo vouches for count among the false alarms.
        left_out = _alarms(model, new, model.calibration.limits) | ~torch.tensor(fit, device=model.device)
        scores.append(without(new, left_out))
        runs += (len(runs) + run_of(held_out)).tolist()
    if not scores:
        raise LearningError("calibration needs at least three readable photos of this scene")
    calibration = calibrate(joined := joined_scores(scores), model.inspector.checks, settings, runs)
    record = {"notes": [*model.record["notes"], *notes]}
    return model.changed(settings=settings, calibration=calibration, tensors=stored_scores(joined), record=record)


def _alarms(model: LearntScene, scores: dict[str, Tensor], checks: Container[str]) -> Tensor:
    """(B,) Of some checks, by the limits alone. A photo without the objects counts for any."""
    scaled = model.calibration.scaled(scores)
    over = [each > 1 for name, each in scaled.items() if name in checks]
    return torch.stack([*over, *(each < 0 for each in scores.values())]).any(0)
