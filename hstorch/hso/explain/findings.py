"""Turns the checks' evidence into findings: a verdict, boxes in pixels, and the reasons in order."""

import cmath
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from hstorch.anomaly.check import Evidence, Region, share_inside
from hstorch.hso.checks.presence import RARE, absence_of
from hstorch.hso.localise.observation import Observation
from hstorch.hso.results import Box, Finding, Reason, Sighting
from hstorch.images.decoding import Photo
from hstorch.runtime.arrays import to_numpy

OTHER_SCENE_SCORE = 100.0
CERTAIN = 10.0  # nats: the most that one object says for its scene
GRAVITY = ("missing", "misplaced", "duplicate", "turned", "covered", "changed")


@dataclass(frozen=True)
class Judge:
    limits: Mapping[str, float]  # by check
    threshold: float
    min_visible: float

    def findings(
        self, paths: Sequence[str], photos: Sequence[Photo], seen: Observation, evidence: Mapping[str, Evidence]
    ) -> list[Finding]:
        scores = to_numpy(torch.stack([each.score / self.limits[name] for name, each in evidence.items()], 1))
        lost, confidence, support = map(to_numpy, (seen.out_of_distribution, seen.confidence, _scene_evidence(seen)))
        findings = []
        for row, (path, photo) in enumerate(zip(paths, photos, strict=True)):
            regions = [self._other_scene(seen)] if lost[row] else self._regions(seen, row, evidence, scores[row])
            score = round(max([*scores[row].tolist(), *(region.score for region in regions)]), 4)
            reasons = [_reason(region, photo) for region in regions if round(region.score, 4) > self.threshold]
            reasons.sort(key=lambda reason: (GRAVITY.index(reason.kind), -reason.score))
            objects = tuple(_sighting(seen, row, n, float(c), photo) for n, c in enumerate(confidence[row]))
            nats = round(float(support[row]) - CERTAIN * math.log(max(score, 1)), 3)
            status = "anomalous" if reasons else "ok"
            findings.append(
                Finding(path, status, photo.width, photo.height, score, objects, _without_echoes(reasons), nats)
            )
        return findings

    def _regions(
        self, seen: Observation, row: int, evidence: Mapping[str, Evidence], scores: NDArray[Any]
    ) -> list[Region]:
        """On the scale of the anomaly score. Where two checks give the same reason, the surer one stands."""
        regions = list(self._covered(seen, row))
        for (name, each), score in zip(evidence.items(), scores, strict=True):
            if score > self.threshold:
                limit = self.limits[name]
                regions += [replace(r, score=r.score / limit) for r in each.regions(row, self.threshold * limit)]
        return list({(r.kind, r.objects, r.box): r for r in sorted(regions, key=lambda r: r.score)}.values())

    def _covered(self, seen: Observation, row: int) -> Iterator[Region]:
        for number, visible in enumerate(seen.host.visible[row].tolist()):
            if seen.host.present[row, number] and visible < self.min_visible:
                text = (
                    f"only {visible:.0%} of {seen.called(number)} is visible; at least {self.min_visible:.0%} must be"
                )
                score = max(self.threshold, 1) * (1.01 + self.min_visible - visible)
                yield Region("covered", (number,), seen.host.box(row, number), text, score)

    def _other_scene(self, seen: Observation) -> Region:
        backdrop = seen.scene.structure.backdrop
        lost = (backdrop,) if backdrop is not None else tuple(range(len(seen.names)))
        what = seen.called(lost[0]) + " is missing" if len(lost) == 1 else "none of the objects is there"
        text = f"{what}: the photo is blank or of another scene, or the camera has been moved"
        return Region("missing", lost, None, text, max(OTHER_SCENE_SCORE, 2 * self.threshold))


def _scene_evidence(seen: Observation) -> Tensor:
    """(B,) The log-likelihood ratio of these objects in these places, against clutter."""
    ratio = seen.scene.layout.log_ratio(seen.offsets[..., None], seen.batch.held_out)[..., 0]
    objects = (seen.chosen.score.clamp(0, CERTAIN) - RARE * absence_of(seen)).sum(1)
    return objects + (ratio * seen.judged_offsets).sum((1, 2))


def _sighting(seen: Observation, row: int, number: int, confidence: float, photo: Photo) -> Sighting:
    host, name, confidence = seen.host, seen.names[number], round(confidence, 4)
    if not host.present[row, number]:
        return Sighting(number, name, False, None, None, None, None, None, 0.0, confidence)
    place, turn = complex(host.place[row, number]), complex(host.turn[row, number])
    (x, y, *_), box = _pixels([place.real, place.imag] * 2, photo), _pixels(host.box(row, number), photo)
    angle, visible = round(math.degrees(cmath.phase(turn)), 2), round(float(host.visible[row, number]), 3)
    return Sighting(number, name, True, x, y, box, angle, round(abs(turn), 3), visible, confidence)


def _reason(region: Region, photo: Photo) -> Reason:
    box, expected = (each and _pixels(each, photo) for each in (region.box, region.expected))
    return Reason(region.kind, region.objects, box, region.text, round(region.score, 4), expected)


def _pixels(box: Sequence[float], photo: Photo) -> Box:
    sides = (photo.width, photo.height) * 2
    x1, y1, x2, y2 = (round(min(max(float(v) * max(sides), 0.0), most), 1) for v, most in zip(box, sides, strict=True))
    return x1, y1, x2, y2


def _without_echoes(reasons: list[Reason]) -> tuple[Reason, ...]:
    """Drops the changes that a graver reason explains."""
    explained = [box for r in reasons if r.kind != "changed" for box in (r.box, r.expected) if box and _is_local(r)]
    return tuple(
        reason
        for reason in reasons
        if reason.kind != "changed"
        or reason.box is None
        or all(share_inside(reason.box, box) < 0.5 for box in explained)
    )


def _is_local(reason: Reason) -> bool:
    return reason.kind != "covered" and (reason.kind != "misplaced" or len(reason.objects) == 2)
