"""Areas that don't look as they did: each is compared with the same area in aligned training photos."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.hso.candidates import Candidates
from hstorch.hso.flow import block_flow, smooth_flow
from hstorch.hso.geometry import Pose, median_of, within
from hstorch.hso.lighting import BLACK, relight, smooth_basis
from hstorch.hso.pixels import Pyramid, dilated, lattice, smooth, spread_out
from hstorch.runtime.batch import Batch
from hstorch.settings.hso import HsoSettings

CELL = 2  # pixels of a layer
ALARM = 2.0  # times an area's own variation
UNKNOWN = 9.0  # the distance where there is nothing to compare
NOTICED = 0.25  # an area counts as watched if a change of this much of the range of colours would be noticed
FLOW_STEPS = 2
MAX_REACH = 8  # pixels of a layer
PASSING = 3.5  # times a cell's usual distance, which only a passing thing reaches
WIDENINGS = (2, 8, 16)  # cells around a passing thing that may be given up too
EDGE_SLACK = 0.35  # pixels by which an edge may always move


@dataclass(frozen=True)
class Layer(Batch):
    """One object, or the whole backdrop, in its own frame."""

    owner: Tensor  # () an object, or -1 for the frame of the photo itself
    whole_photo: Tensor  # () whether it is the backdrop
    middle: Tensor  # () complex
    half: Tensor  # () complex
    reference: Tensor  # (3, h, w) the median view
    views: Tensor  # (V, 3, h, w) uint8, in the reference's light
    known: Tensor  # (V, h, w) in the photo, and under no other object
    sources: Tensor  # (V,) training photos
    inside: Tensor  # (h, w)
    usual: Tensor  # (h / CELL, w / CELL) the median distance of a training photo from the views
    wide: Tensor  # () one of WIDENINGS, by its index
    variation: Tensor  # (2, h / CELL, w / CELL) in training; and the same without the photo that set it
    calm: Tensor  # () scales the variation of a layer whose training photos often exceed it somewhere

    @property
    def points(self) -> Tensor:
        return lattice(self.half, *self.inside.shape) + self.middle

    @property
    def least_change(self) -> Tensor:
        """(h / CELL, w / CELL) That raises an alarm before calibration, as a share of the range of colours."""
        return self.variation[0] * self.calm * ALARM

    def watched(self, limit: float) -> Tensor:
        """(h, w) Where a change would be noticed, if an alarm takes `limit` times the least."""
        cells = self.least_change * limit <= NOTICED
        return cells.repeat_interleave(CELL, 0).repeat_interleave(CELL, 1) & self.inside


@dataclass(frozen=True)
class Setup:
    """What every layer of a scene shares."""

    in_front: Tensor  # (O,) the objects that can hide another
    region: Tensor  # (2,) complex: the middle and the half sides of the region of interest
    shift: float  # how far an area may move without having changed


@dataclass(frozen=True)
class Placement:
    """What a layer needs to know about some photos."""

    owner: Tensor  # ()
    chosen: Candidates  # (B, O)
    photos: Pyramid
    setup: Setup

    def __getitem__(self, index: Tensor) -> "Placement":
        return replace(self, chosen=self.chosen[index], photos=self.photos[index])

    @cached_property
    def own(self) -> Candidates:
        return self.chosen.map(lambda values: values.index_select(1, self.owner.clamp(min=0)[None])[:, 0])

    @cached_property
    def pose(self) -> Pose:
        return Pose(torch.where(self.owner < 0, 1, self.own.pose.turn), self.own.pose.shift * (self.owner >= 0))

    @property
    def there(self) -> Tensor:
        """(B,) Whether the pose holds."""
        return (self.owner < 0) | ((self.own.score > 0) & self.own.aligned)

    @property
    def covering(self) -> Tensor:
        """(B, O) The objects that may hide the layer."""
        others = torch.arange(len(self.setup.in_front), device=self.owner.device) != self.owner
        return (self.chosen.score > 0) & self.setup.in_front & others

    @property
    def reach(self) -> int:
        return min(MAX_REACH, round(self.setup.shift / self.photos.pitch))


def change_map(layer: Layer, placement: Placement, held_out: Tensor) -> tuple[Tensor, Tensor]:
    """How strange each cell is (B, h / CELL, w / CELL), and how far the watched area has left the photo (B,).

    A strangeness of 1 is the least that raises an alarm.
    """
    strangeness = _strangeness(layer, _distances(layer, placement, held_out), held_out >= 0)
    points = placement.pose.apply(layer.points[::CELL, ::CELL].flatten())
    half = placement.photos.extent[:, None] / 2
    beyond = torch.maximum((points - half).real.abs() - half.real, (points - half).imag.abs() - half.imag)
    always = (layer.watched(1.0) & (layer.known.float().mean(0) > 0.9))[::CELL, ::CELL].flatten()
    return strangeness, (beyond * always).amax(1).relu() * placement.there * layer.whole_photo


def learn_layer(
    middle: Tensor, half: Tensor, mask: Tensor | None, placement: Placement, settings: HsoSettings
) -> Layer | None:
    """The layer over a box, within `mask` or else as the backdrop. None if too little of it ever keeps still."""
    seen, device = placement.there.nonzero()[:, 0], half.device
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
    layer = Layer(
        *flags, middle, half, blank, blank, blank, sources, inside, blank, blank, blank, blank[0, 0, 0].clone()
    )

    some = placement[sources]
    points = some.pose.apply(layer.points.flatten()).view(-1, height, width)
    views, known = _sampled(some, points), _known(some, points)
    layer = replace(layer, reference=_median(views, known))
    for _ in range(2):  # the median of parts that shift is blurred until they have been aligned with it
        aligned = [_aligned(layer, placement[photos])[:2] for photos in sources.split(4)]
        views, known = (torch.cat(each) for each in zip(*aligned, strict=True))
        layer = replace(layer, reference=_median(views, known), known=known)
    layer = replace(layer, views=(views * 200).round().clamp(0, 255).byte())  # with room above white for relighting

    distances = torch.cat([_distances(layer, placement[photos], photos) for photos in seen.split(4)])
    layer = _with_variation(layer, distances, settings)
    return layer if layer.watched(1.0).sum() > 0.02 * inside.sum() else None


def _with_variation(layer: Layer, distances: Tensor, settings: HsoSettings) -> Layer:
    """Nearly the most that each cell differed in training (P, ...). One bad photo is forgiven."""
    gy, gx = torch.gradient(layer.reference, dim=(1, 2))
    edges = _pooled((gx * gx + gy * gy).mean(0)[None])[0]
    floor = (edges * EDGE_SLACK**2 + (settings.min_change / ALARM) ** 2).sqrt()
    compared = distances < UNKNOWN
    usual = torch.maximum(median_of(distances, compared), floor)
    rank = 1 if len(distances) < 8 else max(2, len(distances) // 15)
    options = []
    for wide in torch.arange(len(WIDENINGS), device=usual.device):
        highest = _widened(distances, usual, wide).topk(rank + 1, 0).values[-2:]
        variation = torch.where(compared.sum(0) > rank, torch.maximum(highest, floor), UNKNOWN)
        option = replace(layer, usual=usual, wide=wide, variation=variation)
        peaks = _strangeness(option, distances, torch.ones_like(compared[:, 0, 0])).amax((1, 2))
        calm = torch.maximum(1.7 * peaks.quantile(0.75), 1.1 * peaks.topk(rank).values[-1])
        options.append(replace(option, calm=calm.clamp(min=1)))
    # Giving up the surroundings of a busy area can leave the rest more sensitive.
    return max(options, key=lambda option: float((2 * NOTICED - option.least_change).relu().sum()))


def _strangeness(layer: Layer, distances: Tensor, trained_on: Tensor) -> Tensor:
    own = trained_on[:, None, None] & (_widened(distances, layer.usual, layer.wide) >= 0.999 * layer.variation[0])
    variation = torch.where(own, layer.variation[1], layer.variation[0])
    return distances * (distances < UNKNOWN) / (variation * layer.calm * ALARM)


def _distances(layer: Layer, placement: Placement, held_out: Tensor) -> Tensor:
    """From each cell to its second nearest view, so that one faulty training photo can't make a fault normal."""
    pixels, known, ceiling = _aligned(layer, placement)
    barred = (F.max_pool2d((~layer.known).float(), CELL) > 0) | (layer.sources == held_out[:, None])[..., None, None]
    total = pixels.new_zeros(len(pixels), len(layer.views), *pixels.shape[2:])
    for channel in range(3):  # a view can't be expected to be brighter than this photo's white
        difference = torch.minimum(layer.views[:, channel].float(), 200 * ceiling[:, None, channel])
        total.addcmul_(difference.sub_(200 * pixels[:, None, channel]), difference)
    total *= (known & layer.inside)[:, None].float() * layer.known.float()
    each = _pooled(total.flatten(0, 1)).view_as(barred).div_(3 * 200**2).add_(barred * UNKNOWN**2)
    nearest = each.amin(1, keepdim=True)
    is_nearest = 1 - (each - nearest).sign_()
    second = torch.where(is_nearest.sum(1) > 1, nearest[:, 0], each.add_(is_nearest, alpha=UNKNOWN**2).amin(1))
    comparable = F.avg_pool2d((known & layer.inside).float(), CELL) == 1
    return torch.where(comparable, second.sqrt().clamp(max=UNKNOWN), UNKNOWN)


def _aligned(layer: Layer, placement: Placement) -> tuple[Tensor, Tensor, Tensor]:
    """The photos in the layer's frame and light (B, 3, h, w), which pixels count, and what white has become."""
    height, width = layer.inside.shape
    local, reference = lattice(layer.half, height, width), layer.reference.mean(0)
    points = placement.pose.apply((local + layer.middle).flatten()).view(-1, height, width)
    pitch = (2 * layer.half.real / width * placement.pose.turn)[:, None, None]
    known, pixels = _known(placement, points), _sampled(placement, points)
    usable, basis = known & layer.inside, smooth_basis(local / layer.half.abs())
    lit, _ = relight(pixels, layer.reference, usable, local, layer.whole_photo)
    gain = (lit.mean(1) + BLACK) / (pixels.mean(1) + BLACK)
    gain = F.interpolate(smooth(F.avg_pool2d(gain[:, None], 4), 1.5), (height, width), mode="bilinear")[:, 0]
    for step in range(FLOW_STEPS + 1):
        grey = (pixels.mean(1) + BLACK) * gain - BLACK
        if step < FLOW_STEPS:
            points = points + pitch * smooth_flow(grey, reference, usable, basis)
        else:
            points = points + pitch * block_flow(grey, reference, usable, placement.reach)
        pixels = _sampled(placement, points)
    lit, ceiling = relight(pixels, layer.reference, usable, local, layer.whole_photo)
    return lit, known & placement.photos.holds(points), ceiling


def _sampled(placement: Placement, points: Tensor) -> Tensor:
    pitch = placement.photos.pitch * placement.pose.turn.abs()
    return placement.photos.sample(points[:, None], pitch[:, None])[:, 0]


def _known(placement: Placement, points: Tensor) -> Tensor:
    """Which points (B, h, w) are in the photo and the region of interest, and under no other object."""
    coarse, others = points[:, ::CELL, ::CELL], placement.chosen
    room = 1.1 * others.half + (1 + 1j) * 3 * placement.photos.pitch  # for its shadow, and errors of its outline
    under = within(others.pose.undo(coarse.flatten(1)[:, None]), room[..., None]) & placement.covering[..., None]
    free = ~under.any(1).view_as(coarse).repeat_interleave(CELL, 1).repeat_interleave(CELL, 2)
    middle, half = placement.setup.region
    return free & placement.photos.holds(points) & within(points - middle, half) & placement.there[:, None, None]


def _median(views: Tensor, known: Tensor) -> Tensor:
    usable = (known | ~known.any(0))[:, None]
    return torch.where(usable, views, torch.nan).movedim(0, -1).contiguous().nanmedian(-1).values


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
