"""A detector's objects in the grids that learning keeps on the host."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hstorch.images.resizing import padded
from hstorch.ops.batch import alike
from hstorch.ops.flat import flattened, rebuilt
from hstorch.rules.regions.detector import Detector
from hstorch.rules.regions.foreground import per_token
from hstorch.rules.regions.grid import Grid
from hstorch.rules.regions.grids import Grids
from hstorch.runtime.arrays import CPU, each_tensor, sent, to_torch
from hstorch.settings.rules import RuleSettings, SolverSettings

TOKENS = 2**17  # that a GPU parses at once, with their padding


@dataclass(frozen=True)
class Instance:
    """As a row of Instances."""

    tokens: Tensor  # (n,) indices into the flat grid
    gain: float
    strength: float
    vector: Tensor
    contrast: float


@dataclass(frozen=True)
class Finder:
    settings: RuleSettings
    solver: SolverSettings
    device: torch.device

    def __call__(
        self, detector: Detector, grids: Sequence[Grid], fines: Sequence[Tensor] | None = None, shuffle: bool = False
    ) -> list[list[Instance]]:
        """Each photo's, the strongest first. `fines` are their foregrounds, if those are known."""
        device, found = self.device, [list[Instance]() for _ in grids]
        if device.type != "cpu":
            detector = rebuilt(Detector, each_tensor(lambda each: sent(each, device), flattened(detector)))
        for some in alike([grid.shape for grid in grids], operator.mul, TOKENS * (device.type != "cpu")):
            batch = Grids.stack([grids[number] for number in some], device)
            fine = detector.foreground(batch) if fines is None else padded([fines[n][None] for n in some], device)[:, 0]
            batch = batch.shuffled(per_token(fine) > 0.5) if shuffle else batch
            objects = detector.detect(batch, fine, None, self.settings, self.solver).instances
            photo, y, x = np.unravel_index(objects.token, batch.attention.shape)
            tokens = to_torch(y * np.array(batch.shapes)[photo, 1] + x, CPU).split(objects.area.tolist())
            columns = objects.gain.tolist(), objects.strength.tolist(), to_torch(objects.vector, CPU)
            for number, each in zip(
                objects.photo, map(Instance, tokens, *columns, objects.contrast.tolist()), strict=True
            ):
                found[some[number]].append(each)
        return found
