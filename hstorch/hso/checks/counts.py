"""Components that come in several pieces, such as the screws of a kit, with one too few or too many."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hstorch.anomaly.check import Check, Evidence, Region
from hstorch.anomaly.components import ComponentShapes
from hstorch.anomaly.runs import is_held_out, log_frequency
from hstorch.hso.checks.presence import RARE
from hstorch.hso.localise.observation import Observation
from hstorch.ops.constants import kept
from hstorch.runtime.arrays import lazily, to_numpy


@dataclass(frozen=True)
class Count(Check[Observation]):
    """Scores a count by minus the log of how often training showed it, as for a missing object."""

    name = "count"

    usual: ComponentShapes  # (V,)
    sources: Tensor  # (V,)

    def __call__(self, seen: Observation) -> Evidence:
        assert seen.tokens is not None and seen.tokens.shapes is not None
        found, barred = seen.tokens.shapes, is_held_out(self.sources, seen.held_out)
        count, area, leeway, countable, usual_boxes = self._norms()
        surprise = -log_frequency(self.usual.count == found.count[:, None], self.sources >= 0, barred)
        # Pieces that touch are counted as one, so the area has to bear the count out, beyond what it varies by.
        pieces = found.area / area * count
        borne_out = (pieces - found.count).abs() < 0.5 * (found.count - count).abs()
        borne_out &= (found.area - area).abs() > leeway
        score = surprise / RARE * (borne_out & countable & (found.count > 0))
        table = lazily(torch.cat([torch.stack([score, found.count, count.expand_as(score)], 2), found.box], 2))
        first = seen.present.shape[1]

        def regions(row: int, _: float) -> Iterator[Region]:
            for number, (value, now, then, *box) in enumerate(table()[row].tolist()):
                text = f"the count of {seen.called(first + number)} is {now:.0f}, and usually {then:.0f}"
                both = np.stack([box, usual_boxes[number]])
                yield Region("count", (first + number,), (*both[:, :2].min(0), *both[:, 2:].max(0)), text, value)

        return Evidence(score.amax(1), regions)

    @kept
    def _norms(self) -> tuple[Tensor, Tensor, Tensor, Tensor, NDArray[Any]]:
        """(C,) The usual count and area, what the area varies by, whether the count is steady, and the box (C, 4)."""
        count, area = self.usual.count.mode(0).values, self.usual.area.quantile(0.5, 0)
        # Real pieces may touch, but never split. More of them in good photos are scraps that come and go.
        steady = ((self.usual.count == count).float().mean(0) >= 0.8) & ((self.usual.count > count).sum(0) < 2)
        return (
            count,
            area,
            (self.usual.area - area).abs().quantile(0.9, 0),
            steady,
            to_numpy(self.usual.box.quantile(0.5, 0)),
        )
