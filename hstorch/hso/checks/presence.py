"""Objects that are absent, or there once too often."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hstorch.anomaly.bank import FAR
from hstorch.anomaly.check import Check, Evidence, Region
from hstorch.anomaly.tokens import RESTLESS, Arrangement
from hstorch.hso.checks.traces import Traces
from hstorch.hso.localise.observation import Observation, extra_instances
from hstorch.ops.statistics import mean_of
from hstorch.runtime.arrays import lazily

RARE = 1.9  # nats: an absence or an extra instance raises an alarm if under 15% of the training photos had it


@dataclass(frozen=True)
class _RareEvent(Check[Observation]):
    """Scores an event by minus the log of how often training showed it, in units of RARE."""

    photos: int  # that the scene was learnt from

    def ceiling(self) -> float:
        """What training never showed always counts, or a hand over one object would excuse the loss of any other."""
        return max(1.0, 0.95 * surprise(0, self.photos))


@dataclass(frozen=True)
class Missing(_RareEvent):
    name = "missing"

    gone: Tensor  # (P, O) in training
    traces: Traces | None

    def __call__(self, seen: Observation) -> Evidence:
        absence = seen.absence(self.gone) / RARE
        if self.traces is not None:  # that the points missed an object in training doesn't excuse its plain loss
            vanished = seen.absence(self.gone & self.traces.vanished) / RARE
            absence = torch.where(self.traces(seen), vanished, absence)
        return Evidence(absence.amax(1), partial(_missing, seen, lazily(absence)))


@dataclass(frozen=True)
class AllMissing(Check[Observation]):
    """Objects that may each be absent, but not all at once."""

    name = "all_missing"

    gone: Tensor

    def __call__(self, seen: Observation) -> Evidence:
        absence = seen.absence(self.gone) / RARE
        score = absence.sum(1) / 2
        return Evidence(score, partial(_missing, seen, lazily(score[:, None] * (absence > 0))))


class Duplicate(_RareEvent):
    name = "duplicate"

    def __call__(self, seen: Observation) -> Evidence:
        layout = seen.scene.layout
        extra, extras = extra_instances(seen.candidates, seen.chosen, seen.scene.structure)
        residual = (
            layout.surprise(layout.extras >= extras[:, None], seen.held_out, layout.rank - 1) * (extras > 0) / RARE
        )
        if (
            seen.tokens is not None
        ):  # a look-alike that good photos have there too is no extra, though it wasn't matched
            distance = Arrangement.distance(seen.matches, min(layout.rank, seen.matches.local.shape[1]))[:, None]
            on = extra.covers(seen.patches.places[:, None], 0.8) & (distance < FAR)
            residual = residual * (~on.any(2) | (mean_of(distance, on) > RESTLESS))
        scores, boxes = lazily(residual), lazily(extra.boxes)

        def regions(row: int, _: float) -> Iterator[Region]:
            for number, score in enumerate(scores()[row].tolist()):
                text = f"there is one more of {seen.called(number)} than usual"
                yield Region("duplicate", (number,), tuple(boxes()[row, number].tolist()), text, score)

        return Evidence(residual.amax(1), regions)


def surprise(times: float, photos: int) -> float:
    """The score of an event that so many of the training photos showed."""
    return -math.log((times + 0.5) / (photos + 1)) / RARE


def _missing(seen: Observation, scores: Callable[[], NDArray[Any]], row: int, least: float) -> Iterator[Region]:
    for number in np.flatnonzero(scores()[row] > least).tolist():
        expected, text = seen.host.expected(row, number, seen.host.at_fault(row)), f"{seen.called(number)} is missing"
        yield Region("missing", (number,), expected, text, float(scores()[row, number]), expected)
