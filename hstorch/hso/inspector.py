"""A scene with its checks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from hstorch.anomaly.check import Check, Evidence
from hstorch.hso.checks.changes import Changed
from hstorch.hso.checks.placement import Misplaced, Turned
from hstorch.hso.checks.presence import AllMissing, Duplicate, Missing
from hstorch.hso.checks.reference import ReferenceModel
from hstorch.hso.hierarchy.structure import Structure
from hstorch.hso.localise.observation import Observation
from hstorch.hso.localise.scene import Scene
from hstorch.ops.flat import flattened, rebuilt
from hstorch.settings.hso import HsoSettings


@dataclass(frozen=True)
class Inspector:
    scene: Scene
    references: tuple[ReferenceModel, ...]
    settings: HsoSettings

    @cached_property
    def checks(self) -> list[Check[Observation]]:
        """A new check is one more item here."""
        photos, shared = int(self.scene.layout.of_scene.sum()), (self.references, self.settings)
        return [Missing(photos), AllMissing(), Misplaced(*shared), Turned(), Duplicate(photos), Changed(*shared)]

    def evidence(self, seen: Observation) -> dict[str, Evidence]:
        return {check.name: check(seen) for check in self.checks}

    def tensors(self) -> dict[str, Tensor]:
        tensors = flattened(self.scene)
        for number, model in enumerate(self.references):
            tensors |= flattened(model, f"layer{number}")
        return tensors

    @classmethod
    def of(cls, structure: Structure, tensors: Mapping[str, Tensor], settings: HsoSettings) -> Self:
        count = sum(key.startswith("layer") and key.endswith("_owner") for key in tensors)
        references = tuple(rebuilt(ReferenceModel, tensors, f"layer{number}") for number in range(count))
        return cls(rebuilt(Scene, tensors, structure=structure), references, settings)


def calibration_scores(seen: Observation, evidence: Mapping[str, Evidence]) -> dict[str, Tensor]:
    """(B,) by check. A photo of another scene is anomalous whatever the limits, which -1 marks."""
    return {name: each.score.masked_fill(seen.out_of_distribution, -1) for name, each in evidence.items()}


def joined_scores(parts: Sequence[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


def stored_scores(scores: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"scores_{name}": each for name, each in scores.items()}
