"""Areas whose pixels don't look as they did: each is compared with the same area in aligned training photos."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy import ndimage

from hstorch.anomaly.check import Check, Evidence, Region, map_points, share_inside
from hstorch.anomaly.differences import CELL
from hstorch.hso.checks.alignment import Placement
from hstorch.hso.checks.reference import ReferenceModel, change_map
from hstorch.hso.localise.observation import Observation
from hstorch.runtime.arrays import lazily
from hstorch.settings.hso import HsoSettings

MAX_CHANGES = 8


@dataclass(frozen=True)
class Changed(Check[Observation]):
    name = "changed"

    references: Sequence[ReferenceModel]
    settings: HsoSettings

    def __call__(self, seen: Observation) -> Evidence:
        score, each = torch.zeros_like(seen.frame.real), []
        points = map_points(seen.batch.pixels.extent)
        whole = torch.zeros_like(points.real)
        for model in self.references:
            placement = Placement.of(model.owner_id, seen, self.settings)
            cells = change_map(model, placement, seen.batch.held_out)
            score = torch.maximum(score, cells.amax((1, 2)))
            local = torch.view_as_real(placement.pose.undo(points.flatten(1)) - model.middle)
            at = (local / torch.view_as_real(model.half)).view(*points.shape, 2)
            whole = torch.maximum(whole, F.grid_sample(cells[:, None], at, align_corners=False)[:, 0])
            each.append((model.owner_id, lazily(model.points[::CELL, ::CELL]), lazily(cells)))
        hosts = lazily(seen.scene.appearance.host)

        def regions(row: int, least: float) -> Iterator[Region]:
            for owner, places, cells in each:
                yield from _changes(seen, row, owner, hosts(), places(), cells()[row], least)

        return Evidence(score, regions, whole)


def _changes(
    seen: Observation,
    row: int,
    owner: int,
    hosts: NDArray[Any],
    places: NDArray[Any],
    cells: NDArray[Any],
    least: float,
) -> Iterator[Region]:
    """The connected areas of one reference model's cells that exceed `least`."""
    if cells.max() <= least:
        return
    if owner >= 0:
        places = places * seen.host.turn[row, owner] + seen.host.place[row, owner]
    strange = cells > least * 0.9
    areas, count = ndimage.label(ndimage.binary_dilation(strange, iterations=2))
    masses = ndimage.sum_labels(cells * (cells > least), areas, range(1, count + 1))
    for area in {areas.flat[cells.argmax()] - 1, *np.argsort(-masses)[:MAX_CHANGES]}:
        inside = strange & (areas == area + 1)
        x, y, pad = places[inside].real, places[inside].imag, abs(places[0, 1] - places[0, 0])
        box, culprit = (x.min() - pad, y.min() - pad, x.max() + pad, y.max() + pad), owner
        for part in np.flatnonzero((hosts == owner) & (hosts >= 0) & seen.host.present[row]).tolist():
            if share_inside(box, seen.host.box(row, part)) > 0.5:
                culprit = part
        what, objects = ("the photo", ()) if culprit < 0 else (seen.called(culprit), (culprit,))
        yield Region("changed", objects, box, f"an area of {what} does not look as it did", float(cells[inside].max()))
