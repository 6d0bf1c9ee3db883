"""Areas whose pixels don't look as they did: each is compared with the same area in aligned training photos."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from kornia.color import rgb_to_lab
from torch import Tensor

from hstorch.anomaly.check import MAP_SIDE, Check, Evidence, map_points
from hstorch.hso.checks.alignment import Placement, aligned_views
from hstorch.hso.checks.reference import ReferenceModel, change_map
from hstorch.hso.checks.unseen import unseen_map
from hstorch.hso.localise.observation import Observation
from hstorch.ops.statistics import TINY
from hstorch.settings.hso import HsoSettings


@dataclass(frozen=True)
class Changed(Check[Observation]):
    name = "changed"

    references: Sequence[ReferenceModel]
    settings: HsoSettings

    def __call__(self, seen: Observation) -> Evidence:
        points = map_points(seen.batch.pixels.extent)
        placed = [(model, Placement.of(model.owner_id, seen, self.settings)) for model in self.references]
        whole = torch.zeros_like(points.real)
        for model, placement in placed:
            cells = change_map(model, placement, seen.batch.held_out)
            heat = _on_photo(cells[:, None], model, placement, points)[:, 0]
            peak, shown = cells.amax((1, 2), keepdim=True), heat.amax((1, 2), keepdim=True)  # resampling lowers it
            whole = whole.maximum(heat * peak / shown.clamp(min=TINY))
            if model.is_backdrop:
                whole = whole.maximum(F.interpolate(unseen_map(model, placement)[:, None], MAP_SIDE)[:, 0])

        def colours() -> Tensor:
            pairs = whole.new_zeros(len(whole), 6, MAP_SIDE, MAP_SIDE)
            for model, placement in placed:  # the backdrop is the first
                own, known, _ = aligned_views(model, placement)
                both = [rgb_to_lab(each.clamp(0, 1)) / 100 for each in (own, model.reference.expand_as(own))]
                layers = _on_photo(torch.cat([*both, (known & model.inside)[:, None]], 1), model, placement, points)
                pairs = torch.where(layers[:, 6:] > 0.99, layers[:, :6], pairs)
            return pairs.unflatten(1, (2, 3)).movedim(2, 4)

        return Evidence(whole.amax((1, 2)), map=whole, colours=colours)


def _on_photo(values: Tensor, model: ReferenceModel, placement: Placement, points: Tensor) -> Tensor:
    """(B, C, h, w) Values (B, C, ...) in a reference model's frame, at the photos' points (B, h, w)."""
    local = torch.view_as_real(placement.pose.undo(points.flatten(1)) - model.middle)
    return F.grid_sample(values, (local / torch.view_as_real(model.half)).view(*points.shape, 2), align_corners=False)
