"""Objects at a place or an angle that training never showed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from hstorch.anomaly.check import Check, Evidence, Region
from hstorch.hso.checks.alignment import Placement
from hstorch.hso.checks.reference import ReferenceModel, out_of_view
from hstorch.hso.localise.observation import Observation
from hstorch.hso.messages import misplacement
from hstorch.runtime.arrays import lazily
from hstorch.settings.hso import HsoSettings

OUT_OF_VIEW = 0.4  # of camera_shift: how deep a strip of the watched area may leave the photo, where a part could hide


@dataclass(frozen=True)
class Misplaced(Check[Observation]):
    name = "misplaced"

    references: Sequence[ReferenceModel]
    settings: HsoSettings

    def __call__(self, seen: Observation) -> Evidence:
        drift = torch.zeros_like(seen.frame.real)
        for model in self.references:
            beyond = out_of_view(model, Placement.of(model.owner, seen, self.settings))
            drift = torch.maximum(drift, beyond / (OUT_OF_VIEW * self.settings.camera_shift))
        score = torch.maximum((seen.position_residual * seen.judged_offsets).amax((1, 2)), drift)
        judged, drifts = lazily(seen.judged_offsets), lazily(drift)
        return Evidence(score, lambda row, least: _misplaced(seen, row, judged()[row], float(drifts()[row]), least))


def _misplaced(seen: Observation, row: int, judged: NDArray[Any], drift: float, least: float) -> Iterator[Region]:
    host, backdrop, count = seen.host, seen.scene.structure.backdrop, len(seen.names)
    residual, blamed = host.position_residual[row], set()
    discord = np.minimum(residual, 2).sum(1)  # the one at fault disagrees with the others too
    for first, second in sorted(np.argwhere(judged).tolist(), key=lambda edge: (edge[1] == count, -residual[*edge])):
        score = float(residual[first, second])
        if second == count:
            score = max(score, drift)
            text = f"{seen.called(first)} is far from its usual place in the photo; has the camera moved?"
            culprit, objects = first, [first]
        else:
            culprit, other = objects = sorted((first, second), key=lambda n: (n == backdrop, -discord[n]))
            offset = complex((host.place[row, culprit] - host.place[row, other]) / host.frame[row])
            against = None if other == backdrop else seen.called(other)
            text = misplacement(seen.called(culprit), against, offset, complex(host.usual_offsets[culprit, other]))
        if culprit not in blamed and score > least:
            blamed.add(culprit)
            yield Region("misplaced", tuple(objects), host.box(row, culprit), text, score, host.expected(row, culprit))


class Turned(Check[Observation]):
    name = "turned"

    def __call__(self, seen: Observation) -> Evidence:
        angles = (seen.chosen.pose.turn / seen.frame[:, None]).angle()
        residual = seen.scene.layout.angle_residual(angles, seen.batch.held_out) * seen.present * seen.chosen.aligned
        table = lazily(torch.stack([residual, angles.rad2deg()], 2))

        def regions(row: int, _: float) -> Iterator[Region]:
            for number, (score, degrees) in enumerate(table()[row].tolist()):
                way = "clockwise" if degrees > 0 else "anticlockwise"
                text = f"{seen.called(number)} is turned {abs(degrees):.0f}° {way}"
                yield Region("turned", (number,), seen.host.box(row, number), text, score)

        return Evidence(residual.amax(1), regions)
