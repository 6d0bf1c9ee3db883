"""Paints faults all over good photos, each held out of the model, and reports the smallest that raise an alarm.

One photo takes many marks, and each is judged by the checks' maps around it alone.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hstorch.anomaly.calibration import Calibration, Scores
from hstorch.anomaly.check import MAP_SIDE, map_points
from hstorch.hso.explain.findings import Judge
from hstorch.hso.good_photos import GoodPhotos
from hstorch.hso.learnt import LearntScene
from hstorch.hso.localise.observation import Observation
from hstorch.hso.marks import Mark, clear, erased, faint, marked, tinted
from hstorch.ops.flat import rebuilt
from hstorch.pipeline import Job
from hstorch.runtime.arrays import to_numpy

PHOTOS = 3
WIDTHS = (1 / 128, 1 / 64, 1 / 32, 1 / 16, 1 / 8)  # of the square root of the inspected area
MARKS = 8  # in a photo, on the objects and on the ground each
COVERED = 0.1  # of either, at most, or the objects would be lost
APART = 0.08  # of a photo's longer side, between two marks
RELIABLE = 0.8
GROSS = 0.5  # of the inspected area
PAINTS = {"patch": clear, "faint": faint, "colour": tinted}


@dataclass(frozen=True)
class Trial:
    photo: int
    marks: list[tuple[str, str, float, Mark]]  # each one's fault, where it lies, its width in pixels, and itself
    whole: bool = False  # whether any alarm counts for its one mark


def trial_photos(calibration: Calibration, scores: Scores, good: Tensor) -> list[int]:
    """The `good` (P,) ones of middling score, since a mark on one that nearly alarms would be caught too easily."""
    scaled = calibration.scaled(scores)
    order = torch.stack([scaled[name] for name in calibration.limits]).amax(0).masked_fill(~good, torch.inf).argsort()
    return order[max(0, (int(good.sum()) - PHOTOS) // 2) :][:PHOTOS].tolist()


def self_test(model: LearntScene, job: Job) -> dict[str, Any]:
    """What is caught on the photos that the model keeps for this, ready for JSON."""
    photos = list(map(model.extractor.again, rebuilt(GoodPhotos, model.tensors, "trial").photos()))
    random, held_out = np.random.default_rng(model.record["seed"]), model.tensors["trial_held_out"]
    judge, size = (
        replace(model.judge(), min_visible=0.0, blind=False),
        np.median([(p.width, p.height) for p in photos], 0),
    )
    side = float(np.diff((np.reshape(model.structure.region, (2, 2)) * size.max()).clip(0, size), axis=0).prod()) ** 0.5
    widths, least = [side * share for share in WIDTHS], model.settings.smallest_fault
    widths = [least, *(width for width in widths if width > least)] if least else widths

    trials = list[Trial]()
    for number, photo in enumerate(photos):
        seen = model.observed([photo], "hso", job, held_out[[number]])[1]
        trials += _trials(number, seen, [(width, width / size.max()) for width in widths], side, random)

    def caught(some: Sequence[Trial]) -> list[bool]:
        painted = [marked(photos[t.photo], (each[3] for each in t.marks), model.extractor.close) for t in some]
        conditions, seen = model.observed(painted, "hso", job, held_out[[trial.photo for trial in some]])
        evidence, hits = model.inspector.evidence(seen), []
        findings = judge.findings([""] * len(some), painted, conditions, seen, evidence)
        evidence = judge.tolerated(evidence, seen)
        for row, trial in enumerate(some):
            maps = {name: each.map[row] for name, each in evidence.items() if each.map is not None}
            for *_, mark in trial.marks:
                hits.append(not findings[row].ok if trial.whole else _noticed(mark, maps, seen.extents[row], judge))
        return hits

    results = defaultdict[tuple[Any, ...], list[bool]](list)
    workers = replace(job.workers(model.device, model.extractor.image_size), shared=False)
    marks = (mark for trial in trials for mark in trial.marks)
    for (*key, _), hit in zip(marks, itertools.chain(*workers.map(caught, trials)), strict=True):
        results[tuple(key)].append(hit)
    rows: list[dict[str, Any]] = [
        {"fault": fault, "where": where, "pixels": round(width), "area": round((width / side) ** 2, 7)}
        | {"caught": sum(hits), "planted": len(hits)}
        for (fault, where, width), hits in sorted(results.items())
    ]
    places = [where for where in ("objects", "ground") if any(row["where"] == where for row in rows)]
    limits = {where: {fault: _smallest(rows, fault, where) for fault in ("patch", "faint")} for where in places}
    own = list(limits[places[0]].values()) if places else [None]
    smallest = None if None in own else max(own)  # type: ignore[type-var]
    area = smallest and round((smallest / side) ** 2, 7)
    return {"smallest_caught": area, "smallest_pixels": smallest, "limits": limits, "trials": rows}


def gross_faults_caught(result: dict[str, Any]) -> int:
    return sum(row["caught"] for row in result["trials"] if row["where"] == "half")


def _smallest(rows: Sequence[dict[str, Any]], fault: str, where: str) -> int | None:
    """The width from which such marks were reliably caught."""
    own = [row for row in reversed(rows) if (row["fault"], row["where"]) == (fault, where)]
    reliable = list(itertools.takewhile(lambda row: row["caught"] >= RELIABLE * row["planted"], own))
    return reliable[-1]["pixels"] if reliable else None


def _noticed(mark: Mark, maps: dict[str, Tensor], extent: NDArray[Any], judge: Judge) -> bool:
    (x1, y1), (x2, y2) = (
        ((mark.box + np.array([[-1], [1]]) * APART / 4) / extent * MAP_SIDE).astype(int).clip(0, MAP_SIDE - 1)
    )
    peaks = {name: heat[y1 : y2 + 1, x1 : x2 + 1].max()[None] for name, heat in maps.items()}
    scaled = judge.calibration.scaled(peaks)
    return any(score > judge.threshold for name, score in scaled.items() if name in judge.calibration.limits)


def _trials(
    photo: int, seen: Observation, widths: Sequence[tuple[float, float]], side: float, random: np.random.Generator
) -> Iterator[Trial]:
    """`widths` are in pixels and in shares of the photo's longer side. `side` is that of the inspected area."""
    structure = seen.scene.structure
    region = np.reshape(structure.region, (2, 2)).clip(0, seen.extents[0])
    xy = to_numpy(torch.view_as_real(map_points(seen.batch.pixels.extent))).reshape(-1, 2)
    owners, inside = to_numpy(seen.owners).ravel(), ((xy > region[0]) & (xy < region[1])).all(1)
    inside &= ~to_numpy(seen.scene.ignores(seen.chosen, map_points(seen.batch.pixels.extent), APART / 2)).ravel()
    on_object = (owners >= 0) & (owners != structure.backdrop)
    places = {"objects": xy[inside & on_object], "ground": xy[inside & ~on_object]}

    for (pixels, width), faults in [*((each, ("patch", "faint")) for each in widths), (widths[-1], ("colour",))]:
        marks, middles = [], list[NDArray[Any]]()
        for where, points in places.items():
            room = COVERED * len(points) / len(xy) * seen.extents[0].prod() / width**2
            most = len(middles) + min(MARKS, max(len(faults), int(room)))
            for point in random.permutation(points)[: 10 * MARKS].clip(region[0] + width / 2, region[1] - width / 2):
                if len(middles) < most and all(np.abs(point - each).max() > width + APART for each in middles):
                    fault = faults[(len(middles) + photo) % len(faults)]
                    marks.append((fault, where, pixels, Mark(point + np.array([[-0.5], [0.5]]) * width, PAINTS[fault])))
                    middles.append(point)
        yield Trial(photo, marks)

    axis, half = int(np.diff(region, axis=0).argmax()), region.copy()
    # A lone object counts as the backdrop, and the clutter around it may be free to change.
    middle = np.median(next(filter(len, [places["objects"], xy[inside & (owners >= 0)], xy[inside], xy]))[:, axis])
    half[int(middle < region[:, axis].mean()), axis] = region[:, axis].mean()
    yield Trial(photo, [("patch", "half", side * GROSS**0.5, Mark(half, clear))], whole=True)
    if len(parts := np.unique(owners[inside & on_object])):
        part = random.choice(parts)
        box = np.reshape(seen.host.box(0, part), (2, 2)) + np.array([[-1], [1]]) / MAP_SIDE
        pixels = 2 * float(seen.scene.appearance.half.abs().median()) / 2**0.5 * widths[0][0] / widths[0][1]
        yield Trial(photo, [("removed", "objects", pixels, Mark(box, erased))], whole=True)
