"""A learnt scene, and how it inspects."""

import copy
import itertools
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, Self

import torch
from torch import Tensor

from hstorch.anomaly.calibration import COMBINED, Calibration
from hstorch.errors import SettingError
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
from hstorch.hso.inspector import Inspector
from hstorch.hso.localise.observation import Observation
from hstorch.hso.localise.scene import Scene
from hstorch.hso.messages import BLIND
from hstorch.hso.naming import kind_names
from hstorch.hso.results import Expectation, Finding, Tree, WatchedArea
from hstorch.hso.tuning import Tuning, checked_threshold
from hstorch.hso.upgrade import upgraded
from hstorch.images.collection import Images, Source, as_batch, in_full_batches, sources_of
from hstorch.images.decoding import Photo, on_host, relit, within
from hstorch.images.levels import Levels
from hstorch.images.names import without_folders
from hstorch.model import LearntModel
from hstorch.ops.flat import rebuilt
from hstorch.pipeline import Job
from hstorch.settings.hso import CONTEXTS, HsoSettings
from hstorch.storage.checkpoint import Checkpoint

BLIND_BELOW, BUSY_BELOW = 0.005, 0.5  # watched shares of an area


class LearntScene(LearntModel):
    """Its buffers are an Inspector and the scores of good photos."""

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
        def built() -> Inspector:
            inspector = Inspector.of(self.structure, self.tensors, self.settings)
            if not self.tuning.counts:
                return inspector
            stated = torch.tensor(
                [str(kind) in self.tuning.counts for kind in self.structure.kinds], device=self.device
            )
            return replace(inspector, tally=replace(inspector.tally, stated=stated))

        return self.derived("inspector", built)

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

    @property
    def kept_faults(self) -> dict[str, Photo]:
        """The taught photos, by name. Every change is tested on them."""
        copies = rebuilt(GoodPhotos, self.tensors, "faulty").photos() if self.tuning.faults else []
        return {fault.name: self.extractor.again(copy) for fault, copy in zip(self.tuning.faults, copies, strict=True)}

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
        judge, options = self.judge(threshold, min_visible), Job.of(**job)

        def findings(sources: list[Source], photos: list[Photo]) -> list[Finding]:
            found = self.findings([each.name for each in sources], photos, judge, context, options)
            shown = on_host(photos) if keep_images else [None] * len(photos)
            return [replace(e, time=s.time, image=photo) for e, s, photo in zip(found, sources, shown, strict=True)]

        batches = options.read("Inspecting", sources_of(images), self.extractor, self.device, findings)
        return itertools.chain.from_iterable(batches)

    def judge(self, threshold: float | None = None, min_visible: float | None = None) -> Judge:
        threshold = self.threshold if threshold is None else checked_threshold(threshold)
        settings = self.settings if min_visible is None else replace(self.settings, min_visible=min_visible)
        calibration = self.tuning.applied(self.calibration)
        return Judge(self.inspector, calibration, threshold, settings.min_visible, self.blind, self.tuning)

    def findings(self, names: list[str], photos: list[Photo], judge: Judge, context: str, job: Job) -> list[Finding]:
        """For one batch."""
        (conditions, seen), good = self.observed(photos, context, job), list(self.good_photos)
        found = judge.findings(names, photos, conditions, seen, self.inspector.evidence(seen))
        return [
            replace(e, nearest=good[shot.nearest] if good else None) for e, shot in zip(found, conditions, strict=True)
        ]

    def conditions(self, photos: Sequence[Photo]) -> list[Conditions]:
        """How each photo was taken."""
        if good := list(self.good_photos.values()):
            busy = min(self._watched_shares, default=1) < BUSY_BELOW
            return self.derived("usual", lambda: UsualConditions(good, self.structure.region, busy))(photos)
        if not (references := self.inspector.references):
            return [Conditions(0)] * len(photos)
        # Format 1 keeps no photos. The backdrop's usual look has their light and colours, though not their shape.
        picture = Photo((references[0].reference * 255).clamp(0, 255).byte(), 1, 1)
        usual = self.derived("usual", lambda: UsualConditions([picture], self.structure.region, covers=False))
        return [Conditions(0, grey=each.grey, light=each.light, level=each.level) for each in usual(photos)]

    def observed(
        self, photos: Sequence[Photo], context: str, job: Job, held_out: Tensor | None = None
    ) -> tuple[list[Conditions], Observation]:
        """How each photo was taken, and what is in it; without what is `held_out` (B, 3) for it."""
        inspector, extractor, conditions = self.inspector, self.extractor, self.conditions(photos)
        if inspector.dense is not None:  # the check on pixels fits its own light
            photos = within(relit(photos, [shot.gain for shot in conditions]), extractor.region)
        features = job.features(extractor, photos, self.device)
        batch = PhotoBatch.unseen(photos, features, extractor.image_size, inspector.scene.projection)
        batch = batch if held_out is None else replace(batch, held_out=held_out)
        return conditions, inspector.observe(self.names, batch, photos, extractor, context)

    def add_note(self, note: str) -> None:
        self.record = self.record | {"notes": [*self.record["notes"], note]}

    def changed(self, tensors: Mapping[str, Tensor] = {}, record: Mapping[str, Any] = {}, **others: Any) -> Self:
        """An untested copy, with some tensors and entries of the record replaced, and any of the other arguments."""
        kept = {name: getattr(self, name) for name in ("settings", "structure", "names", "calibration", "tuning")}
        own: dict[str, Any] = {"tensors": {**self.tensors, **tensors}, "record": {**self.record, **record}}
        return type(self)(copy.deepcopy(self.extractor), **kept | own | others)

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
            if self.tuning.faults and Tuning().loosens(self.tuning):
                cause = "the limit was lowered to catch the taught faults"
            elif (runs := len(set(calibration.runs))) < (needed := math.ceil(1 / wanted) - 1):
                cause = f"that takes at least {needed} good photos"
                if runs < len(calibration.runs):
                    cause += f", and frames that are so alike count as {runs}, so film for longer"
            notes.append(
                f"{len(calibration.runs)} photos can promise a false-alarm rate of {calibration.promised_rate:.1%}, "
                f"not the {wanted:.1%} wanted; {cause}."
            )
        unless = "" if inspector.traces is None else ", unless its colours are gone too"
        for name, share, kind in zip(self.names, shares, self.structure.kinds, strict=False):
            excused = surprise((1 - share) * len(present), len(present)) <= calibration.limits[Missing.name]
            if excused and str(kind) not in self.tuning.counts:
                notes.append(
                    f"{name} was found in {share:.0%} of the photos, so its absence alone raises no alarm{unless}."
                )
        if Tuning().loosens(self.tuning) and not (self.tuning.faults and self.threshold >= 1):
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
            "expected_counts": {self.kinds[int(kind)]: pair for kind, pair in self.tuning.counts.items()},
            "faults": {each.name: each.label for each in self.tuning.faults},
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
    def from_checkpoint(cls, checkpoint: Checkpoint, features: PointFinder | None = None) -> Self:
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
        if "trial_ends" not in tensors and model.record.pop("self_test", None):  # format 2 planted no faint faults
            model.add_note("The model was saved by an earlier release, so its self-test no longer holds.")
        return model


def _without_folders(record: dict[str, Any]) -> dict[str, Any]:
    """Format 2 kept the training photos' absolute paths, which would reach rows and reports."""
    paths, text = [*record.get("good_photos", ()), *record.get("odd_photos", ())], json.dumps(record)
    for path, name in zip(paths, without_folders(paths), strict=True):
        text = text.replace(json.dumps(path)[1:-1], json.dumps(name)[1:-1])
    return dict(json.loads(text))
