"""A learnt scene."""

import copy
import itertools
import json
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import torch
from torch import Tensor

from hstorch.anomaly.calibration import COMBINED, Calibration, calibrate, oddness, without
from hstorch.anomaly.runs import held_out_in_runs, run_of
from hstorch.errors import LearningError, SettingError
from hstorch.features.base import Extractor
from hstorch.features.custom import PointFinder
from hstorch.hso.batch import PhotoBatch
from hstorch.hso.checks.counts import Missing, surprise
from hstorch.hso.conditions import Conditions, UsualConditions
from hstorch.hso.explain.findings import Judge
from hstorch.hso.explain.summary import expectations
from hstorch.hso.explain.watched import watched_areas
from hstorch.hso.good_photos import GoodPhotos
from hstorch.hso.hierarchy.structure import Structure
from hstorch.hso.inspector import Inspector, calibration_scores, joined_scores, stored_scores
from hstorch.hso.localise.observation import Observation
from hstorch.hso.localise.scene import Scene
from hstorch.hso.messages import BLIND, listed
from hstorch.hso.naming import kind_names, renamed
from hstorch.hso.results import Expectation, Finding, Tree, WatchedArea
from hstorch.hso.tuning import Tuning, checked_threshold
from hstorch.hso.upgrade import upgraded
from hstorch.images.collection import Collection, Images, Source, as_batch, in_full_batches, sources_of
from hstorch.images.decoding import Photo, on_host, relit, within
from hstorch.images.levels import Levels
from hstorch.images.names import without_folders
from hstorch.model import LearntModel
from hstorch.ops.flat import rebuilt
from hstorch.pipeline import Job
from hstorch.settings.hso import CONTEXTS, HsoSettings
from hstorch.storage.checkpoint import Checkpoint

BLIND_BELOW, BUSY_BELOW = 0.005, 0.5  # watched shares of an area


class SceneModel(LearntModel):
    """Made by `hstorch.learn_hso` or `hstorch.load`. Its buffers are an Inspector and the scores of good photos."""

    kind = "hso"

    def __init__(
        self,
        extractor: Extractor,
        settings: HsoSettings,
        structure: Structure,
        names: Sequence[str],
        calibration: Calibration,
        tensors: dict[str, Tensor],
        record: dict[str, Any],
        tuning: Tuning,
    ) -> None:
        super().__init__(extractor, tensors, record)
        self.settings, self.structure, self.names = settings, structure, tuple(names)
        self.calibration, self.tuning = calibration, tuning
        if settings.region:
            extractor.restrict(structure.region)
        if not self.scene.appearance.has_points:
            extractor.skip_points()
        if self.inspector.dense is not None:
            extractor.close = int(self.inspector.dense.close)
        if self.scores.keys() != {*calibration.limits, *calibration.pooled} - {COMBINED}:
            raise KeyError("the calibration is for other checks")

    @property
    def inspector(self) -> Inspector:
        return self.derived("inspector", lambda: Inspector.of(self.structure, self.tensors, self.settings))

    @property
    def scene(self) -> Scene:
        return self.inspector.scene

    @property
    def scores(self) -> dict[str, Tensor]:
        """(photos,) by check: good photos, each scored as if unseen."""
        return {check.name: self.get_buffer(f"scores_{check.name}") for check in self.inspector.checks}

    @property
    def threshold(self) -> float:
        return self.tuning.threshold

    @property
    def tolerances(self) -> dict[str, float]:
        """By the name of an object or a check."""
        return {self.names[int(number)]: factor for number, factor in self.tuning.objects.items()} | self.tuning.checks

    @property
    def good_photos(self) -> dict[str, Photo]:
        """Small copies by name. There are none in format 1, and for points without their images."""

        def decoded() -> dict[str, Photo]:
            photos = rebuilt(GoodPhotos, self.tensors, "good").photos() if "good_ends" in self.tensors else []
            return dict(zip(self.record.get("good_photos", ()), photos, strict=True))

        return self.derived("good_photos", decoded)

    def good_photo(self, name: str) -> Photo:
        """A small copy of the training photo that a finding names as its `nearest`."""
        if name not in self.good_photos:
            raise SettingError(f"the model keeps no photo {name!r}; give the `nearest` of a finding")
        return self.good_photos[name]

    @property
    def blind(self) -> bool:
        """Whether the scene keeps still, and no change to it would be noticed."""
        return max(self._watched_shares, default=1) < BLIND_BELOW

    @property
    def _watched_shares(self) -> list[float]:
        """Of each area, if the scene keeps still. The user's tuning has no part in them."""

        def shares() -> list[float]:
            areas = watched_areas(self.inspector, self.names, self.calibration) if self.inspector.still else []
            return [area.share for area in areas]

        return self.derived("watched", shares)

    @property
    def kinds(self) -> dict[int, str]:
        """Each kind's name, by the id of its first object."""
        return kind_names(self.names, self.structure.kinds)

    @property
    def classes(self) -> dict[int, str]:
        """What a detector could tell apart, by id: each object that keeps its place, and each loose kind."""
        placed = self.structure.placed
        return dict(enumerate(self.names[:placed])) | {
            kind: name for kind, name in self.kinds.items() if kind >= placed
        }

    @property
    def usual_counts(self) -> dict[str, int]:
        """By the name of each kind."""
        return {name: self.inspector.tally.usual(self.structure.members(kind)) for kind, name in self.kinds.items()}

    @property
    def hierarchy(self) -> Tree:
        return copy.deepcopy(self.structure.tree)

    def forward(self, images: Images, **job: Any) -> Tensor:
        """(batch,) Anomaly scores."""
        scores = [finding.anomaly_score for finding in self.stream(in_full_batches(as_batch(images)), **job)]
        return torch.tensor(scores, dtype=self.like_output.dtype, device=self.device)

    def inspect(self, images: Images, *, keep_images: bool = True, **options: Any) -> list[Finding]:
        """A finding for each image, which keeps its photo for drawing. The options are those of `stream`."""
        return list(self.stream(in_full_batches(images), keep_images=keep_images, **options))

    def stream(
        self,
        images: Images,
        *,
        keep_images: bool = False,
        context: str = "hso",
        threshold: float | None = None,
        min_visible: float | None = None,
        **job: Any,
    ) -> Iterator[Finding]:
        """The findings in order, in bounded memory. `job` are the fields of Job."""
        if context not in CONTEXTS:
            raise SettingError(f"context must be one of {', '.join(CONTEXTS)}, not {context!r}")
        threshold = self.threshold if threshold is None else checked_threshold(threshold)
        settings = self.settings if min_visible is None else replace(self.settings, min_visible=min_visible)
        tolerances = {int(number): factor for number, factor in self.tuning.objects.items()}
        calibration = self.tuning.applied(self.calibration)
        judge = Judge(self.inspector, calibration, threshold, settings.min_visible, self.blind, tolerances)
        options, good = Job.of(**job), list(self.good_photos)

        def findings(sources: list[Source], photos: list[Photo]) -> list[Finding]:
            conditions, seen = self.observed(photos, context, options)
            names = [each.name for each in sources]
            found = judge.findings(names, photos, conditions, seen, self.inspector.evidence(seen))
            shown = on_host(photos) if keep_images else photos
            return [
                replace(
                    each,
                    time=source.time,
                    image=photo if keep_images else None,
                    nearest=good[shot.nearest] if good else None,
                )
                for each, source, photo, shot in zip(found, sources, shown, conditions, strict=True)
            ]

        batches = options.read("Inspecting", sources_of(images), self.extractor, self.device, findings)
        return itertools.chain.from_iterable(batches)

    def observed(
        self, photos: Sequence[Photo], context: str, job: Job, held_out: Tensor | None = None
    ) -> tuple[list[Conditions], Observation]:
        """How each photo was taken, and what is in it; without what is `held_out` (B, 3) for it."""
        inspector, extractor = self.inspector, self.extractor
        conditions = [Conditions(0)] * len(photos)
        if good := list(self.good_photos.values()):
            busy = min(self._watched_shares, default=1) < BUSY_BELOW
            usual = self.derived("usual", lambda: UsualConditions(good, self.structure.region, busy))
            conditions = usual(photos)
        if inspector.dense is not None:  # the check on pixels fits its own light
            photos = within(relit(photos, [shot.gain for shot in conditions]), extractor.region)
        features = job.features(extractor, photos, self.device)
        batch = PhotoBatch.unseen(photos, features, extractor.image_size, inspector.scene.projection)
        batch = batch if held_out is None else replace(batch, held_out=held_out)
        return conditions, inspector.observe(self.names, batch, photos, extractor, context)

    def recalibrated(
        self, images: Images | None = None, *, false_alarm_rate: float | None = None, keep: bool = True, **job: Any
    ) -> "SceneModel":
        """A copy whose limits also rest on more good photos, or only on them unless `keep`; or that wants another rate.

        The photos must be new to the model: one that it has learnt from looks better than any later one will.
        """
        settings = (
            self.settings if false_alarm_rate is None else replace(self.settings, false_alarm_rate=false_alarm_rate)
        )
        scores, rejected, limits = [self.scores] * keep, list[str](), self.calibration.limits
        runs, clips = self.calibration.runs * keep, list[str | None]()
        if images is not None:
            options = Job.of(**job)

            def scored(sources: list[Source], photos: list[Photo]) -> tuple[list[Source], dict[str, Tensor]]:
                seen = self.observed(photos, "hso", options)[1]
                return sources, calibration_scores(seen, self.inspector.evidence(seen))

            listed_images = Collection.of(images) if isinstance(images, str | os.PathLike) else in_full_batches(images)
            batches = options.read("Inspecting", sources_of(listed_images), self.extractor, self.device, scored)
            for sources, rows in batches:
                clips += [source.clip for source in sources]
                scores.append(rows)
                scaled = self.calibration.scaled(rows)
                odd = torch.stack([*(scaled[name] > 1 for name in limits), *(each < 0 for each in rows.values())]).any(
                    0
                )
                rejected += itertools.compress([source.name for source in sources], odd.tolist())
        if not scores:
            raise LearningError("calibration needs at least three readable photos of this scene")
        joined = joined_scores(scores)
        looks = torch.stack(list(joined.values()), 1)[len(runs) :]
        new = torch.arange(len(runs) + len(looks), device=self.device) >= len(runs)
        joined = without(joined, new & (oddness(joined, self.inspector.checks, settings) > 1))
        runs += (len(runs) + run_of(held_out_in_runs(clips, looks))).tolist()
        model = self._changed(settings, self.names, calibrate(joined, self.inspector.checks, settings, runs), joined)
        if any(model.calibration.level(name) > 1.05 * self.calibration.level(name) for name in joined):
            model._forget_self_test()
        if rejected:
            pairs = ((name, limits[name], new) for name, new in model.calibration.limits.items())
            risen = ", ".join(f"{name} from {old:.2f} to {new:.2f}" for name, old, new in pairs if new > old)
            effect = f"Limits rose: {risen}. If those photos show faults, keep the earlier model." if risen else ""
            named = listed(without_folders(rejected))
            model.add_note(f"These photos were anomalous before recalibration: {named}. {effect}".strip())
        return model

    def tuned(self, threshold: float | None = None, tolerances: Mapping[Any, float] | None = None) -> "SceneModel":
        """A copy with another threshold, or with factors by which the scores of some objects or checks are divided.

        `tolerances` are by an object's name or id, or by a check's name.
        """
        model = self._changed(self.settings, self.names, self.calibration, self.scores)
        checks = [*self.calibration.limits, *self.calibration.pooled]
        model.tuning = self.tuning.updated(
            threshold, {} if tolerances is None else tolerances, self.names, self.structure, checks
        )
        if model.tuning.loosens(self.tuning):
            model._forget_self_test()
        return model

    def _forget_self_test(self, cause: str = "The model is less sensitive than when it was tested") -> None:
        if "self_test" in self.record:
            self.record = {key: value for key, value in self.record.items() if key != "self_test"}
            self.add_note(f"{cause}, so its self-test no longer holds.")

    def add_note(self, note: str) -> None:
        self.record = self.record | {"notes": [*self.record["notes"], note]}

    def renamed(self, names: Mapping[Any, str] | Sequence[str]) -> "SceneModel":
        """A copy with other names: a list in the order of ids, or new names by id, by old name or by kind."""
        return self._changed(self.settings, renamed(self.names, names, self.structure), self.calibration, self.scores)

    def _changed(
        self, settings: HsoSettings, names: Sequence[str], calibration: Calibration, scores: dict[str, Tensor]
    ) -> "SceneModel":
        tensors = self.tensors | stored_scores(scores)
        return SceneModel(
            copy.deepcopy(self.extractor),
            settings,
            self.structure,
            names,
            calibration,
            tensors,
            self.record,
            self.tuning,
        )

    def expectations(self) -> list[Expectation]:
        """For each internal node of the hierarchy, the lowest first, where one child is expected given the other."""
        return expectations(self.scene, self.names)

    def watched(self) -> list[WatchedArea]:
        """For the backdrop and each object, where a change would be noticed."""
        calibration = self.tuning.applied(self.calibration)
        limits = {name: limit * self.threshold for name, limit in calibration.limits.items()}
        return watched_areas(self.inspector, self.names, replace(calibration, limits=limits))

    def summary(self) -> dict[str, Any]:
        """Facts about the model and its training, ready for JSON."""
        calibration, wanted = self.calibration, self.settings.false_alarm_rate
        inspector = self.inspector
        present = ~inspector.tally.gone[inspector.tally.of_scene]
        shares = present.float().mean(0).tolist()
        notes = list(self.record["notes"])
        if calibration.promised_rate > wanted + 1e-6:
            cause = "those that stand out may be good, and their like would raise alarms"
            if (runs := len(set(calibration.runs))) < (needed := math.ceil(1 / wanted) - 1):
                cause = f"that takes at least {needed} good photos"
                if runs < len(calibration.runs):
                    cause += f", and frames that are so alike count as {runs}, so film for longer"
            notes.append(
                f"{len(calibration.runs)} photos can promise a false-alarm rate of {calibration.promised_rate:.1%}, "
                f"not the {wanted:.1%} wanted; {cause}."
            )
        unless = "" if inspector.traces is None else ", unless its colours are gone too"
        for name, share in zip(self.names, shares, strict=False):
            if surprise((1 - share) * len(present), len(present)) <= calibration.limits[Missing.name]:
                notes.append(
                    f"{name} was found in {share:.0%} of the photos, so its absence alone raises no alarm{unless}."
                )
        if Tuning().loosens(self.tuning):
            notes.append("The threshold or a tolerance is below 1, so false alarms may exceed the promised rate.")
        if self.blind:
            notes.append(BLIND)
        return self.record | {
            "objects": len(self.names),
            "names": list(self.names),
            "kinds": {name: self.structure.members(kind) for kind, name in self.kinds.items()},
            "usual_counts": self.usual_counts,
            "hierarchy": self.hierarchy,
            "found_in": [round(share, 3) for share in shares],
            "threshold": self.threshold,
            "tolerances": self.tolerances,
            "limits": {name: round(limit, 3) for name, limit in calibration.limits.items()},
            "calibration_photos": len(calibration.runs),
            "wanted_false_alarm_rate": wanted,
            "promised_false_alarm_rate": round(calibration.promised_rate, 4),
            "watched": {area.name: round(area.share, 3) for area in self.watched()},
            "notes": notes,
        }

    def facts(self) -> dict[str, Any]:
        facts = {"model": asdict(self.settings), "structure": asdict(self.structure), "names": list(self.names)}
        return facts | {
            "calibration": asdict(self.calibration),
            "levels": asdict(self.extractor.levels),
            "tuning": asdict(self.tuning),
        }

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, features: PointFinder | None = None) -> "SceneModel":
        facts, (extractor, tensors) = checkpoint.settings, cls.unpack(checkpoint, features)
        if facts.get("unfinished"):
            facts, tensors = upgraded(facts, tensors)
        extractor.levels = Levels(**facts["levels"])
        settings, structure = HsoSettings(**facts["model"]), Structure.from_json(facts["structure"])
        model = cls(
            extractor,
            settings,
            structure,
            facts["names"],
            Calibration(**facts["calibration"]),
            tensors,
            _without_folders(checkpoint.training),
            Tuning(**facts["tuning"]),
        )
        if "limits" not in model.record.get("self_test", {}):  # of format 2, which planted no faint faults
            model._forget_self_test("The model was saved by an earlier release")
        return model


def _without_folders(record: dict[str, Any]) -> dict[str, Any]:
    """Format 2 kept the training photos' absolute paths, which would reach rows and reports."""
    paths, text = [*record.get("good_photos", ()), *record.get("odd_photos", ())], json.dumps(record)
    for path, name in zip(paths, without_folders(paths), strict=True):
        text = text.replace(json.dumps(path)[1:-1], json.dumps(name)[1:-1])
    return dict(json.loads(text))
