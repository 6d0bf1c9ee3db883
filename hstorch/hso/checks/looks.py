"""How the photos look: each instance against all good ones of its kind, and the rest against the good photos."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.anomaly.bank import Bank, Frames, TokenMatches
from hstorch.anomaly.check import MAP_SIDE, Check, Evidence, map_points
from hstorch.anomaly.patches import SUBCELLS, Patches
from hstorch.anomaly.tokens import TOKEN_CHECKS, Memory
from hstorch.features.backbone import Backbone
from hstorch.hso.checks.windows import Cutter, Placements, Window, in_windows
from hstorch.hso.localise.observation import Looks, Observation, Sight, frames_of
from hstorch.hso.localise.support import Support
from hstorch.images.decoding import Photo
from hstorch.ops.filters import dilated
from hstorch.ops.flat import saved
from hstorch.ops.statistics import TINY

GROUND = "ground"
STRAY = 0.15  # the excess, in cosine, from which a mark on the ground is more than dust or light
TABLE = 2**20, 2**26  # pairs of tokens for each view at once, on a CPU and on a GPU


@dataclass(frozen=True)
class CloseUp:
    window: Window = saved("window")
    memory: Memory = saved("memory")


@dataclass(frozen=True)
class Dense:
    """What is learnt from tokens."""

    close_ups: tuple[CloseUp, ...]
    whole: Memory = saved("whole")
    support: Support | None = saved("support")  # for objects that points find
    picture: Tensor = saved("picture")  # (3, h, w) uint8: the first view
    close: Tensor = saved("close")  # () the longer side at which the close-ups need a photo

    @property
    def memories(self) -> list[Memory]:
        return [self.whole, *(each.memory for each in self.close_ups)]

    def looks(self, seen: Observation, patches: Patches, photos: Sequence[Photo], backbone: Backbone) -> Looks:
        def on_map(values: Tensor) -> Tensor:
            return torch.stack([patches.cells.resized(each, MAP_SIDE) for each in values.unbind(1)], 1)

        matches = self.whole.bank.match(patches, frames := frames_of(seen.scene, patches, seen.chosen), seen.held_out)
        excess, windows = self.rest(seen, patches, matches), [each.window for each in self.close_ups]
        scores, points = self.whole.scores(excess), map_points(extent := seen.batch.pixels.extent)
        maps, looked_at, photo = on_map(excess), [], torch.arange(len(extent), device=extent.device)
        sights = [
            Sight(0, patches, frames, photo, _with_ground(excess), matches.anywhere, lambda: patches.places, on_map)
        ]
        cut = Cutter.of(backbone, seen.scene, seen.chosen, windows, photos if windows else (), extent)
        for number, each in enumerate(self.close_ups, 1):
            if (crops := cut(each.window)) is not None:
                own, photo = each.memory.encoder(crops.grid, crops.colours), crops.at.photo
                found = matched(each.memory.bank, own, seen.held_out[photo])
                excess = each.memory.excess(found, own.cells)
                paste = partial(pasted, window=each.window, at=crops.at, points=points)
                raised(scores[:, :-1], photo, each.memory.scores(excess))
                raised(maps[:, :-1], photo, paste(excess))
                looked_at.append((each.window, crops.at, excess[:, 1:2], each.memory.colours(own, found)))
                places = partial(crops.at.places, each.window)
                sights.append(Sight(number, own, Frames.none(own.cells), photo, excess, found.anywhere, places, paste))

        def colours() -> Tensor:
            """Each place's are from the crops that find it strange, and from the whole photo where there is none."""
            cells, xy = patches.cells, torch.view_as_real(points).flatten(1, 2)
            column, row = ((xy / cells.size[:, None] * SUBCELLS).long() % SUBCELLS).unbind(2)
            index = cells.index_at(xy)[0] * SUBCELLS**2 + row * SUBCELLS + column
            whole = self.whole.colours(patches, matches).flatten(1, 2).take_along_dim(index[..., None], 1)
            total, weights = TINY * whole.mT.unflatten(2, points.shape[1:]), torch.full_like(maps[:, :1], TINY)
            for window, at, strange, pairs in looked_at:
                weight = pasted(strange, window, at, points) ** 2
                grids = F.pixel_shuffle(
                    pairs.permute(0, 3, 2, 1).flatten(1, 2).unflatten(2, window.judged.shape), SUBCELLS
                )
                total.index_add_(0, at.photo, weight * _on_photo(grids, window, at, points))
                weights.index_add_(0, at.photo, weight)
            return (total / weights).unflatten(1, (2, 3)).movedim(2, 4)

        return Looks(patches, matches, scores, maps, colours, sights)

    def rest(self, seen: Observation, patches: Patches, matches: TokenMatches) -> Tensor:
        """(B, checks + 1, N) The excess of the whole photos' tokens, the last for the check on the ground.

        Among things, that check takes all that no crop judges, the places where two touch included, so that dust can't
        drown a faint fault of theirs. As a root it raises the same alarms, and ranks them below a plain fault.
        """
        scene, excess = seen.scene, self.whole.excess(matches, patches.cells)
        if scene.things is None:
            return F.pad(excess, (0, 0, 0, 1))
        under = scene.appearance.under(seen.chosen, patches.places) & scene.in_front[:, None]
        cropped, around = in_windows(seen.chosen, [each.window for each in self.close_ups]), patches.cells.window(1)
        near = under.take_along_dim(around.flatten(1)[:, None], 2).unflatten(2, around.shape[1:]).any(3)
        in_crop = (under & cropped[..., None]).any(1, keepdim=True) & (near.sum(1, keepdim=True) == 1)
        xy, rim = patches.cells.xy, patches.cells.size[:, None]
        in_crop &= ((xy > rim) & (xy < patches.cells.extent[:, None] - rim)).all(2)[:, None]
        without_crop = (near & ~cropped[..., None]).any(1, keepdim=True)
        anywhere, in_place = (excess / self.whole.gain[:, None])[:, :3].split([1, 2], 1)
        ground = anywhere.maximum(in_place.amax(1, keepdim=True) / 2).div(STRAY).sqrt()  # these also see the light
        return torch.cat([excess * without_crop, ground * ~(in_crop | without_crop)], 1)


@dataclass(frozen=True)
class TokenCheck(Check[Observation]):
    name: str
    least_spread: float | None

    def __call__(self, seen: Observation) -> Evidence:
        assert seen.looks is not None
        number, maps = [*TOKEN_CHECKS, GROUND].index(self.name), seen.looks.maps
        score, heat = seen.looks.scores[:, number], None if maps is None else maps[:, number]
        if heat is not None and self.least_spread is None:  # a check that stands alone has its score as its map's peak
            heat = heat * (score / heat.amax((1, 2)).clamp(min=TINY))[:, None, None]
        return Evidence(score, map=heat, colours=seen.looks.colours)


def _with_ground(rest: Tensor) -> Tensor:
    """(B, checks, N) With what `rest` gives for the ground in the first check, as the cosine that it was."""
    return torch.cat([rest[:, :1] + STRAY * rest[:, -1:].square(), rest[:, 1:-1]], 1)


def matched(bank: Bank, crops: Patches, held_out: Tensor) -> TokenMatches:
    step = max(1, TABLE[not held_out.is_cpu] // crops.codes.shape[1] ** 2)
    parts = zip(crops.split(step), held_out.split(step), strict=True)
    return TokenMatches.cat([bank.match(some, Frames.none(some.cells), unused) for some, unused in parts])


def raised(values: Tensor, photo: Tensor, to: Tensor) -> Tensor:
    """Raises the photos' values (B, ...) to the highest of their crops' (I, ...), in place."""
    return values.scatter_reduce_(0, photo.view(-1, *[1] * (to.ndim - 1)).expand_as(to), to, "amax")


def pasted(values: Tensor, window: Window, at: Placements, points: Tensor) -> Tensor:
    """(I, C, h, w) The values (I, C, N) of crops' tokens at their photos' points (B, h, w); 0 outside the window."""
    grids = values.unflatten(2, window.judged.shape)
    if (step := math.floor(grids.shape[3] / (window.width * points.shape[2]))) > 0:
        grids = dilated(grids, step)  # or a peak could fall between two points
    return _on_photo(grids, window, at, points)


def _on_photo(grids: Tensor, window: Window, at: Placements, points: Tensor) -> Tensor:
    local = torch.view_as_real(at.undo(points.flatten(1)) - window.middle) / torch.view_as_real(window.half)
    local = local.unflatten(1, points.shape[1:])
    return F.grid_sample(grids, local, "bilinear", "border", align_corners=False) * (local.abs() <= 1).all(3)[:, None]
