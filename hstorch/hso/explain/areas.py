"""Where the checks on tokens raised an alarm, and on which object."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage

from hstorch.anomaly.bank import FAR
from hstorch.anomaly.check import MAP_SIDE, Region, map_points
from hstorch.anomaly.tokens import distances
from hstorch.hso.localise.observation import Observation
from hstorch.runtime.arrays import to_numpy, to_numpys

EXTENT = 0.6  # of an area's peak on the map, down to which its box reaches
MOST_AREAS = 4
VARIANT = 3  # tokens that may make one, as a small picture on a label does


@dataclass(frozen=True)
class Areas:
    seen: Observation

    def __call__(self, row: int, heat: NDArray[Any]) -> Iterator[Region]:
        """The peaks of one photo's map (MAP_SIDE, MAP_SIDE), each with its height as its score."""
        seen, heat, top = self.seen, heat.copy(), float(heat.max())
        backdrop, size = seen.scene.structure.backdrop, seen.extents[row] / MAP_SIDE
        for _ in range(MOST_AREAS):
            if (peak := float(heat.max())) < EXTENT * top or peak <= 0:
                return
            areas, at = ndimage.label(heat >= EXTENT * peak)[0], heat.argmax()
            cells = areas == areas.flat[at]
            xy = np.argwhere(cells)[:, ::-1]
            box = (*xy.min(0) * size, *(xy.max(0) + 1) * size)

            # A fault at a part's edge lies mostly on what is behind it, and is still no fault of the backdrop.
            ids, counts = np.unique(self._owners[row][cells], return_counts=True)
            most = int(ids[(counts * np.where((ids < 0) | (ids == backdrop), 1, 4)).argmax()])
            if most < 0 or (most == backdrop and len(seen.scene.rigid) > 1):
                yield Region("changed", (), box, "an area of the photo does not look as it did", peak)
            elif (other := self._mismatched(row, cells, most)) is not None:
                text = (
                    f"{seen.called(most)} and {seen.called(other)} each look normal, but never went together like this"
                )
                yield Region("mismatch", (most, other), box, text, peak)
            else:
                yield Region("changed", (most,), box, f"an area of {seen.called(most)} does not look as it did", peak)
            slopes = ndimage.label(heat >= EXTENT**2 * peak)[0]
            heat[slopes == slopes.flat[at]] = 0

    def _mismatched(self, row: int, cells: NDArray[Any], own: int) -> int | None:
        """If another variant shows the area far better than the photo's kin do, the object that suits it least.

        This extends the co-occurrence of section 4.6 of the hSO paper from objects to their looks.
        """
        if own >= (placed := self.seen.scene.structure.placed):
            return None
        token, local, among_kin = (each[row] for each in self._tokens)
        inside = np.unique(token[cells])
        inside = inside[np.argsort(-among_kin[inside])[:VARIANT]]
        view = local[:, inside].mean(1).argmin()
        if among_kin[inside].max() >= FAR or local[view, inside].mean() > among_kin[inside].mean() / 2:
            return None
        worse, owners = ((local[view] - among_kin) * (local[view] < FAR))[token], self._owners[row]
        others = {int(n): worse[owners == n].mean() for n in np.unique(owners) if 0 <= n < placed and n != own}
        return max(others, key=others.__getitem__, default=None)

    @cached_property
    def _owners(self) -> NDArray[Any]:
        return to_numpy(self.seen.owners)

    @cached_property
    def _tokens(self) -> list[NDArray[Any]]:
        """The token under each cell of the map, and the tokens' distances from each view and from the kin."""
        looks = self.seen.looks
        assert looks is not None
        points = map_points(self.seen.batch.pixels.extent)
        token = looks.patches.cells.index_at(torch.view_as_real(points).flatten(1, 2))[0].view(points.shape)
        return to_numpys(token, looks.matches.local, distances(looks.matches, 1)[:, 3])
