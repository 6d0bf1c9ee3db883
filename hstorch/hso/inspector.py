"""A scene with its checks."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, TypeVar

import torch
from torch import Tensor

from hstorch.anomaly.calibration import without
from hstorch.anomaly.check import Check, Evidence
from hstorch.anomaly.patches import colours_of
from hstorch.anomaly.quality import Exposure, Focus, OtherScene
from hstorch.anomaly.tokens import TOKEN_CHECKS
from hstorch.features.backbone import Backbone
from hstorch.features.base import Extractor
from hstorch.hso.batch import PhotoBatch
from hstorch.hso.checks.changes import Changed
from hstorch.hso.checks.counts import AllMissing, Duplicate, Missing, Tally
from hstorch.hso.checks.looks import GROUND, CloseUp, Dense, TokenCheck
from hstorch.hso.checks.placement import Misplaced, Turned
from hstorch.hso.checks.reference import ReferenceModel
from hstorch.hso.checks.taught import Exemplars, Taught
from hstorch.hso.checks.traces import Traces
from hstorch.hso.hierarchy.structure import Structure
from hstorch.hso.localise.host import PREDICTABLE
from hstorch.hso.localise.observation import Observation
from hstorch.hso.localise.proposals import propose
from hstorch.hso.localise.scene import Scene
from hstorch.images.decoding import Photo
from hstorch.ops.flat import flattened, rebuilt, saved
from hstorch.settings.hso import HsoSettings

Record = TypeVar("Record")


@dataclass(frozen=True)
class Inspector:
    scene: Scene
    references: tuple[ReferenceModel, ...]  # of the pixels, without tokens
    dense: Dense | None
    settings: HsoSettings
    tally: Tally = saved("")
    symmetric: Tensor = saved("symmetric")  # (O,)
    quality: Tensor | None = saved("quality")  # (4,) of a usual photo; None without pixels, and in format 1
    traces: Traces | None = saved("traces")  # for objects that have pixels and no tokens; not in format 1
    exemplars: Exemplars | None = saved("exemplars")  # of taught faults

    @cached_property
    def checks(self) -> list[Check[Any]]:
        """A new check is one more item here."""
        checks: list[Check[Any]] = [] if self.quality is None else [Exposure(self.quality), Focus(self.quality)]
        if objects := len(self.scene.appearance):
            checks += [Missing(self.tally, self.traces), AllMissing(self.tally), Duplicate(self.tally)]
        if self.scene.structure.placed:
            checks += [Misplaced(self.references, self.settings), Turned()]
        if self.dense is None:
            return [*checks, Changed(self.references, self.settings)]
        # On a texture, what is absent from a place and what goes with what would only add noise.
        looks = itertools.starmap(TokenCheck, list(TOKEN_CHECKS.items())[: None if objects else 2])
        checks += [TokenCheck(GROUND, None)] * (self.scene.things is not None)
        return [*checks, OtherScene(self.dense.whole), *looks, *filter(None, [self.taught])]

    @cached_property
    def taught(self) -> Taught | None:
        return Taught(self.exemplars, self.dense.memories) if self.exemplars and self.dense else None

    @cached_property
    def still(self) -> bool:
        """Whether the photos have pixels that keep still, so that a user expects them to be watched."""
        scene = self.scene
        steady = scene.layout.log_area[:, -1] < PREDICTABLE
        fixed = bool(steady.all() if scene.structure.backdrop is None else steady[scene.structure.backdrop])
        return fixed and (not len(scene.appearance) or bool((scene.appearance.usual_agreement > 0).any()))

    def observe(
        self, names: Sequence[str], batch: PhotoBatch, photos: Sequence[Photo], extractor: Extractor, context: str
    ) -> Observation:
        scene, dense, batch = self.scene, self.dense, batch.in_region(self.scene.structure.region)
        proposals = propose(scene, batch, self.settings)
        if dense is None:
            return Observation.of(scene, names, batch, proposals, context, self.settings)
        assert batch.grid is not None and isinstance(extractor, Backbone)
        patches = dense.whole.encoder(batch.grid, colours_of(batch.grid.cells, batch.pixels))
        if dense.support is not None:
            weighed = dense.support.weighed(
                proposals.candidates, scene.rigid, dense.whole.bank, patches, batch.held_out
            )
            proposals = replace(proposals, candidates=weighed)
        seen = Observation.of(scene, names, batch, proposals.with_components(scene, batch), context, self.settings)
        return replace(seen, looks=dense.looks(seen, scene.judged(seen.chosen, patches), photos, extractor))

    def evidence(self, seen: Observation) -> dict[str, Evidence]:
        return {check.name: check(seen) for check in self.checks}

    def tensors(self) -> dict[str, Tensor]:
        records: dict[str, Any] = {f"layer{number}": each for number, each in enumerate(self.references)}
        if self.dense is not None:
            records |= {"dense": self.dense} | {f"close{number}": e for number, e in enumerate(self.dense.close_ups)}
        tensors = flattened(self.scene) | flattened(self)
        return tensors | {key: t for prefix, each in records.items() for key, t in flattened(each, prefix).items()}

    @classmethod
    def of(cls, structure: Structure, tensors: Mapping[str, Tensor], settings: HsoSettings) -> Self:
        def numbered(kind: type[Record], name: str) -> tuple[Record, ...]:
            count = len({key.partition("_")[0] for key in tensors if key.startswith(name)})
            return tuple(rebuilt(kind, tensors, f"{name}{number}") for number in range(count))

        scene, references, dense = rebuilt(Scene, tensors, structure=structure), numbered(ReferenceModel, "layer"), None
        if "dense_close" in tensors:
            dense = rebuilt(Dense, tensors, "dense", close_ups=numbered(CloseUp, "close"))
        return rebuilt(cls, tensors, scene=scene, references=references, dense=dense, settings=settings)


def calibration_scores(seen: Observation, evidence: Mapping[str, Evidence]) -> dict[str, Tensor]:
    """(B,) by check. A photo without the objects is anomalous whatever the limits, which -1 marks."""
    return without({name: each.score for name, each in evidence.items()}, seen.out_of_distribution)


def joined_scores(parts: Sequence[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


def stored_scores(scores: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"scores_{name}": each for name, each in scores.items()}
