"""Turns the checks' evidence into findings: a verdict, boxes in pixels, and the reasons in order."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from hstorch.anomaly.calibration import COMBINED, Calibration
from hstorch.anomaly.check import Evidence, Region
from hstorch.anomaly.quality import QUALITY_CHECKS
from hstorch.errors import HstorchError
from hstorch.hso.batch import region_of
from hstorch.hso.checks.counts import RARE, Tally, miscounted
from hstorch.hso.conditions import SWAPPED, Conditions
from hstorch.hso.explain.areas import Areas
from hstorch.hso.explain.fitness import why_unjudged
from hstorch.hso.explain.maps import combined_map, painted
from hstorch.hso.explain.reasons import ranked, reason_of
from hstorch.hso.explain.sightings import sightings
from hstorch.hso.explain.tolerance import tolerated
from hstorch.hso.inspector import Inspector
from hstorch.hso.localise.observation import Observation
from hstorch.hso.messages import called
from hstorch.hso.naming import kind_names
from hstorch.hso.results import Finding, Sighting
from hstorch.hso.tuning import LOOKS, Tuning
from hstorch.images.decoding import Photo
from hstorch.ops.geometry import lattice
from hstorch.runtime.arrays import to_numpys
from hstorch.runtime.threads import side_by_side

Score = TypeVar("Score", float, Tensor)

UNJUDGED_SCORE = 100.0
CERTAIN = 10.0  # nats: the most that one object says for its scene
WATCHES_NOTHING = "this model watches no area of the scene, so it can't pass a photo; learn it again"


@dataclass(frozen=True)
class Judge:
    inspector: Inspector
    calibration: Calibration
    threshold: float
    min_visible: float
    blind: bool
    tuning: Tuning

    def tolerated(self, evidence: Mapping[str, Evidence], seen: Observation) -> dict[str, Evidence]:
        factors = [self.tuning.objects.get(str(number), 1.0) for number in range(len(seen.names))]
        return tolerated(evidence, seen, factors, self.calibration) if self.tuning.objects else dict(evidence)

    def findings(
        self,
        paths: Sequence[str],
        photos: Sequence[Photo],
        conditions: Sequence[Conditions],
        seen: Observation,
        evidence: Mapping[str, Evidence],
    ) -> list[Finding]:
        evidence = self.tolerated(evidence, seen)
        scaled = self.calibration.scaled({name: each.score for name, each in evidence.items()})
        table, heat, lost, support, symmetric = to_numpys(
            torch.stack(list(scaled.values()), 1),
            self._map(evidence, scaled),
            seen.out_of_distribution,
            _scene_evidence(seen, self.inspector.tally),
            self.inspector.symmetric,
        )
        objects = sightings(seen, photos, symmetric.tolist())
        mapped = [name for name in self.calibration.limits if name == COMBINED or evidence[name].map is not None]
        areas = Areas(seen, next(each.colours for each in evidence.values() if each.colours))
        beyond = max(UNJUDGED_SCORE, 2 * self.threshold)
        # Raising the threshold changes which photos fail, and not why.
        kinds, least = kind_names(seen.names, seen.scene.structure.kinds), min(self.threshold, 1.0)
        if (table[:, [list(scaled).index(name) for name in mapped]] > least).any():
            areas.fetch()  # once, before the threads ask for it

        def finding(row: int, path: str, photo: Photo) -> Finding:
            if not np.isfinite(table[row]).all():
                raise HstorchError(f"a check gave no score for {path}, so it can't be judged; learn the model again")
            checks = {name: self._alone(name, v) for name, v in zip(scaled, table[row].tolist(), strict=True)}
            faults = [*self._covered(objects[row], photo), *self._regions(row, evidence, checks, least)]
            faults += miscounted(seen, row, self.tuning.counts, beyond)
            if max(checks[name] for name in mapped) > least:
                faults += areas(row, heat[row], least)
            judged, shot = (checks[n] for n in self.calibration.limits if n not in QUALITY_CHECKS), conditions[row]
            score = max(*judged, *(each.score for each in faults), 0.0)
            if shot.cover is not None and shot.cover.score > max(score, 1) and not _ignored(seen, row, shot.cover):
                faults, score = [*faults, shot.cover], shot.cover.score
            cause = why_unjudged(seen, row, evidence, checks, shot, faults, bool(lost[row]))
            if cause := WATCHES_NOTHING if self.blind else cause:
                faults = [Region("unjudged", (), None, cause, beyond)]
            if cause or lost[row] or any(checks.get(name, 0) > 1 for name in QUALITY_CHECKS):
                score = beyond  # nor does any threshold pass so gross a fault
            regions = ranked(faults, self.threshold, len(seen.scene.rigid)) * (round(score, 4) > self.threshold)
            if regions and shot.swapped:
                regions[0] = replace(regions[0], text=f"{regions[0].text}. {SWAPPED}")
            # A fault makes a photo a poorer example of its scene, and not one of another.
            its_scene = not cause and (not objects[row] or any(each.present for each in objects[row]))
            weight = float(support[row])
            weight = weight / max(score, 1) if its_scene else min(weight, 0) - CERTAIN * math.log(max(score, 1))
            return Finding(
                path=path,
                status="anomalous" if round(score, 4) > self.threshold else "ok",
                width=photo.width,
                height=photo.height,
                anomaly_score=round(score, 4),
                objects=tuple(objects[row]),
                reasons=tuple(reason_of(each, self._label(seen, row, each), objects[row], photo) for each in regions),
                checks={name: round(value, 4) for name, value in checks.items()},
                map=painted(heat[row], regions, photo),
                evidence=round(weight, 3),
                counts={name: seen.count(row, kind) for kind, name in kinds.items()},
                light=shot.level,
            )

        return side_by_side(seen.frame.device, finding, range(len(paths)), paths, photos)

    def usual_score(self, scores: Mapping[str, Tensor]) -> float:
        """The median anomaly score of the good photos, from their `scores` (P,) by check."""
        scaled, good = self.calibration.scaled(scores), torch.stack(list(scores.values())).amin(0) >= 0
        alone = [self._alone(name, scaled[name]) for name in self.calibration.limits if name not in QUALITY_CHECKS]
        return float(torch.stack(alone).amax(0)[good].median())

    def _label(self, seen: Observation, row: int, region: Region) -> str | None:
        """That of the taught fault that it looks like; or that all those have which had this reason."""
        faults, taught = self.tuning.faults, self.inspector.taught
        if region.kind in LOOKS:
            number = taught.likest(seen, row, region.box) if taught and region.box else None
            return None if number is None else faults[number].label
        kind = seen.scene.structure.kinds[region.objects[0]] if region.objects else None
        labels = {each.label for each in faults if (each.reason, each.kind) == (region.kind, kind)}
        return labels.pop() if len(labels) == 1 else None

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
        pooled: Mapping[str, object] = self.calibration.pooled
        if not pooled or name in (COMBINED, *pooled, *QUALITY_CHECKS):
            return score
        return score ** (1 + 3 * (score < 1))

    def _regions(
        self, row: int, evidence: Mapping[str, Evidence], checks: Mapping[str, float], least: float
    ) -> list[Region]:
        """Of the checks that stand alone, on the scale of the anomaly score. A reason that two give stands once."""
        regions = [
            replace(region, score=self._alone(name, region.score / limit))
            for name, limit in self.calibration.limits.items()
            if checks[name] > least and name not in (COMBINED, *QUALITY_CHECKS)
            for region in evidence[name].regions(row, least * limit)
        ]
        regions = sorted((region for region in regions if region.score > least), key=lambda each: each.score)
        return list({(each.kind, each.objects, each.box): each for each in regions}.values())

    def _covered(self, objects: Sequence[Sighting], photo: Photo) -> Iterator[Region]:
        for each in objects:
            if each.box is not None and each.visible < self.min_visible:
                text = f"only {each.visible:.0%} of {called(each.name)} is visible; "
                x1, y1, x2, y2 = (value / max(photo.width, photo.height) for value in each.box)
                score = max(self.threshold, 1) * (1.01 + self.min_visible - each.visible)
                yield Region(
                    "covered", (each.id,), (x1, y1, x2, y2), f"{text}at least {self.min_visible:.0%} must be", score
                )


def _ignored(seen: Observation, row: int, region: Region) -> bool:
    """Whether most of its box is."""
    assert region.box is not None
    middle, half = region_of(list(region.box), seen.frame.device)
    return bool(seen.scene.ignores(seen.chosen[row, None], (lattice(half, 8, 8) + middle)[None]).float().mean() > 0.5)


def _scene_evidence(seen: Observation, tally: Tally) -> Tensor:
    """(B,) The log-likelihood ratio of these objects in these places, against clutter."""
    ratio = seen.scene.layout.log_ratio(seen.offsets[..., None], seen.batch.held_out)[..., 0]
    objects = (seen.chosen.score.clamp(0, CERTAIN) - RARE * tally.absence(seen)).sum(1)
    # Tokens speak for a scene too, which matters where it has no objects.
    return CERTAIN * (seen.looks is not None) + objects + (ratio * seen.judged_offsets).sum((1, 2))
