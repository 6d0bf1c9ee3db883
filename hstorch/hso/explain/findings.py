"""Turns the checks' evidence into findings: a verdict, boxes in pixels, and the reasons in order."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from hstorch.anomaly.calibration import COMBINED, Calibration
from hstorch.anomaly.check import Evidence, Region, share_inside
from hstorch.anomaly.quality import QUALITY_CHECKS
from hstorch.errors import HstorchError
from hstorch.hso.checks.counts import RARE, Tally
from hstorch.hso.checks.looks import GROUND
from hstorch.hso.explain.areas import Areas
from hstorch.hso.explain.maps import combined_map, painted
from hstorch.hso.explain.sightings import in_pixels, sightings
from hstorch.hso.explain.tolerance import tolerated
from hstorch.hso.inspector import Inspector
from hstorch.hso.localise.observation import Observation
from hstorch.hso.messages import called
from hstorch.hso.naming import kind_names
from hstorch.hso.results import Finding, Reason, Sighting
from hstorch.images.decoding import Photo
from hstorch.runtime.arrays import to_numpys

Score = TypeVar("Score", float, Tensor)

UNJUDGED_SCORE = 100.0
CERTAIN = 10.0  # nats: the most that one object says for its scene
GRAVITY = ("unjudged", "missing", "count", "misplaced", "duplicate", "turned", "mismatch", "covered", "changed")


@dataclass(frozen=True)
class Judge:
    inspector: Inspector
    calibration: Calibration
    threshold: float
    min_visible: float
    tolerances: Mapping[int, float] = field(default_factory=dict)  # of objects

    def findings(
        self, paths: Sequence[str], photos: Sequence[Photo], seen: Observation, evidence: Mapping[str, Evidence]
    ) -> list[Finding]:
        if self.tolerances:
            factors = [self.tolerances.get(number, 1.0) for number in range(len(seen.names))]
            evidence = tolerated(evidence, seen, factors, self.calibration)
        scaled = self.calibration.scaled({name: each.score for name, each in evidence.items()})
        table, heat, lost, support, symmetric = to_numpys(
            torch.stack(list(scaled.values()), 1),
            self._map(evidence, scaled),
            seen.out_of_distribution,
            _scene_evidence(seen, self.inspector.tally),
            self.inspector.symmetric,
        )
        objects = sightings(seen, photos, symmetric.tolist())
        findings, areas, kinds = [], Areas(seen), kind_names(seen.names, seen.scene.structure.kinds)
        for row, (path, photo) in enumerate(zip(paths, photos, strict=True)):
            if not np.isfinite(table[row]).all():
                raise HstorchError(f"a check gave no score for {path}, so it can't be judged; learn the model again")
            checks = {name: self._alone(name, v) for name, v in zip(scaled, table[row].tolist(), strict=True)}
            regions = [*self._covered(objects[row], photo), *self._regions(seen, row, evidence, checks)]
            if max(checks.get(name, 0) for name in (COMBINED, GROUND)) > self.threshold:
                regions += areas(row, heat[row])
            regions = self._unjudged(seen, bool(lost[row]), regions) or regions
            score = max(
                *(checks[name] for name in self.calibration.limits if name not in QUALITY_CHECKS),
                *(r.score for r in regions),
                0.0,
            )
            regions = [region for region in regions if round(region.score, 4) > self.threshold]
            regions = _without_echoes(
                sorted(regions, key=lambda r: (GRAVITY.index(r.kind), -r.score)), len(seen.scene.rigid)
            )
            finding = Finding(
                path=path,
                status="anomalous" if round(score, 4) > self.threshold else "ok",
                width=photo.width,
                height=photo.height,
                anomaly_score=round(score, 4),
                objects=tuple(objects[row]),
                reasons=tuple(_reason(region, photo) for region in regions),
                checks={name: round(value, 4) for name, value in checks.items()},
                map=painted(heat[row], regions, photo),
                evidence=round(float(support[row]) - CERTAIN * math.log(max(score, 1)), 3),
                counts={name: seen.count(row, kind) for kind, name in kinds.items()},
            )
            findings.append(finding)
        return findings

    def _map(self, evidence: Mapping[str, Evidence], scaled: Mapping[str, Tensor]) -> Tensor:
        calibration = self.calibration
        alone = (name for name in calibration.limits if name != COMBINED)
        maps = [
            self._alone(name, heat / calibration.level(name))
            for name in alone
            if (heat := evidence[name].map) is not None
        ]
        if COMBINED in scaled:
            maps.append(combined_map(evidence, calibration, scaled[COMBINED]))
        return torch.stack(maps).amax(0)

    def _alone(self, name: str, score: Score) -> Score:
        """Below its limit, a place or a count is merely allowed, and must not outrank a faint fault of appearance."""
        pooled = self.calibration.pooled
        if not pooled or name in (COMBINED, *pooled, *QUALITY_CHECKS):
            return score
        return score ** (1 + 3 * (score < 1))

    def _regions(
        self, seen: Observation, row: int, evidence: Mapping[str, Evidence], checks: Mapping[str, float]
    ) -> list[Region]:
        """Of the checks that stand alone, on the scale of the anomaly score. A reason that two give stands once."""
        regions: list[Region] = []
        for name, each in evidence.items():
            # No threshold makes a photo fit to be judged, or unfit.
            least = 1.0 if name in QUALITY_CHECKS else self.threshold
            if (limit := self.calibration.limits.get(name)) and checks[name] > least:
                regions += [
                    replace(r, score=self._alone(name, r.score / limit)) for r in each.regions(row, least * limit)
                ]
        return list({(r.kind, r.objects, r.box): r for r in sorted(regions, key=lambda r: r.score)}.values())

    def _unjudged(self, seen: Observation, lost: bool, regions: Sequence[Region]) -> list[Region]:
        """The one reason why the photo can't be judged, if there is one. Any other reason would then be a guess."""
        texts = [region.text for region in regions if region.kind == "unjudged"]
        if lost:
            backdrop = seen.scene.structure.backdrop
            one = backdrop if backdrop is not None else 0 if seen.present.shape[1] == 1 else None
            what = "none of the objects is there" if one is None else f"{seen.called(one)} was not found"
            texts.append(f"{what}: the photo is blank or of another scene, or the camera has been moved")
        if self.inspector.blind:
            texts = ["this model watches no area of the scene, so it can't pass a photo; learn it again"]
        return [Region("unjudged", (), None, text, max(UNJUDGED_SCORE, 2 * self.threshold)) for text in texts[:1]]

    def _covered(self, objects: Sequence[Sighting], photo: Photo) -> Iterator[Region]:
        for each in objects:
            if each.box is not None and each.visible < self.min_visible:
                text = f"only {each.visible:.0%} of {called(each.name)} is visible; "
                x1, y1, x2, y2 = (value / max(photo.width, photo.height) for value in each.box)
                score = max(self.threshold, 1) * (1.01 + self.min_visible - each.visible)
                yield Region(
                    "covered", (each.id,), (x1, y1, x2, y2), f"{text}at least {self.min_visible:.0%} must be", score
                )


def _scene_evidence(seen: Observation, tally: Tally) -> Tensor:
    """(B,) The log-likelihood ratio of these objects in these places, against clutter."""
    ratio = seen.scene.layout.log_ratio(seen.offsets[..., None], seen.batch.held_out)[..., 0]
    objects = (seen.chosen.score.clamp(0, CERTAIN) - RARE * tally.absence(seen)).sum(1)
    # Tokens speak for a scene too, which matters where it has no objects.
    return CERTAIN * (seen.looks is not None) + objects + (ratio * seen.judged_offsets).sum((1, 2))


def _reason(region: Region, photo: Photo) -> Reason:
    box, expected = (each and in_pixels(each, photo) for each in (region.box, region.expected))
    return Reason(region.kind, region.objects, box, region.text, round(region.score, 4), expected)


def _without_echoes(regions: Sequence[Region], rigid: int) -> list[Region]:
    """Drops what a graver reason explains: a change, or the fault of a component, whose ids start at `rigid`."""
    kept: list[Region] = []
    for region in regions:
        local = [other for other in kept if other.kind not in ("covered", "changed") and other.local]
        boxes = [box for other in local for box in (other.box, other.expected) if box]
        minor = region.kind in ("changed", "mismatch") or min(region.objects[:1], default=0) >= max(rigid, 1)
        echo = minor and region.box and any(share_inside(region.box, box) >= 0.5 for box in boxes)
        if not echo:
            kept.append(region)
    return kept
