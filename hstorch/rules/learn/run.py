"""One training run: its checked inputs, and what learning over points and over regions have in common."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hstorch.features.base import Extractor
from hstorch.images.collection import Collection
from hstorch.images.names import without_folders
from hstorch.ops.repeats import repeats_note
from hstorch.pipeline import Job
from hstorch.rules.clusters import Count, fit_clusters
from hstorch.runtime.arrays import CPU, to_numpy, to_torch
from hstorch.runtime.workers import Workers
from hstorch.settings.rules import RuleSettings, SolverSettings
from hstorch.storage.state import State

MAX_HELD_OUT = 500


@dataclass(frozen=True)
class Run:
    images: Collection
    extractor: Extractor
    settings: RuleSettings
    solver: SolverSettings
    clusters: Count | None
    seed: int
    device: torch.device
    job: Job
    workers: Workers
    state: State

    @property
    def images_drawn(self) -> int:
        return min(len(self.images), self.settings.max_images)

    @property
    def fewest_distinct(self) -> int:
        """With fewer distinct images than this, the repeats are kept."""
        return 0 if isinstance(self.clusters, str) else self.clusters or 0

    def generator(self, step: int) -> torch.Generator:
        """Each step has its own stream, so that a resumed run needs none of the earlier ones."""
        return _generator(self.seed, step)

    def held_out(self, images: int) -> Tensor:
        """(images,) The same images whatever the seed, so that the runs of a sweep can be compared."""
        count = min(int(self.settings.held_out * images), MAX_HELD_OUT)
        return torch.randperm(images, generator=_generator(0, 0), device=CPU) < count

    def cluster_centres(self, embeddings: Tensor) -> Tensor:
        """(clusters, D) For the training images' embeddings (B, D); no rows if none were asked for."""
        if self.clusters is None:
            return embeddings[:0].clone()
        return to_torch(fit_clusters(to_numpy(embeddings), self.clusters, self.seed), embeddings.device)

    def record(
        self, images: int, curve: Sequence[Sequence[float]], score: Tensor, repeats: Mapping[int, int]
    ) -> dict[str, Any]:
        """Figures about the run, ready for JSON.

        `curve` has each iteration's rules, gain and parts; `score` (1,) or (0,) is the held-out score; and `repeats`
        maps the index of each image that was left out to that of the one that it repeats.
        """
        names, notes = without_folders(self.images.names), []
        named = {names[repeat]: names[original] for repeat, original in repeats.items()}
        held_out_score = round(float(score), 2) if len(score) else None
        if len(names) > self.settings.max_images:
            notes.append(f"Learnt from a random {images} of the {len(names)} images; model.max_images sets that.")
        if repeats:
            notes.append(repeats_note(named))
        if held_out_score is not None and held_out_score <= 0:
            notes.append("The rules explained nothing in the held-out images, so they may be chance; add more images.")
        points = [
            {"iteration": step, "rules": round(rules), "gain": round(gain, 2), "parts": round(parts, 2)}
            for step, (rules, gain, parts) in enumerate(curve)
        ]
        figures = {"images": images, "seed": self.seed, "held_out_score": held_out_score, "curve": points}
        return figures | {"repeats": named, "notes": notes}


def _generator(seed: int, step: int) -> torch.Generator:
    return torch.Generator(CPU).manual_seed(int(np.random.SeedSequence([int(seed), step]).generate_state(1)[0]))
