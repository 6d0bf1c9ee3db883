"""Where a map raised an alarm, on which object, and what has changed there."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from hstorch.anomaly.bank import FAR
from hstorch.anomaly.check import MAP_SIDE, Region, map_points
from hstorch.anomaly.tokens import distances
from hstorch.hso.explain.changes import described
from hstorch.hso.localise.observation import Observation
from hstorch.ops.constants import kept
from hstorch.runtime.arrays import to_numpys

EXTENT = 0.6  # of an area's peak on the map, down to which its box reaches
MOST_AREAS = 4
GAP = 4  # cells
VARIANT = 3  # tokens that may make one, as a small picture on a label does


@dataclass(frozen=True)
class Areas:
    seen: Observation
    colours: Callable[[], Tensor]  # as in Evidence

    def __call__(self, row: int, heat: NDArray[Any], least: float) -> Iterator[Region]:
        """The peaks over `least` of one photo's map (MAP_SIDE, MAP_SIDE), each with its height as its score."""
        seen, heat, owners = self.seen, heat.copy(), self.fetch()[0][row]
        backdrop, size = seen.scene.structure.backdrop, seen.extents[row] / MAP_SIDE
        behind = (owners < 0) | (owners == backdrop)
        # Tokens see all of a photo, so a strong fault raises their map elsewhere too. Pixels are judged one by one.
        least = least if seen.looks is None else max(least, EXTENT * float(heat.max()))
        for _ in range(MOST_AREAS):
            if (peak := float(heat.max())) <= least:
                return
            level = EXTENT * peak if seen.looks is not None else min(EXTENT * peak, max(least, EXTENT**2 * peak))
            cells = _around_peak(heat, level)
            xy = np.argwhere(cells)[:, ::-1]
            box = (*xy.min(0) * size, *(xy.max(0) + 1) * size)

            # A fault at a part's edge lies mostly on what is behind it, and is still no fault of the backdrop.
            most = int(np.bincount(owners[cells] + 1, np.where(behind[cells], 1, 4)).argmax()) - 1
            objects = () if most < 0 or (most == backdrop and len(seen.scene.rigid) > 1) else (most,)
            if objects and (other := self._mismatched(row, cells, most)) is not None:
                text = (
                    f"{seen.called(most)} and {seen.called(other)} each look normal, but never went together like this"
                )
                yield Region("mismatch", (most, other), box, text, peak, area=cells)
            else:
                owner = seen.called(most) if objects else None
                text = described(owner, cells, self.fetch()[1][row], behind & ~behind.all())
                yield Region("changed", objects, box, text, peak, area=cells)
            heat[_around_peak(heat, EXTENT * level)] = 0

    def _mismatched(self, row: int, cells: NDArray[Any], own: int) -> int | None:
        """If another variant shows the area far better than the photo's kin do, the object that suits it least.

        This extends the co-occurrence of section 4.6 of the hSO paper from objects to their looks.
        """
        if self.seen.looks is None or own >= (placed := self.seen.scene.structure.placed):
            return None
        owners, _, token, local, among_kin = (each[row] for each in self.fetch())
        inside = np.unique(token[cells])
        inside = inside[np.argsort(-among_kin[inside])[:VARIANT]]
        view = local[:, inside].mean(1).argmin()
        if among_kin[inside].max() >= FAR or local[view, inside].mean() > among_kin[inside].mean() / 2:
            return None
        worse = ((local[view] - among_kin) * (local[view] < FAR))[token]
        others = {int(n): worse[owners == n].mean() for n in np.unique(owners) if 0 <= n < placed and n != own}
        return max(others, key=others.__getitem__, default=None)

    @kept
    def fetch(self) -> list[NDArray[Any]]:
        """The owners and the colours; and with tokens, each cell's, and their distances from each view and the kin."""
        tensors, looks = [self.seen.owners.short(), self.colours().half()], self.seen.looks
        if looks is not None:
            points = map_points(self.seen.batch.pixels.extent)
            token = looks.patches.cells.index_at(torch.view_as_real(points).flatten(1, 2))[0].view(points.shape)
            tensors += [token.short(), looks.matches.local, distances(looks.matches, 1)[:, 3]]
        return to_numpys(*tensors)


def _around_peak(heat: NDArray[Any], level: float) -> NDArray[Any]:
    """The cells at or above a level that hang together with the highest, across narrow gaps."""
    pieces = ndimage.label(ndimage.maximum_filter(heat >= level, GAP + 1))[0]
    return np.asarray((pieces == pieces.flat[heat.argmax()]) & (heat >= level))
