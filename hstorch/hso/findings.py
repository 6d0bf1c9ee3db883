"""Turns measurements into findings: pixels, boxes and reasons in words."""

import cmath
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage

from hstorch.hso.assessment import CERTAIN, FAMILIES, Assessment
from hstorch.hso.candidates import Candidates
from hstorch.hso.changes import CELL
from hstorch.hso.geometry import bounds, corners
from hstorch.hso.results import Box, Finding, Reason, Sighting
from hstorch.hso.scene import Scene
from hstorch.hso.wording import called, misplacement
from hstorch.images.decoding import Photo
from hstorch.runtime.arrays import to_numpy

STRANGER_SCORE = 100.0
GRAVITY = ("missing", "misplaced", "duplicate", "turned", "covered", "changed")
PREDICTABLE = math.log(0.1**2)  # the area of an offset's standard deviation, above which no place is expected
MAX_CHANGES = 8


@dataclass(frozen=True)
class Judge:
    """Holds on the host what the reasons of every photo need."""

    names: Sequence[str]
    limits: dict[str, float]
    threshold: float
    min_visible: float
    backdrop: int | None
    half: NDArray[Any]  # (O,)
    host: NDArray[Any]  # (O,)
    usual: NDArray[Any]  # (O, O + 1) offsets
    log_area: NDArray[Any]  # (O, O + 1)
    layers: list[tuple[int, NDArray[Any]]]  # each one's owner, and the places of its cells

    @classmethod
    def of(
        cls, scene: Scene, names: Sequence[str], limits: list[float], threshold: float, min_visible: float
    ) -> "Judge":
        tables = scene.catalogue.half, scene.catalogue.host, scene.layout.usual_offsets(), scene.layout.log_area
        layers = [(int(layer.owner), to_numpy(layer.points[::CELL, ::CELL])) for layer in scene.layers]
        named = dict(zip(FAMILIES, limits, strict=True))
        half, host, usual, log_area = map(to_numpy, tables)
        return cls(names, named, threshold, min_visible, scene.structure.backdrop, half, host, usual, log_area, layers)

    def findings(self, paths: Sequence[str], photos: Sequence[Photo], assessment: Assessment) -> list[Finding]:
        chosen = assessment.chosen
        tensors = {name: value for name, value in vars(assessment).items() if isinstance(value, torch.Tensor)}
        tensors |= {"box": _boxes(chosen), "extra": _boxes(assessment.extra), "scores": assessment.scores()}
        tensors |= {"present": chosen.score > 0, "visible": chosen.visible} | vars(chosen.pose)
        tensors |= {f"layer{number}": cells for number, cells in enumerate(assessment.changes)}
        arrays = {name: to_numpy(tensor) for name, tensor in tensors.items()}
        cases = (_Case(self, photo, {name: a[row] for name, a in arrays.items()}) for row, photo in enumerate(photos))
        return [case.finding(path) for case, path in zip(cases, paths, strict=True)]


def _boxes(candidates: Candidates) -> torch.Tensor:
    return bounds(candidates.pose.apply(corners(candidates.half)))


@dataclass(frozen=True)
class _Case:
    """One photo."""

    judge: Judge
    photo: Photo
    facts: dict[str, Any]

    def finding(self, path: str) -> Finding:
        judge, objects = self.judge, tuple(map(self._sighting, range(len(self.judge.names))))
        if self.facts["stranger"]:
            reasons = [self._stranger()]
        else:
            reasons = [*self._missing(), *self._misplaced(), *self._unusual(), *self._changed()]
        measured = (
            float(value) / judge.limits[name] for name, value in zip(FAMILIES, self.facts["scores"], strict=True)
        )
        score = round(max(*measured, *(reason.score for reason in reasons)), 4)
        reasons = [replace(reason, score=round(reason.score, 4)) for reason in reasons]
        reasons = [reason for reason in reasons if reason.score > judge.threshold]
        reasons.sort(key=lambda reason: (GRAVITY.index(reason.kind), -reason.score))
        status = "anomalous" if reasons else "ok"
        evidence = round(float(self.facts["evidence"]) - CERTAIN * math.log(max(score, 1)), 3)
        size = self.photo.width, self.photo.height
        return Finding(path, status, *size, score, objects, _without_echoes(reasons), evidence)

    def _sighting(self, number: int) -> Sighting:
        facts, name = self.facts, self.judge.names[number]
        confidence = round(float(facts["confidence"][number]), 4)
        if not facts["present"][number]:
            return Sighting(number, name, False, None, None, None, None, None, 0.0, confidence)
        place, turn = complex(facts["shift"][number]), complex(facts["turn"][number])
        x, y, *_ = self._pixels([place.real, place.imag] * 2)
        angle, visible = round(math.degrees(cmath.phase(turn)), 2), round(float(facts["visible"][number]), 3)
        return Sighting(number, name, True, x, y, self._box(number), angle, round(abs(turn), 3), visible, confidence)

    def _stranger(self) -> Reason:
        backdrop = self.judge.backdrop
        lost = (backdrop,) if backdrop is not None else tuple(range(len(self.judge.names)))
        what = self._name(lost[0]) + " is missing" if len(lost) == 1 else "none of the objects is there"
        text = f"{what}: the photo is blank or of another scene, or the camera has been moved"
        return Reason("missing", lost, None, text, max(STRANGER_SCORE, 2 * self.judge.threshold))

    def _missing(self) -> Iterator[Reason]:
        absence, limits = self.facts["absence"], self.judge.limits
        together = float(self.facts["scores"][FAMILIES.index("all_missing")]) / limits["all_missing"]
        for number in np.argsort(-absence, stable=True)[: np.count_nonzero(absence)].tolist():
            expected, text = self._expected(number), f"{self._name(number)} is missing"
            score = max(float(absence[number]) / limits["missing"], together)
            yield Reason("missing", (number,), expected, text, score, expected)

    def _misplaced(self) -> Iterator[Reason]:
        facts, limit, count = self.facts, self.judge.limits["misplaced"], len(self.judge.names)
        strain, blamed = facts["strain"] / limit, set()
        discord = np.minimum(strain, 2).sum(1)  # the one at fault disagrees with the others too
        edges = sorted(np.argwhere(facts["judged"]).tolist(), key=lambda edge: (edge[1] == count, -strain[*edge]))
        for first, second in edges:
            score = float(strain[first, second])
            if second == count:
                score = max(score, float(facts["drift"]) / limit)
                text = f"{self._name(first)} is far from its usual place in the photo; has the camera moved?"
                culprit, objects = first, [first]
            else:
                culprit, other = objects = sorted(
                    (first, second), key=lambda n: (n == self.judge.backdrop, -discord[n])
                )
                offset = complex((facts["shift"][culprit] - facts["shift"][other]) / facts["frame"])
                against = None if other == self.judge.backdrop else self._name(other)
                text = misplacement(self._name(culprit), against, offset, complex(self.judge.usual[culprit, other]))
            if culprit not in blamed and score > self.judge.threshold:
                blamed.add(culprit)
                yield Reason("misplaced", tuple(objects), self._box(culprit), text, score, self._expected(culprit))

    def _unusual(self) -> Iterator[Reason]:
        facts, limits = self.facts, self.judge.limits
        for number in range(len(self.judge.names)):
            name, surplus = self._name(number), float(facts["surplus"][number]) / limits["duplicate"]
            box = self._pixels(facts["extra"][number])
            yield Reason("duplicate", (number,), box, f"there is one more of {name} than usual", surplus)
            if facts["present"][number]:
                degrees = math.degrees(cmath.phase(facts["turn"][number] / facts["frame"]))
                text = f"{name} is turned {abs(degrees):.0f}° {'clockwise' if degrees > 0 else 'anticlockwise'}"
                yield Reason(
                    "turned", (number,), self._box(number), text, float(facts["swing"][number]) / limits["turned"]
                )
                if (visible := float(facts["visible"][number])) < self.judge.min_visible:
                    text = f"only {visible:.0%} of {name} is visible; at least {self.judge.min_visible:.0%} must be"
                    score = max(self.judge.threshold, 1) * (1.01 + self.judge.min_visible - visible)
                    yield Reason("covered", (number,), self._box(number), text, score)

    def _changed(self) -> Iterator[Reason]:
        threshold = self.judge.threshold
        for number, (owner, places) in enumerate(self.judge.layers):
            cells = self.facts[f"layer{number}"] / self.judge.limits["changed"]
            if cells.max() <= threshold:
                continue
            if owner >= 0:
                places = places * self.facts["turn"][owner] + self.facts["shift"][owner]
            strange = cells > threshold * 0.9
            areas, count = ndimage.label(ndimage.binary_dilation(strange, iterations=2))
            masses = ndimage.sum_labels(cells * (cells > threshold), areas, range(1, count + 1))
            peak = areas.flat[cells.argmax()] - 1
            for area in {peak, *np.argsort(-masses)[:MAX_CHANGES]}:
                inside = strange & (areas == area + 1)
                x, y, pad = places[inside].real, places[inside].imag, abs(places[0, 1] - places[0, 0])
                box = self._pixels([x.min() - pad, y.min() - pad, x.max() + pad, y.max() + pad])
                yield self._change(owner, box, float(cells[inside].max()))

    def _change(self, owner: int, box: Box, score: float) -> Reason:
        for part in np.flatnonzero(
            (self.judge.host == owner) & (self.judge.host >= 0) & self.facts["present"]
        ).tolist():
            if _overlap(box, self._box(part)) > 0.5:
                owner = part
        if owner < 0:
            return Reason("changed", (), box, "an area of the backdrop does not look as it did", score)
        return Reason("changed", (owner,), box, f"an area of {self._name(owner)} does not look as it did", score)

    def _expected(self, number: int) -> Box | None:
        """Where the neighbour that predicts an object best would have it."""
        facts, judge = self.facts, self.judge
        usable = np.append(facts["present"], True)
        usable[number] = False
        steady = (facts["strain"] > judge.limits["misplaced"]).sum(1) <= facts["present"].sum() / 2
        area = np.where(usable, judge.log_area[number] + 3 * ~np.append(steady, True), np.inf)
        other, frame = int(area.argmin()), facts["frame"]
        if judge.log_area[number, other] > PREDICTABLE:
            return None
        usual = judge.usual[number, other]
        place = usual if other == len(judge.names) else facts["shift"][other] + usual * frame
        outline = place + frame * np.array([1, -1])[:, None] * np.array([judge.half[number], judge.half[number].conj()])
        return self._pixels([outline.real.min(), outline.imag.min(), outline.real.max(), outline.imag.max()])

    def _name(self, number: int) -> str:
        return called(self.judge.names[number])

    def _box(self, number: int) -> Box:
        return self._pixels(self.facts["box"][number])

    def _pixels(self, box: Any) -> Box:
        sides = (self.photo.width, self.photo.height) * 2
        x1, y1, x2, y2 = (
            round(min(max(float(v) * max(sides), 0.0), most), 1) for v, most in zip(box, sides, strict=True)
        )
        return x1, y1, x2, y2


def _without_echoes(reasons: list[Reason]) -> tuple[Reason, ...]:
    """Drops the changes that a graver reason explains."""
    explained = [box for r in reasons if r.kind != "changed" for box in (r.box, r.expected) if box and _is_local(r)]
    return tuple(
        reason
        for reason in reasons
        if reason.kind != "changed" or reason.box is None or all(_overlap(reason.box, box) < 0.5 for box in explained)
    )


def _is_local(reason: Reason) -> bool:
    return reason.kind != "covered" and (reason.kind != "misplaced" or len(reason.objects) == 2)


def _overlap(box: Box, other: Box) -> float:
    """The share of `box` that lies in `other`."""
    width, height = (max(0.0, min(box[i + 2], other[i + 2]) - max(box[i], other[i])) for i in (0, 1))
    return width * height / max((box[2] - box[0]) * (box[3] - box[1]), 1e-9)
