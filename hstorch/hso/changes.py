"""Areas that don't look as they did: each is compared with the same area in aligned training photos."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.hso.candidates import Candidates
from hstorch.hso.geometry import Pose, within
from hstorch.hso.lighting import relight, smooth_basis, weighted_fit
from hstorch.hso.pixels import Pyramid, lattice, smooth, spread_out
from hstorch.runtime.batch import Batch
from hstorch.settings.hso import HsoSettings

CELL = 2  # pixels of a layer
ALARM = 2.0  # times an area's own variation
UNKNOWN = 9.0  # the distance where there is nothing to compare
NOTICED = 0.25  # an area counts as watched if a change of this much of the range of colours would be noticed
FLOW_STEPS = 3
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
    variation: Tensor  # (2, h / CELL, w / CELL) in training; and the same without the photo that set it
    calm: Tensor  # () scales the variation of a layer whose training photos often exceed it somewhere

    @property
    def points(self) -> Tensor:
        return lattice(self.half, *self.inside.shape) + self.middle

    def watched(self, limit: float) -> Tensor:
        """(h, w) Where a change would be noticed, if an alarm takes `limit` times the least."""
        cells = self.variation[0] * self.calm * ALARM * limit <= NOTICED
        return cells.repeat_interleave(CELL, 0).repeat_interleave(CELL, 1) & self.inside


@dataclass(frozen=True)
class Placement(Batch):
    """What a layer needs to know about a batch of photos."""

    photos: Pyramid
    pose: Pose  # (B,) of the layer
    there: Tensor  # (B,) whether the pose holds
    others: Candidates  # (B, O)
    covering: Tensor  # (B, O) which of them may hide the layer
    region: Tensor  # (B, 2) complex: the middle and the half sides of the region of interest

    @classmethod
    def of(cls, owner: Tensor, chosen: Candidates, in_front: Tensor, photos: Pyramid, region: Tensor) -> "Placement":
        """`in_front` (O,) are the objects that can hide another."""
        own = chosen.map(lambda values: values.index_select(1, owner.clamp(min=0)[None])[:, 0])
        pose = Pose(torch.where(owner < 0, 1, own.pose.turn), torch.where(owner < 0, 0, own.pose.shift))
        covering = (chosen.score > 0) & in_front & (torch.arange(len(in_front), device=owner.device) != owner)
        there = (owner < 0) | ((own.score > 0) & own.aligned)
        return cls(photos, pose, there, chosen, covering, region.expand(len(photos), -1))


def change_map(layer: Layer, placement: Placement, held_out: Tensor) -> tuple[Tensor, Tensor]:
    """How strange each cell is (B, h / CELL, w / CELL), and how far the watched area has left the photo (B,).

    A strangeness of 1 is the least that raises an alarm.
    """
    distance = _distances(layer, placement, held_out)
    own = (held_out >= 0)[:, None, None] & (_widened(distance) >= 0.999 * layer.variation[0])
    variation = torch.where(own, layer.variation[1], layer.variation[0])
    strangeness = distance * (distance < UNKNOWN) / (variation * layer.calm * ALARM)

    points = placement.pose.apply(layer.points[::CELL, ::CELL].flatten())
    half = placement.photos.extent[:, None] / 2
    beyond = torch.maximum((points - half).real.abs() - half.real, (points - half).imag.abs() - half.imag)
    always = (layer.watched(1.0) & (layer.known.float().mean(0) > 0.9))[::CELL, ::CELL].flatten()
    return strangeness, (beyond * always).amax(1).relu() * placement.there * layer.whole_photo


def learn_layer(
    owner: int, middle: Tensor, half: Tensor, mask: Tensor | None, placement: Placement, settings: HsoSettings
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
    flags = torch.tensor(owner, device=device), torch.tensor(mask is None, device=device)
    blank = torch.ones(2, height // CELL, width // CELL, device=device)
    layer = Layer(*flags, middle, half, blank, blank, blank, sources, inside, blank, blank[0, 0, 0].clone())

    some = placement[sources]
    points = some.pose.apply(layer.points.flatten()).view(-1, height, width)
    views, known = _sampled(some, points), _known(some, points)
    layer = replace(layer, reference=_median(views, known))
    views, known, _ = _aligned(layer, some)
    layer = replace(layer, reference=_median(views, known), known=known)
    layer = replace(layer, views=(views * 200).round().clamp(0, 255).byte())  # with room above white for relighting

    distances = torch.cat([_distances(layer, placement[photos], photos) for photos in seen.split(4)])
    layer = replace(layer, variation=_variation(distances, layer.reference, settings))
    own = _widened(distances) >= 0.999 * layer.variation[0]
    peaks = (distances * (distances < UNKNOWN) / torch.where(own, *layer.variation.flip(0))).amax((1, 2))
    layer = replace(layer, calm=(peaks.quantile(0.75) * 1.4 / ALARM).clamp(min=1))
    return layer if layer.watched(1.0).sum() > 0.05 * inside.sum() else None


def _variation(distances: Tensor, reference: Tensor, settings: HsoSettings) -> Tensor:
    """Nearly the most that each cell, or one beside it, differed in training (P, ...). One bad photo is forgiven."""
    rank = 1 if len(distances) < 8 else max(2, len(distances) // 15)
    highest = _widened(distances).topk(rank + 1, 0).values[-2:]
    gy, gx = torch.gradient(reference, dim=(1, 2))
    floor = (_pooled((gx * gx + gy * gy).mean(0)[None]) * EDGE_SLACK**2 + (settings.min_change / ALARM) ** 2).sqrt()
    return torch.where((distances < UNKNOWN).sum(0) > rank, torch.maximum(highest, floor), UNKNOWN)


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
    """The photos in the layer's frame and light (B, 3, h, w), which pixels count, and what white has become.

    A smooth flow on top of the pose takes up perspective and the pose's own error.
    """
    local = layer.points.expand(len(placement), -1, -1)
    pitch = 2 * layer.half.real / local.shape[2]
    basis = smooth_basis(lattice(layer.half, *local.shape[1:]) / layer.half.abs())  # (h, w, 6)
    grey = smooth(layer.reference.mean(0), 1.0)
    gy, gx = torch.gradient(grey)
    slopes = torch.cat([gx[..., None] * basis, gy[..., None] * basis], 2)[::2, ::2].flatten(0, 1)
    stiffness = torch.full((12,), 0.02, device=grey.device)

    def seen_at(points: Tensor) -> Tensor:
        return placement.pose.apply(points.flatten(1)).view_as(points)

    known = _known(placement, seen_at(local))
    usable = known & layer.inside
    gain = None
    for _ in range(FLOW_STEPS):
        pixels = _sampled(placement, seen_at(local))
        if gain is None:
            lit, _ = relight(pixels, layer.reference, usable, layer.points - layer.middle, layer.whole_photo)
            gain = smooth(lit.mean(1) + 0.05, 3.0) / smooth(pixels.mean(1) + 0.05, 3.0)
        error = (grey - smooth((pixels.mean(1) + 0.05) * gain - 0.05, 1.0))[:, ::2, ::2].flatten(1)
        weight = usable[:, ::2, ::2].flatten(1) / (1 + (error / 0.04).square()).square()
        step = weighted_fit(slopes, error, weight, stiffness).clamp(-2, 2)
        local = local + pitch * torch.complex(*(torch.einsum("hwk,bk->bhw", basis, part) for part in step.split(6, 1)))
    pixels = _sampled(placement, seen_at(local))
    lit, ceiling = relight(pixels, layer.reference, usable, layer.points - layer.middle, layer.whole_photo)
    return lit, known & placement.photos.holds(seen_at(local)), ceiling


def _sampled(placement: Placement, points: Tensor) -> Tensor:
    pitch = placement.photos.pitch * placement.pose.turn.abs()
    return placement.photos.sample(points[:, None], pitch[:, None])[:, 0]


def _known(placement: Placement, points: Tensor) -> Tensor:
    """Which points (B, h, w) are in the photo and the region of interest, and under no other object."""
    coarse, others = points[:, ::CELL, ::CELL], placement.others
    room = 1.1 * others.half + (1 + 1j) * 3 * placement.photos.pitch  # for its shadow, and errors of its outline
    under = within(others.pose.undo(coarse.flatten(1)[:, None]), room[..., None]) & placement.covering[..., None]
    free = ~under.any(1).view_as(coarse).repeat_interleave(CELL, 1).repeat_interleave(CELL, 2)
    middle, half = placement.region[..., None, None].unbind(1)
    return free & placement.photos.holds(points) & within(points - middle, half) & placement.there[:, None, None]


def _median(views: Tensor, known: Tensor) -> Tensor:
    usable = (known | ~known.any(0))[:, None]
    return torch.where(usable, views, torch.nan).movedim(0, -1).contiguous().nanmedian(-1).values


def _pooled(squares: Tensor) -> Tensor:
    """The mean (N, h, w) over each cell and its neighbours."""
    cells = (squares[:, ::2] + squares[:, 1::2]).unflatten(2, (-1, 2))
    return smooth((cells[..., 0] + cells[..., 1]) / 4, 0.8)


def _widened(distances: Tensor) -> Tensor:
    return F.max_pool2d(distances * (distances < UNKNOWN), 3, 1, 1)
