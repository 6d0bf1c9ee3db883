"""A reference model of an object or the backdrop: its aligned training views, and how much each area varies."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.anomaly.differences import CELL, cell_differences
from hstorch.anomaly.runs import is_held_out, run_of
from hstorch.hso.checks.alignment import Placement, ReferenceView, aligned_views, known_points, sampled
from hstorch.ops.filters import dilated, smooth
from hstorch.ops.flat import saved
from hstorch.ops.selection import kth_least, spread_out
from hstorch.ops.statistics import median_of, nanmedian
from hstorch.settings.hso import HsoSettings

ALARM = 2.0  # times an area's own variation
UNKNOWN = 9.0  # the distance where there is nothing to compare
NOTICED = 0.25  # an area counts as watched if a change of this much of the range of colours would be noticed
PASSING = 3.5  # times a cell's usual distance, which only a passing thing reaches
WIDENINGS = (2, 8, 16)  # cells around a passing thing that may be given up too
POOLING = 0.8  # cells over which squared differences are averaged
PLAIN = 0.015  # the gradient, in ranges of colour to a pixel, below which an area has no texture
WHITE = 200  # in a view, which leaves room above it for relighting
LIKE = 0.2  # of its difference from the reference, by which a photo may differ from an accepted view
EDGE_SLACK = 0.35  # pixels by which an edge may always move


@dataclass(frozen=True)
class ReferenceModel(ReferenceView):
    views: Tensor = saved("views")  # (V, 3, h, w) uint8, in the reference's light
    known: Tensor = saved("known")  # (V, h, w) in the photo, and under no other object
    sources: Tensor = saved("sources")  # (V,) training photos
    usual: Tensor = saved("usual")  # (h / CELL, w / CELL) the median distance of a training photo from the views
    wide: Tensor = saved("wide")  # () one of WIDENINGS, by its index
    variation: Tensor = saved("variation")  # (2, ...) likewise, nearly the most; and without its run
    tolerance_scale: Tensor = saved("calm")  # () scales the variation, where training photos often exceed it
    slack: Tensor | None = saved("slack")  # (V, h / CELL, w / CELL) off the distance from a view, once any is accepted
    rank: int = 2  # a cell is compared with its rank-th nearest view, so that fewer can't vouch for it

    @property
    def least_change(self) -> Tensor:
        """(h / CELL, w / CELL) That raises an alarm before calibration, as a share of the range of colours."""
        return self.variation[0] * self.tolerance_scale * ALARM

    def watched(self, limit: float) -> Tensor:
        """(h, w) Where a change would be noticed, if an alarm takes `limit` times the least."""
        cells = self.least_change * limit <= NOTICED
        return cells.repeat_interleave(CELL, 0).repeat_interleave(CELL, 1) & self.inside

    def with_views(self, pixels: Tensor, known: Tensor, sources: Tensor) -> Self:
        """With more good ones (V, 3, h, w), as `aligned_views` gives them.

        An area must be like `rank` views, so each is there as often.
        """
        novelty = F.avg_pool2d(((pixels - self.reference) * known[:, None]).square().mean(1), CELL)
        views, slack = (pixels * WHITE).round().clamp(0, 255).byte(), LIKE * smooth(novelty, POOLING).sqrt()
        more = {"views": views, "known": known, "sources": sources, "slack": slack}
        kept = {key: getattr(self, key) for key in more}
        kept["slack"] = slack.new_zeros(len(self.views), *slack.shape[1:]) if self.slack is None else self.slack
        grown: dict[str, Any] = {key: torch.cat([kept[key], *[new] * self.rank]) for key, new in more.items()}
        return replace(self, **grown)

    @cached_property
    def widening(self) -> int:
        return WIDENINGS[int(self.wide)]

    @cached_property
    def unknown_cells(self) -> Tensor:
        """(V, h / CELL, w / CELL)"""
        return F.max_pool2d((~self.known).float(), CELL) > 0

    @cached_property
    def landmarks(self) -> Tensor:
        """(N,) complex: the watched cells that nearly all views show. A plain area holds no part, and has none."""
        always = (self.watched(1.0) & (self.known.float().mean(0) > 0.9))[::CELL, ::CELL]
        return self.points[::CELL, ::CELL][always & (_edges(self) > PLAIN**2)]


def change_map(model: ReferenceModel, placement: Placement, held_out: Tensor) -> Tensor:
    """(B, h / CELL, w / CELL) Each cell's change, of which 1 is the least that raises an alarm."""
    return _relative(model, _distances(model, placement, held_out), run_of(held_out) >= 0)


def out_of_view(model: ReferenceModel, placement: Placement) -> Tensor:
    """(B,) How far the watched area of a backdrop has left the photo."""
    if not (model.is_backdrop and len(model.landmarks)):
        return torch.zeros_like(placement.there, dtype=torch.float32)
    half = placement.photos.extent[:, None] / 2
    beyond = torch.view_as_real(placement.pose.apply(model.landmarks) - half).abs_() - torch.view_as_real(half)
    return beyond.amax((1, 2)).relu() * placement.there


def learn_reference(
    middle: Tensor,
    half: Tensor,
    mask: Tensor | None,
    placement: Placement,
    good: Tensor,
    held_out: Tensor,
    settings: HsoSettings,
    rank: int,
) -> ReferenceModel | None:
    """The reference over a box, within `mask` or else as the backdrop. None if too little of it ever keeps still."""
    seen, device = (placement.there & good).nonzero()[:, 0], half.device
    if len(seen) < 3:
        return None
    height, width = (max(2, round(float(side) / placement.photos.pitch / 2)) * 4 for side in (half.imag, half.real))
    inside = torch.ones(height, width, dtype=torch.bool, device=device)
    if mask is not None:  # less its rim, where the backdrop shows
        grown = F.interpolate(mask[None, None], (height, width), mode="bilinear")
        inside = F.avg_pool2d(grown, 5, 1, 2)[0, 0] > 0.95
    sources = seen[spread_out(len(seen), settings.views, device)]
    flags = torch.tensor(placement.owner, device=device), torch.tensor(mask is None, device=device)
    blank = torch.ones(2, height // CELL, width // CELL, device=device)
    model = ReferenceModel(
        *flags,
        middle,
        half,
        blank,
        inside,
        blank,
        blank,
        sources,
        blank,
        blank,
        blank,
        blank[0, 0, 0].clone(),
        None,
        max(2, min(rank, len(sources) - 1)),
    )

    some = placement[sources]
    points = some.pose.apply(model.points.flatten()).view(-1, height, width)
    views, known = sampled(some, points), known_points(some, points)
    model = replace(model, reference=_median(views, known))
    for _ in range(2):  # the median of parts that shift is blurred until they have been aligned with it
        aligned = [aligned_views(model, placement[photos])[:2] for photos in sources.split(4)]
        views, known = (torch.cat(each) for each in zip(*aligned, strict=True))
        model = replace(model, reference=_median(views, known), known=known)
    model = replace(model, views=(views * WHITE).round().clamp(0, 255).byte())

    distances = torch.cat([_distances(model, placement[photos], held_out[photos]) for photos in seen.split(4)])
    spared = settings.odd_count(len(seen)) if rank > 1 else 0  # while odd photos are sought, they must not count
    model = _with_variation(model, distances, int(run_of(held_out[seen]).bincount().max()), spared, settings)
    return model if model.watched(1.0).sum() > 0.02 * inside.sum() else None


def _with_variation(
    model: ReferenceModel, distances: Tensor, run: int, spared: int, settings: HsoSettings
) -> ReferenceModel:
    """Nearly the most that each cell differed in training (P, ...), whose longest run has `run` photos."""
    floor = (_edges(model) * EDGE_SLACK**2 + (settings.min_change / ALARM) ** 2).sqrt()
    compared = distances < UNKNOWN
    usual = torch.maximum(median_of(distances, compared), floor)
    rank = 1 if len(distances) < 8 else max(model.rank, len(distances) // 15)
    options = []
    for wide, cells in zip(torch.arange(len(WIDENINGS), device=usual.device), WIDENINGS, strict=True):
        highest = _widened(distances, usual, cells).topk(min(rank + run, len(distances)), 0).values[[rank - 1, -1]]
        variation = torch.where(compared.sum(0) > rank, torch.maximum(highest, floor), UNKNOWN)
        option = replace(model, usual=usual, wide=wide, variation=variation)
        peaks = _relative(option, distances, torch.ones_like(compared[:, 0, 0])).amax((1, 2))
        # It makes room for the oddest photos only so far, or two of them could switch the check off.
        typical = 1.7 * peaks.quantile(min(0.75, 1 - model.rank / len(peaks)) if spared else 0.75)
        tolerance_scale = (1.1 * peaks.topk(max(rank, spared + 1)).values[-1]).clamp(typical, 2 * typical.clamp(min=1))
        options.append(replace(option, tolerance_scale=tolerance_scale.clamp(min=1)))
    # Giving up the surroundings of a busy area can leave the rest more sensitive.
    return max(options, key=lambda option: float((2 * NOTICED - option.least_change).relu().sum()))


def _edges(model: ReferenceModel) -> Tensor:
    """(h / CELL, w / CELL) The mean squared gradient."""
    gy, gx = torch.gradient(model.reference, dim=(1, 2))
    return smooth(F.avg_pool2d((gx * gx + gy * gy).mean(0)[None], CELL), POOLING)[0]


def _relative(model: ReferenceModel, distances: Tensor, trained_on: Tensor) -> Tensor:
    own = trained_on[:, None, None] & (_widened(distances, model.usual, model.widening) >= 0.999 * model.variation[0])
    variation = torch.where(own, model.variation[1], model.variation[0])
    return distances * (distances < UNKNOWN) / (variation * model.tolerance_scale * ALARM)


def _distances(model: ReferenceModel, placement: Placement, held_out: Tensor) -> Tensor:
    """From each cell to its rank-th nearest view: (B, h / CELL, w / CELL)."""
    pixels, known, ceiling = aligned_views(model, placement)
    barred = model.unknown_cells | is_held_out(model.sources, held_out)[..., None, None]
    weight = (known & model.inside).float()
    squares = cell_differences(WHITE * pixels, WHITE * ceiling, weight, model.views, model.known)
    each = smooth(squares, POOLING).div_(3 * (CELL * WHITE) ** 2)
    each = (each if model.slack is None else (each.sqrt() - model.slack).relu().square()).masked_fill_(
        barred, UNKNOWN**2
    )
    comparable = F.avg_pool2d(weight, CELL) == 1
    return torch.where(comparable, kth_least(each, model.rank).sqrt().clamp(max=UNKNOWN), UNKNOWN)


def _median(views: Tensor, known: Tensor) -> Tensor:
    usable = (known | ~known.any(0))[:, None]
    return nanmedian(torch.where(usable, views, torch.nan).movedim(0, -1).contiguous(), -1)


def _widened(distances: Tensor, usual: Tensor, cells: int) -> Tensor:
    """What happened at each cell or beside it. A passing thing, such as a hand, might as well have passed nearby."""
    distances = distances * (distances < UNKNOWN)
    passing = distances * (distances > PASSING * usual)
    return torch.maximum(dilated(distances, 1), dilated(passing, cells))
