"""A scene with its checks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from hstorch.anomaly.check import Check, Evidence
from hstorch.anomaly.composition import Composition
from hstorch.anomaly.quality import Exposure, Focus, OtherScene
from hstorch.anomaly.tokens import Absence, Appearance, Arrangement, CoOccurrence
from hstorch.hso.batch import PhotoBatch
from hstorch.hso.checks.changes import Changed, PooledChanged
from hstorch.hso.checks.counts import Count
from hstorch.hso.checks.mismatch import Mismatch
from hstorch.hso.checks.placement import Misplaced, Turned
from hstorch.hso.checks.presence import AllMissing, Duplicate, Missing
from hstorch.hso.checks.reference import ReferenceModel
from hstorch.hso.checks.traces import Traces
from hstorch.hso.hierarchy.structure import Structure
from hstorch.hso.localise.memory import TokenMemory
from hstorch.hso.localise.observation import Observation, propose
from hstorch.hso.localise.scene import Scene
from hstorch.ops.flat import flattened, rebuilt, saved
from hstorch.settings.hso import HsoSettings


@dataclass(frozen=True)
class Dense:
    """What is learnt from tokens."""

    memory: TokenMemory = saved("memory")
    appearance: Appearance = saved("appearance")
    arrangement: Arrangement = saved("arrangement")
    absence: Absence = saved("absence")
    co_occurrence: CoOccurrence = saved("co_occurrence")
    composition: Composition | None = saved("composition")


@dataclass(frozen=True)
class Inspector:
    scene: Scene
    references: tuple[ReferenceModel, ...]
    settings: HsoSettings
    gone: Tensor = saved("gone")  # (P, O) the training photos without each object
    symmetric: Tensor = saved("symmetric")  # (O,)
    quality: Tensor | None = saved("quality")  # (4,) of a usual photo; None without pixels, and in format 1
    dense: Dense | None = saved("dense")
    traces: Traces | None = saved("traces")  # for objects that have pixels and no tokens; not in format 1

    @cached_property
    def checks(self) -> list[Check[Any]]:
        """A new check is one more item here."""
        photos, shared, dense = int(self.scene.layout.of_scene.sum()), (self.references, self.settings), self.dense
        checks: list[Check[Any]] = []
        if self.quality is not None:
            checks += [Exposure(self.quality), Focus(self.quality)]
        if len(self.scene.appearance):
            checks += [
                Missing(photos, self.gone, self.traces),
                AllMissing(self.gone),
                Misplaced(*shared),
                Turned(),
                Duplicate(photos),
            ]
        if dense is None:
            return [*checks, Changed(*shared)]
        checks += [OtherScene(dense.appearance), dense.appearance, dense.arrangement]
        if dense.composition is None:  # while odd photos are sought
            return [*checks, dense.absence, dense.co_occurrence]
        if is_texture(self.scene, dense):
            return checks
        checks += [dense.absence, dense.co_occurrence, dense.composition]
        if (objects := len(self.scene.appearance) + len(self.component_areas)) > 1:
            checks.append(Mismatch(dense.co_occurrence, objects))
        if dense.memory.shapes is not None:
            checks.append(Count(dense.memory.shapes, dense.memory.bank.sources))
        return [*checks, PooledChanged(*shared)] if self.references else checks

    @cached_property
    def component_areas(self) -> list[float]:
        """Each component's usual area, in tokens."""
        shapes = None if self.dense is None else self.dense.memory.shapes
        return [] if shapes is None else shapes.area.quantile(0.5, 0).tolist()

    @cached_property
    def blind(self) -> bool:
        """Whether a model from before the self-test has a still scene, and would notice no change to it."""
        appearance = self.scene.appearance
        still = self.scene.structure.backdrop is not None or len(appearance) == 1
        return self.quality is None and still and not self.references and bool((appearance.usual_agreement > 0).any())

    def observe(self, names: Sequence[str], batch: PhotoBatch, context: str) -> Observation:
        seen = Observation.of(
            self.scene, names, batch, propose(self.scene, batch, self.settings), context, self.settings
        )
        if self.dense is None:
            return seen
        return seen.with_tokens(self.dense.memory.view(batch, seen.chosen, self.scene), self.dense.memory)

    def evidence(self, seen: Observation) -> dict[str, Evidence]:
        return {check.name: check(seen) for check in self.checks}

    def tensors(self) -> dict[str, Tensor]:
        tensors = flattened(self.scene) | flattened(self)
        for number, model in enumerate(self.references):
            tensors |= flattened(model, f"layer{number}")
        return tensors

    @classmethod
    def of(cls, structure: Structure, tensors: Mapping[str, Tensor], settings: HsoSettings) -> Self:
        count = sum(key.startswith("layer") and key.endswith("_owner") for key in tensors)
        references = tuple(rebuilt(ReferenceModel, tensors, f"layer{number}") for number in range(count))
        scene = rebuilt(Scene, tensors, structure=structure)
        return rebuilt(cls, tensors, scene=scene, references=references, settings=settings)


def is_texture(scene: Scene, dense: Dense) -> bool:
    """Without objects or components, the checks on what is absent, how much and with what would only add noise."""
    return not len(scene.appearance) and dense.memory.segmenter is None


def calibration_scores(seen: Observation, evidence: Mapping[str, Evidence]) -> dict[str, Tensor]:
    """(B,) by check. A photo without the objects is anomalous whatever the limits, which -1 marks."""
    return {name: each.score.masked_fill(seen.out_of_distribution, -1) for name, each in evidence.items()}


def joined_scores(parts: Sequence[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


def stored_scores(scores: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"scores_{name}": each for name, each in scores.items()}
