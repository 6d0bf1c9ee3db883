"""A learnt scene."""

import copy
import itertools
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from numbers import Real
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from hstorch.errors import LearningError, SettingError
from hstorch.features.custom import PointFinder
from hstorch.features.points import Extractor, Features
from hstorch.hso.assessment import FAMILIES, Assessment, assess, propose
from hstorch.hso.calibration import absence_is_noticed, calibrate, calibration_scores
from hstorch.hso.extractors import restore_extractor
from hstorch.hso.findings import Judge
from hstorch.hso.naming import renamed
from hstorch.hso.overview import expectations, watched_areas
from hstorch.hso.results import Expectation, Finding, Tree, WatchedArea
from hstorch.hso.scene import Scene, Structure
from hstorch.hso.shots import Shots
from hstorch.hso.wording import listed
from hstorch.images.collection import Collection, Images
from hstorch.images.decoding import Photo
from hstorch.runtime.arrays import CPU
from hstorch.runtime.devices import frozen_float32
from hstorch.runtime.frozen import FrozenModule
from hstorch.runtime.job import Job
from hstorch.runtime.workers import Result
from hstorch.settings.features import FeatureSettings
from hstorch.settings.hso import CONTEXTS, HsoSettings
from hstorch.storage.checkpoint import Checkpoint

KIND = "hso"


class SceneModel(FrozenModule):
    """Made by `hstorch.learn_hso` or `hstorch.load`. Its buffers are the fields of Scene, and the one below."""

    calibration_scores: Tensor  # (photos, FAMILIES) of good photos, each scored as if unseen

    threshold = 1.0  # calibration scales each kind of anomaly, so that this suits them all

    def __init__(
        self,
        extractor: Extractor,
        settings: HsoSettings,
        structure: Structure,
        names: Sequence[str],
        tensors: dict[str, Tensor],
        record: dict[str, Any],
    ) -> None:
        super().__init__()
        self.extractor, self.settings, self.structure = extractor, settings, structure
        self.names, self.record = tuple(names), record
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor)
        self.learnt_from = int(self.scene.layout.of_scene.sum())
        self.calibration = calibrate(self.calibration_scores, self.learnt_from, settings)
        self.to(self.calibration_scores.device).eval()

    @property
    def scene(self) -> Scene:
        return Scene.of(self.structure, dict(self.named_buffers(recurse=False)))

    @property
    def hierarchy(self) -> Tree:
        return copy.deepcopy(self.structure.tree)

    def forward(self, images: Images, **job: Any) -> Tensor:
        """(batch,) Anomaly scores."""
        scores = [finding.anomaly_score for finding in self.stream(images, **job)]
        return torch.tensor(scores, dtype=self.like_output.dtype, device=self.device)

    def inspect(self, images: Images, *, keep_images: bool = True, **options: Any) -> list[Finding]:
        """A finding for each image, which keeps its photo for drawing. The options are those of `stream`."""
        return list(self.stream(images, keep_images=keep_images, **options))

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
        threshold = self.threshold if threshold is None else threshold
        if isinstance(threshold, bool) or not isinstance(threshold, Real) or not 0 <= threshold < math.inf:
            raise SettingError(f"threshold must be a number, at least 0, not {threshold!r}")
        settings = self.settings if min_visible is None else replace(self.settings, min_visible=min_visible)
        collection = Collection.of(images)
        with frozen_float32(self.device):
            judge = Judge.of(self.scene, self.names, self.calibration.limits, float(threshold), settings.min_visible)

        def findings(indices: list[int], photos: list[Photo], assessment: Assessment) -> list[Finding]:
            found = judge.findings([collection.names[index] for index in indices], photos, assessment)
            if not keep_images:
                return found
            kept = (Photo(photo.pixels.to(CPU), photo.width, photo.height) for photo in photos)
            return [replace(finding, image=photo) for finding, photo in zip(found, kept, strict=True)]

        return (finding for batch in self._assessed(collection, context, Job.of(**job), findings) for finding in batch)

    def _assessed(
        self, images: Collection, context: str, job: Job, then: Callable[[list[int], list[Photo], Assessment], Result]
    ) -> Iterator[Result]:
        scene, device = self.scene, self.device

        def work(indices: list[int], photos: list[Photo], features: Features) -> Result:
            shots = Shots.unseen(photos, features, self.extractor, scene.projection)
            candidates = propose(scene, shots, self.settings)
            return then(indices, photos, assess(scene, candidates, shots, context, self.settings))

        return job.process("Inspecting", images, self.extractor, device, work)

    def recalibrated(
        self, images: Images | None = None, *, false_alarm_rate: float | None = None, keep: bool = True, **job: Any
    ) -> "SceneModel":
        """A copy whose limits also rest on more good photos, or only on them unless `keep`; or that wants another rate.

        The photos must be new to the model: one that it has learnt from looks better than any later one will.
        """
        settings = (
            self.settings if false_alarm_rate is None else replace(self.settings, false_alarm_rate=false_alarm_rate)
        )
        scores, rejected = [self.calibration_scores] * keep, []
        if images is not None:
            collection, limits = Collection.of(images), torch.tensor(self.calibration.limits, device=self.device)
            for indices, rows in self._assessed(collection, "hso", Job.of(**job), _indices_and_scores):
                scores.append(rows)
                odd = ((rows > limits) | (rows < 0)).any(1).tolist()
                rejected += [collection.names[index] for index in itertools.compress(indices, odd)]
        if sum(int((each[:, 0] >= 0).sum()) for each in scores) < 3:
            raise LearningError("calibration needs at least three readable photos of this scene")
        model = self._changed(settings, self.names, torch.cat(scores))
        if rejected:
            pairs = zip(FAMILIES, self.calibration.limits, model.calibration.limits, strict=True)
            risen = ", ".join(f"{name} from {old:.2f} to {new:.2f}" for name, old, new in pairs if new > old)
            effect = f"Limits rose: {risen}. If those photos show faults, keep the earlier model." if risen else ""
            model.add_note(f"These photos were anomalous before recalibration: {listed(rejected)}. {effect}".strip())
        return model

    def add_note(self, note: str) -> None:
        self.record = self.record | {"notes": [*self.record["notes"], note]}

    def renamed(self, names: Mapping[Any, str] | Sequence[str]) -> "SceneModel":
        """A copy with other names: a list in the order of ids, or new names by id or by old name."""
        return self._changed(self.settings, renamed(self.names, names), self.calibration_scores)

    def _changed(self, settings: HsoSettings, names: Sequence[str], scores: Tensor) -> "SceneModel":
        tensors = self.scene.tensors() | {"calibration_scores": scores}
        return SceneModel(copy.deepcopy(self.extractor), settings, self.structure, names, tensors, self.record)

    def expectations(self) -> list[Expectation]:
        """For each fork of the hierarchy, the lowest first, where one child is expected given the other."""
        return expectations(self.scene, self.names)

    def watched(self) -> list[WatchedArea]:
        """For the backdrop and each object, where a change would be noticed."""
        return watched_areas(self.scene, self.names, self.calibration.limits[FAMILIES.index("changed")])

    def summary(self) -> dict[str, Any]:
        """Facts about the model and its training, ready for JSON."""
        calibration, wanted = self.calibration, self.settings.false_alarm_rate
        shares = [count / self.learnt_from for count in self.scene.layout.present.sum(0).tolist()]
        notes = list(self.record["notes"])
        if calibration.promised_rate > wanted:
            cause = f"{len(calibration.flagged)} of them would raise an alarm, so remove faulty ones or add good ones"
            if calibration.photos < (needed := math.ceil(1 / wanted) - 1):
                cause = f"that takes at least {needed} good photos"
            notes.append(
                f"{calibration.photos} photos can promise a false-alarm rate of {calibration.promised_rate:.1%}, not "
                f"the {wanted:.1%} wanted; {cause}."
            )
        for name, share in zip(self.names, shares, strict=True):
            if not absence_is_noticed(share, self.learnt_from, calibration):
                notes.append(f"{name} was found in {share:.0%} of the photos, so its absence alone raises no alarm.")
        return self.record | {
            "objects": len(self.names),
            "names": list(self.names),
            "hierarchy": self.hierarchy,
            "found_in": [round(share, 3) for share in shares],
            "threshold": self.threshold,
            "limits": {name: round(limit, 3) for name, limit in zip(FAMILIES, calibration.limits, strict=True)},
            "calibration_photos": calibration.photos,
            "wanted_false_alarm_rate": wanted,
            "promised_false_alarm_rate": round(calibration.promised_rate, 4),
            "watched": {area.name: round(area.share, 3) for area in self.watched()},
            "notes": notes,
        }

    def checkpoint(self) -> Checkpoint:
        # The weights are in the file, so the path that they came from says nothing, except about the user's disk.
        features = asdict(self.extractor.settings) | {"weights": None}
        settings = {"model": asdict(self.settings), "features": features, "structure": asdict(self.structure)}
        return Checkpoint(KIND, settings | {"names": list(self.names)}, dict(self.state_dict()), self.record)

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, features: PointFinder | None = None) -> "SceneModel":
        facts = checkpoint.settings
        extractor, tensors = restore_extractor(FeatureSettings(**facts["features"]), checkpoint.tensors, features)
        settings, structure = HsoSettings(**facts["model"]), Structure.from_json(facts["structure"])
        return cls(extractor, settings, structure, facts["names"], tensors, checkpoint.training)

    @property
    def model_id(self) -> str:
        return self.checkpoint().model_id

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> Path:
        """Writes model.safetensors into a folder, or to a path that ends in .safetensors."""
        return self.checkpoint().write(path, overwrite)


def _indices_and_scores(indices: list[int], _: list[Photo], assessment: Assessment) -> tuple[list[int], Tensor]:
    return indices, calibration_scores(assessment)
