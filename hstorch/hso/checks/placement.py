"""Objects at a place or an angle that training never showed."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hstorch.anomaly.check import Bounds, Check, Evidence, Region
from hstorch.hso.checks.alignment import Placement
from hstorch.hso.checks.reference import ReferenceModel, out_of_view
from hstorch.hso.localise.host import HostCopy
from hstorch.hso.localise.observation import Observation
from hstorch.hso.localise.symmetry import SMALL_ANGLE
from hstorch.hso.messages import misplacement
from hstorch.runtime.arrays import lazily
from hstorch.settings.hso import HsoSettings

OUT_OF_VIEW = 0.4  # of camera_shift: how deep a strip of the watched area may leave the photo, where a part could hide
PIVOT = 1.5  # half diagonals from its middle. What is found may be one end of the thing that turned, such as its legs
RECOGNISABLE = 0.5  # the visible share below which a strange angle is more likely a wrong match on a damaged object


@dataclass(frozen=True)
class Misplaced(Check[Observation]):
    name = "misplaced"

    references: Sequence[ReferenceModel]
    settings: HsoSettings

    def __call__(self, seen: Observation) -> Evidence:
        drift = torch.zeros_like(seen.frame.real)
        for model in self.references:
            beyond = out_of_view(model, Placement.of(model.owner_id, seen, self.settings))
            drift = torch.maximum(drift, beyond / (OUT_OF_VIEW * self.settings.camera_shift))
        score = torch.maximum((seen.position_residual * seen.judged_offsets).amax((1, 2)), drift)
        judged, drifts = lazily(seen.judged_offsets), lazily(drift)
        return Evidence(score, lambda row, least: _misplaced(seen, row, judged()[row], float(drifts()[row]), least))


def _misplaced(seen: Observation, row: int, judged: NDArray[Any], drift: float, least: float) -> Iterator[Region]:
    host, residual = seen.host, seen.host.position_residual[row]
    worst = float((residual * judged)[:, :-1].max())
    blamed = host.at_fault(row, least) if worst > least else ()
    for culprit in blamed:
        innocent = [other for other in range(len(residual)) if other not in blamed and residual[culprit, other] > least]
        other = min(innocent, key=host.log_area[culprit].__getitem__, default=int(residual[culprit, :-1].argmax()))
        offset = complex((host.place[row, culprit] - host.place[row, other]) / host.frame[row])
        against = None if other == host.backdrop else seen.called(other)
        text = misplacement(seen.called(culprit), against, offset, complex(host.usual_offsets[culprit, other]))
        score, expected = min(worst, float(residual[culprit, :-1].max())), host.expected(row, culprit, blamed)
        if _swung(host, row, culprit, expected):
            yield replace(_turned(seen, row, culprit, score), expected=expected)
        else:
            yield Region("misplaced", (culprit, other), host.box(row, culprit), text, score, expected)
    for largest in np.flatnonzero(judged[:, -1]).tolist():
        if largest not in blamed:
            text = f"{seen.called(largest)} is far from its usual place in the photo; has it or the camera moved?"
            score, expected = (
                max(float(residual[largest, -1]), drift),
                host.expected(row, largest, range(len(residual))),
            )
            yield Region("misplaced", (largest,), host.box(row, largest), text, score, expected, local=False)


class Turned(Check[Observation]):
    name = "turned"

    def __call__(self, seen: Observation) -> Evidence:
        residual = seen.angle_residual * (seen.placed.visible >= RECOGNISABLE)
        scores, unsure = lazily(residual), lazily(_also_upright(seen))

        def regions(row: int, least: float) -> Iterator[Region]:
            several = (scores()[row] > max(least, 1)).sum() > 1
            for number in np.flatnonzero(scores()[row] > least).tolist():
                # A regular backdrop, such as a perforated board, is matched whichever way suits what lies on it.
                if not (number == seen.host.backdrop and unsure()[row, number] and several):
                    yield _turned(seen, row, number, float(scores()[row, number]))

        return Evidence(residual.amax(1), regions)


def _also_upright(seen: Observation) -> Tensor:
    """(B, O) The objects that can be recognised at their usual angle, whichever was chosen."""
    candidates = seen.proposals.candidates
    upright = (candidates.pose.turn / seen.frame[:, None, None]).angle().abs() < SMALL_ANGLE
    return (upright & candidates.aligned & (candidates.visible >= RECOGNISABLE)).any(2)


def _turned(seen: Observation, row: int, number: int, score: float) -> Region:
    degrees = math.degrees(seen.host.angles[row, number])
    text = f"{seen.called(number)} is turned {abs(degrees):.0f}° {'clockwise' if degrees > 0 else 'anticlockwise'}"
    return Region("turned", (number,), seen.host.box(row, number), text, score)


def _swung(host: HostCopy, row: int, number: int, expected: Bounds | None) -> bool:
    """Whether a strange turn about a point near the object takes it from its expected box to where it is."""
    if expected is None or host.angle_residual[row, number] <= 1:
        return False
    move = host.place[row, number] - complex(expected[0] + expected[2], expected[1] + expected[3]) / 2
    chord = 2 * abs(math.sin(host.angles[row, number] / 2))
    return bool(abs(move) <= chord * PIVOT * abs(host.half[number] * host.turn[row, number]))
