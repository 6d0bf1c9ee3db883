"""Without tokens: whether an object that wasn't matched is really gone, and not just blurred, turned away or hidden."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.hso.localise.observation import Observation
from hstorch.ops.flat import saved
from hstorch.ops.geometry import lattice
from hstorch.ops.statistics import mean_of, median_of

CELLS = 160  # along the photo's longer side
LEVELS = 8  # of each channel
FAINT = 0.5  # of an object's usual trace
HIDDEN = 0.5  # of its box


@dataclass(frozen=True)
class Traces:
    """An object's trace is the most of its own colours in any box of its size, by histogram back-projection."""

    share: Tensor = saved("share")  # (O, LEVELS³) of each colour's pixels, off other objects, that lay on the object
    usual: Tensor = saved("usual")  # (O,) infinite for one whose colours are as common elsewhere, and so show nothing
    vanished: Tensor = saved("vanished")  # (P, O) in training

    @classmethod
    def fit(cls, batches: Sequence[Observation], good: Tensor) -> Self:
        """From all training photos, of which some are `good` (P,)."""
        counts, goods = [], good.split([len(seen.batch) for seen in batches])
        for seen, used in zip(batches, goods, strict=True):
            colour, inside, on = _cells(seen)
            owners = torch.cat([on & (on.sum(1, keepdim=True) == 1), ~on.any(1, keepdim=True)], 1)
            weight = (owners & (inside & used[:, None])[:, None]).transpose(0, 1).flatten(1).float()
            counts.append(weight.new_zeros(len(weight), LEVELS**3).index_add_(1, colour.flatten(), weight))
        total = torch.stack(counts).sum(0) / good.sum()
        share = total[:-1] / (total[:-1] + total[-1] + 1)
        present = torch.cat([seen.present for seen in batches]) & good[:, None]
        usual, elsewhere = (
            median_of(torch.cat([_trace(seen, share, itself) for seen in batches]), present) for itself in (True, False)
        )
        traces = cls(share, usual.masked_fill(elsewhere >= FAINT * usual, torch.inf), present)
        return replace(traces, vanished=torch.cat([traces(seen) for seen in batches]))

    def __call__(self, seen: Observation) -> Tensor:
        """(B, O) The objects that have vanished. Of two that weren't found, either may hide the other."""
        alone = ~seen.present & ((~seen.present).sum(1, keepdim=True) == 1)
        if not alone.any():
            return alone
        return alone & (_trace(seen, self.share) < FAINT * self.usual) & (_hidden(seen) < HIDDEN)


def _under_objects(seen: Observation, points: Tensor) -> Tensor:
    """(B, O, N) Which objects that were found lie before the backdrop at points (B, N)."""
    in_front = seen.present & seen.scene.in_front
    return seen.chosen.covers(points[:, None], 1.0) & in_front[..., None]


def _cells(seen: Observation) -> tuple[Tensor, Tensor, Tensor]:
    """Each cell's colour (B, N), whether it is in the photo, and whether it is under each object (B, O, N)."""
    pixels, middle = seen.batch.pixels, torch.full_like(seen.frame, 0.5 + 0.5j)
    points = lattice(middle, CELLS, CELLS) + middle[:, None, None]
    rgb = pixels.sample(points[:, None], torch.full_like(middle.real, 1 / CELLS)[:, None])[:, 0].flatten(2)
    red, green, blue = (rgb.clamp(0, 0.99).sqrt() * LEVELS).long().unbind(1)  # finer steps for dark colours
    points = points.flatten(1)
    return (red * LEVELS + green) * LEVELS + blue, pixels.holds(points), _under_objects(seen, points)


def _trace(seen: Observation, share: Tensor, itself: bool = True) -> Tensor:
    """(B, O) Off the other objects, and perhaps off `itself`."""
    colour, inside, on = _cells(seen)
    free = inside[:, None] & (on.sum(1, keepdim=True) == (on & itself))
    maps = (share[:, colour].transpose(0, 1) * free).unflatten(2, (CELLS, CELLS))
    boxes = (torch.view_as_real(seen.scene.appearance.half) * 2 * CELLS).long().clamp(1, CELLS).tolist()
    means = (F.avg_pool2d(maps[:, n], (h, w), (1 + h // 8, 1 + w // 8)) for n, (w, h) in enumerate(boxes))
    return torch.stack([each.amax((1, 2)) for each in means], 1)


def _hidden(seen: Observation) -> Tensor:
    """(B, O) The share of each object that others would cover, if it stood as in the most similar training photo."""
    layout, half = seen.scene.layout, seen.scene.appearance.half
    moves, both = seen.chosen.pose.shift[:, None] - layout.places, seen.present[:, None] & layout.present  # (B, P, O)
    common = median_of(moves, both, 2)
    moved = torch.where(both, ((moves - common[..., None]).abs() / half.abs()).clamp(max=1), 1)
    usable = layout.others(seen.held_out)[..., None] & layout.present
    nearest = torch.where(usable, mean_of(moved, seen.present[:, None])[..., None], torch.inf).argmin(1)
    places = (layout.places + common[..., None]).gather(1, nearest[:, None])[:, 0]
    points = places[..., None] + lattice(half, 8, 8).flatten(1)
    return _under_objects(seen, points.flatten(1)).any(1).view_as(points).float().mean(2)
