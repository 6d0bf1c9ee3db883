"""A reference model of an object or the backdrop: its aligned training views, and how much each area varies."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.anomaly.runs import is_held_out, run_of
from hstorch.hso.checks.alignment import CELL, Placement, ReferenceView, aligned_views, known_points, sampled
from hstorch.ops.filters import dilated, smooth
from hstorch.ops.flat import saved
from hstorch.ops.selection import spread_out
from hstorch.ops.statistics import median_of, nanmedian
from hstorch.settings.hso import HsoSettings

ALARM = 2.0  # times an area's own variation
UNKNOWN = 9.0  # the distance where there is nothing to compare
NOTICED = 0.25  # an area counts as watched if a change of this much of the range of colours would be noticed
PASSING = 3.5  # times a cell's usual distance, which only a passing thing reaches
WIDENINGS = (2, 8, 16)  # cells around a passing thing that may be given up too
PLAIN = 0.015  # the gradient, in ranges of colour to a pixel, below which an area has no texture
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
    rank: int = 2  # a cell is compared with its rank-th nearest view, so that fewer can't vouch for it

    @property
    def least_change(self) -> Tensor:
        """(h / CELL, w / CELL) That raises an alarm before calibration, as a share of the range of colours."""
        return self.variation[0] * self.tolerance_scale * ALARM

    def watched(self, limit: float) -> Tensor:
        """(h, w) Where a change would be noticed, if an alarm takes `limit` times the least."""
        cells = self.least_change * limit <= NOTICED
        return cells.repeat_interleave(CELL, 0).repeat_interleave(CELL, 1) & self.inside


def change_map(model: ReferenceModel, placement: Placement, held_out: Tensor) -> Tensor:
    """(B, h / CELL, w / CELL) Each cell's change, of which 1 is the least that raises an alarm."""
    return _relative(model, _distances(model, placement, held_out), run_of(held_out) >= 0)


def out_of_view(model: ReferenceModel, placement: Placement) -> Tensor:
    """(B,) How far the watched area of a backdrop has left the photo. A plain area holds no part, and may leave."""
    points = placement.pose.apply(model.points[::CELL, ::CELL].flatten())
    half = placement.photos.extent[:, None] / 2
    beyond = torch.maximum((points - half).real.abs() - half.real, (points - half).imag.abs() - half.imag)
    always = (model.watched(1.0) & (model.known.float().mean(0) > 0.9))[::CELL, ::CELL].flatten()
    always &= _edges(model).flatten() > PLAIN**2
    return (beyond * always).amax(1).relu() * placement.there * model.whole_photo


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
    flags = placement.owner, torch.tensor(mask is None, device=device)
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
    model = replace(model, views=(views * 200).round().clamp(0, 255).byte())  # with room above white for relighting

    distances = torch.cat([_distances(model, placement[photos], held_out[photos]) for photos in seen.split(4)])
    model = _with_variation(model, distances, int(run_of(held_out[seen]).bincount().max()), settings)
    return model if model.watched(1.0).sum() > 0.02 * inside.sum() else None


def _with_variation(model: ReferenceModel, distances: Tensor, run: int, settings: HsoSettings) -> ReferenceModel:
    """Nearly the most that each cell differed in training (P, ...), whose longest run has `run` photos."""
    floor = (_edges(model) * EDGE_SLACK**2 + (settings.min_change / ALARM) ** 2).sqrt()
    compared = distances < UNKNOWN
    usual = torch.maximum(median_of(distances, compared), floor)
    rank = 1 if len(distances) < 8 else max(model.rank, len(distances) // 15)
    options = []
    for wide in torch.arange(len(WIDENINGS), device=usual.device):
        highest = _widened(distances, usual, wide).topk(min(rank + run, len(distances)), 0).values[[rank - 1, -1]]
        variation = torch.where(compared.sum(0) > rank, torch.maximum(highest, floor), UNKNOWN)
        option = replace(model, usual=usual, wide=wide, variation=variation)
        peaks = _relative(option, distances, torch.ones_like(compared[:, 0, 0])).amax((1, 2))
        # It makes room for the oddest photos only so far, or two of them could switch the check off.
        typical = 1.7 * peaks.quantile(0.75)
        tolerance_scale = (1.1 * peaks.topk(rank).values[-1]).clamp(typical, 2 * typical.clamp(min=1))
        options.append(replace(option, tolerance_scale=tolerance_scale.clamp(min=1)))
    # Giving up the surroundings of a busy area can leave the rest more sensitive.
    return max(options, key=lambda option: float((2 * NOTICED - option.least_change).relu().sum()))


def _edges(model: ReferenceModel) -> Tensor:
    """(h / CELL, w / CELL) The mean squared gradient."""
    gy, gx = torch.gradient(model.reference, dim=(1, 2))
    return _pooled((gx * gx + gy * gy).mean(0)[None])[0]


def _relative(model: ReferenceModel, distances: Tensor, trained_on: Tensor) -> Tensor:
    own = trained_on[:, None, None] & (_widened(distances, model.usual, model.wide) >= 0.999 * model.variation[0])
    variation = torch.where(own, model.variation[1], model.variation[0])
    return distances * (distances < UNKNOWN) / (variation * model.tolerance_scale * ALARM)


def _distances(model: ReferenceModel, placement: Placement, held_out: Tensor) -> Tensor:
    """From each cell to its rank-th nearest view: (B, h / CELL, w / CELL)."""
    pixels, known, ceiling = aligned_views(model, placement)
    barred = (F.max_pool2d((~model.known).float(), CELL) > 0) | is_held_out(model.sources, held_out)[..., None, None]
    total = pixels.new_zeros(len(pixels), len(model.views), *pixels.shape[2:])
    for channel in range(3):  # a view can't be expected to be brighter than this photo's white
        difference = torch.minimum(model.views[:, channel].float(), 200 * ceiling[:, None, channel])
        total.addcmul_(difference.sub_(200 * pixels[:, None, channel]), difference)
    total *= (known & model.inside)[:, None].float() * model.known.float()
    each = _pooled(total.flatten(0, 1)).view_as(barred).div_(3 * 200**2).add_(barred * UNKNOWN**2)
    comparable = F.avg_pool2d((known & model.inside).float(), CELL) == 1
    return torch.where(comparable, _ranked(each, model.rank).sqrt().clamp(max=UNKNOWN), UNKNOWN)


def _ranked(values: Tensor, rank: int) -> Tensor:
    """The rank-th least along dimension 1. Two minima are several times as fast as `kthvalue` on a CPU."""
    if rank != 2:
        return values.kthvalue(rank, 1).values
    least = values.amin(1, keepdim=True)
    is_least = 1 - (values - least).sign_()
    return torch.where(is_least.sum(1) > 1, least[:, 0], values.add_(is_least, alpha=UNKNOWN**2).amin(1))


def _median(views: Tensor, known: Tensor) -> Tensor:
    usable = (known | ~known.any(0))[:, None]
    return nanmedian(torch.where(usable, views, torch.nan).movedim(0, -1).contiguous(), -1)


def _pooled(squares: Tensor) -> Tensor:
    """The mean (N, h, w) over each cell and its neighbours."""
    cells = (squares[:, ::2] + squares[:, 1::2]).unflatten(2, (-1, 2))
    return smooth((cells[..., 0] + cells[..., 1]) / 4, 0.8)


def _widened(distances: Tensor, usual: Tensor, wide: Tensor) -> Tensor:
    """What happened at each cell or beside it. A passing thing, such as a hand, might as well have passed nearby."""
    distances = distances * (distances < UNKNOWN)
    passing = distances * (distances > PASSING * usual)
    reaches = torch.stack([dilated(passing, cells) for cells in WIDENINGS])
    return torch.maximum(dilated(distances, 1), reaches.index_select(0, wide[None])[0])
