"""Too few or too many of a kind, scored by minus the log of how often training had as few or as many."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hstorch.anomaly.check import Check, Evidence, Region
from hstorch.anomaly.runs import is_held_out, log_frequency
from hstorch.hso.checks.traces import Traces
from hstorch.hso.localise.observation import Observation
from hstorch.hso.messages import counted
from hstorch.hso.naming import kind_names
from hstorch.ops.constants import kept
from hstorch.ops.flat import saved
from hstorch.runtime.arrays import lazily, to_numpy

RARE = 1.9  # nats: a count raises an alarm if under 15% of the training photos had as few, or as many


@dataclass(frozen=True)
class Tally:
    """The objects of the training photos."""

    gone: Tensor = saved("gone")  # (P, O)
    extras: Tensor = saved("extras")  # (P, O) instances beyond those of a kind's objects, with its first one
    of_scene: Tensor = saved("of_scene")  # (P,) a stray photo says nothing about how often each is there
    ignored: int = 0  # photos that can't vouch for an extra instance
    stated: Tensor | None = None  # (O,) the objects whose count the user has stated, which overrules these

    def surprise(self, happened: Tensor, held_out: Tensor, ignored: int = 0) -> Tensor:
        """(B, O) In units of RARE, for an event that some training photos (B, P, O) showed."""
        barred = is_held_out(torch.arange(len(self.gone), device=held_out.device), held_out)
        surprise = -log_frequency(happened, self.of_scene, barred, ignored) / RARE
        return surprise if self.stated is None else surprise * ~self.stated

    def absence(self, seen: Observation) -> Tensor:
        """(B, O) The surprise of each absent object."""
        return self.surprise(self.gone, seen.held_out) * ~seen.present

    @kept
    def counts(self) -> NDArray[Any]:
        """(P', O) On the host."""
        return to_numpy((~self.gone + self.extras)[self.of_scene])

    def usual(self, members: list[int]) -> int:
        """The commonest count of a kind."""
        return int(np.bincount(self.counts()[:, members].sum(1), minlength=1).argmax())

    def text(self, seen: Observation, row: int, kind: int) -> str:
        structure = seen.scene.structure
        usual = self.usual(structure.members(kind))
        return f"{counted(seen.count(row, kind), kind_names(seen.names, structure.kinds)[kind])}, and usually {usual}"


@dataclass(frozen=True)
class _Count(Check[Observation]):
    tally: Tally

    def ceiling(self) -> float:
        """What training never showed always counts, or a hand over one object would excuse the loss of any other."""
        return max(1.0, 0.95 * surprise(0, len(self.tally.counts())))

    def _missing(
        self, seen: Observation, scores: Callable[[], NDArray[Any]], row: int, least: float
    ) -> Iterator[Region]:
        structure = seen.scene.structure
        for number in np.flatnonzero(scores()[row] > least).tolist():
            kind, score = structure.kinds[number], float(scores()[row, number])
            if number >= structure.placed and len(structure.members(kind)) > 1:
                yield Region("count", (kind,), None, self.tally.text(seen, row, kind), score)
                continue
            expected, text = (
                seen.host.expected(row, number, seen.host.at_fault(row)),
                f"{seen.called(number)} is missing",
            )
            if number == 0 < len(rigid := seen.scene.rigid) and seen.host.present[row, len(rigid) :].any():
                text = f"much of {seen.called(number)} is missing"  # since some of its components are there
            if len(structure.members(kind)) > 1:
                text += f": {self.tally.text(seen, row, kind)}"
            yield Region("missing", (number,), expected, text, score, expected)


@dataclass(frozen=True)
class Missing(_Count):
    name = "missing"
    traces: Traces | None

    def __call__(self, seen: Observation) -> Evidence:
        absence = self.tally.absence(seen)
        if self.traces is not None:  # that the points missed an object in training doesn't excuse its plain loss
            vanished = self.tally.surprise(self.tally.gone & self.traces.vanished, seen.held_out)
            absence = torch.where(self.traces(seen), vanished, absence)
        return Evidence(absence.amax(1), partial(self._missing, seen, lazily(absence)))


class AllMissing(_Count):
    """Objects that may each be absent, but not all at once."""

    name = "all_missing"

    def ceiling(self) -> float:
        return math.inf

    def __call__(self, seen: Observation) -> Evidence:
        absence = self.tally.absence(seen) * ~seen.scene.is_component
        score = absence.sum(1) / 2
        return Evidence(score, partial(self._missing, seen, lazily(score[:, None] * (absence > 0))))


class Duplicate(_Count):
    name = "duplicate"

    def __call__(self, seen: Observation) -> Evidence:
        (spare, extras), tally, structure = seen.extras, self.tally, seen.scene.structure
        residual = tally.surprise(tally.extras >= extras[:, None], seen.held_out, tally.ignored) * (extras > 0)
        scores, boxes = lazily(residual), lazily(seen.scene.appearance.boxes(spare))

        def regions(row: int, least: float) -> Iterator[Region]:
            for number in np.flatnonzero(scores()[row] > least).tolist():
                kind, loose = structure.kinds[number], number >= structure.placed
                text = f"there is one more of {seen.called(number)} than usual"
                if loose or seen.count(row, kind) > 2:
                    text = tally.text(seen, row, kind)
                box, score = tuple(boxes()[row, number].tolist()), float(scores()[row, number])
                yield Region("count" if loose else "duplicate", (number,), box, text, score)

        return Evidence(residual.amax(1), regions)


def miscounted(seen: Observation, row: int, counts: Mapping[str, Sequence[int]], score: float) -> Iterator[Region]:
    """Against the least and the most that the user has stated, by a kind's id."""
    structure = seen.scene.structure
    for key, (least, most) in counts.items():
        if not least <= (count := seen.count(row, kind := int(key))) <= most:
            absent = [n for n in structure.members(kind) if n < structure.placed and not seen.host.present[row, n]]
            box = seen.host.expected(row, absent[0], seen.host.at_fault(row)) if absent and count < least else None
            name, wanted = (
                kind_names(seen.names, structure.kinds)[kind],
                least if least == most else f"{least} to {most}",
            )
            yield Region("count", (kind,), box, f"{counted(count, name)}, and there must be {wanted}", score, box)


def surprise(times: float, photos: int) -> float:
    """The score of an event that so many of the training photos showed."""
    return -math.log((times + 0.5) / (photos + 1)) / RARE
