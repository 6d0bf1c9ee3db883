"""Learns the memories of the crops and tiles."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from hstorch.anomaly.bank import Bank, Frames
from hstorch.anomaly.patches import Encoder, Patches
from hstorch.anomaly.runs import run_of
from hstorch.anomaly.tokens import BLUR, TOKEN_CHECKS, Memory, least_spreads
from hstorch.features.backbone import Backbone
from hstorch.features.base import TokenGrid
from hstorch.hso.checks.looks import CloseUp, matched, raised
from hstorch.hso.checks.windows import TILE, Crops, Cutter, Window, plan_windows
from hstorch.hso.localise.scene import Scene
from hstorch.hso.training_set import TrainingSet
from hstorch.instances.detections import Detections
from hstorch.ops.selection import spread_out
from hstorch.ops.statistics import median_of
from hstorch.runtime.arrays import CPU
from hstorch.runtime.workers import Workers
from hstorch.settings.hso import HsoSettings

ACROSS = 3  # tokens that the smallest fault spans. The blur then lies within it, to three deviations
MOST_CROPS = 4  # in a memory, for each of `token_views`


@dataclass(frozen=True)
class Examples:
    """One window in all training photos."""

    window: Window
    encoder: Encoder
    patches: Patches  # (I,)
    photo: Tensor  # (I,)

    def fit(self, good: Tensor, held_out: Tensor, settings: HsoSettings) -> tuple[CloseUp, Tensor] | None:
        """To the `good` photos (P,), with each photo's scores (P, checks). None if too few of them show it."""
        usable = (good[self.photo] & self.patches.cells.valid.any(1)).nonzero()[:, 0]
        most = settings.token_views * min(MOST_CROPS, max(1, TILE**2 // self.window.judged.numel()))
        views = usable[spread_out(len(usable), most, usable.device)]
        if len(run_of(held_out[self.photo[views]]).unique()) < 3:
            return None
        bank = Bank(self.patches[views], Frames.none(self.patches.cells[views]), self.photo[views])
        matches = matched(bank, self.patches, held_out[self.photo])
        memory = Memory.fit(self.encoder, bank, matches[views], blur=ACROSS / 6 if settings.smallest_fault else BLUR)
        scores = memory.scores_of(matches, self.patches.cells)
        return CloseUp(self.window, memory), raised(scores.new_zeros(len(good), len(TOKEN_CHECKS)), self.photo, scores)


@dataclass(frozen=True)
class CloseExamples:
    windows: list[Examples]
    close: int  # the longer side at which they need a photo

    @classmethod
    def read(
        cls, training_set: TrainingSet, backbone: Backbone, scene: Scene, chosen: Detections, settings: HsoSettings
    ) -> Self:
        """Reads the training photos again, for their objects (P, O)."""
        batch, side = training_set.batch, statistics.median(map(max, training_set.sizes))
        assert batch.grid is not None
        extent = batch.pixels.extent
        coarse = float(batch.grid.cell.prod(1).sqrt().median())
        # Tokens gain nothing from over twofold enlarging.
        wanted = settings.smallest_fault and settings.smallest_fault / ACROSS / side
        groups, pitch = plan_windows(
            scene, chosen, median_of(extent, extent.real > 0), coarse, backbone.patch / 2 / side, wanted
        )
        if not groups:
            return cls([], 0)
        close, windows = math.ceil(backbone.patch / pitch), [window for group in groups for window in group]
        encoders: list[Encoder] = []

        def cut(number: int) -> list[Crops | None]:
            photo = training_set.sources[number].read(backbone.image_size, 0, backbone.levels, close)
            photo = photo.within(backbone.region)
            one = slice(number, number + 1)
            return list(map(Cutter.of(backbone, scene, chosen[one], windows, [photo], extent[one]), windows))

        def encoded(number: int) -> list[Patches | None]:
            crops = first.pop(number) if number in first else cut(number)
            return [
                encoder(each.grid, each.colours) if each else None
                for each, encoder in zip(crops, encoders, strict=True)
            ]

        # The tiles of a kind share an encoder, which needs only some photos, so the others' tokens needn't be held.
        workers = Workers(extent.device, 1)
        some = spread_out(len(batch), max(3, settings.token_views // max(map(len, groups))), CPU).tolist()
        first = dict(zip(some, workers.map(lambda one: cut(one[0]), some), strict=True))
        for group in groups:
            start = len(encoders)
            grids = [each.grid for crops in first.values() for each in crops[start : start + len(group)] if each]
            grids = [grid for grid in grids if grid.tokens.any()]
            encoders += [Encoder.fit(TokenGrid.cat(grids) if grids else batch.grid)] * len(group)
        every = list(workers.map(lambda one: encoded(one[0]), range(len(batch))))

        examples = []
        for window, encoder, column in zip(windows, encoders, zip(*every, strict=True), strict=True):
            if photos := [number for number, each in enumerate(column) for _ in range(len(each or ()))]:
                patches = Patches.cat([each for each in column if each])
                examples.append(Examples(window, encoder, patches, torch.tensor(photos, device=extent.device)))
        return cls(examples, close)


def balanced(memories: Sequence[Memory], scores: Sequence[Tensor], good: Tensor) -> tuple[list[Memory], Tensor]:
    """The memories, the whole photo's first, with their gains; and each photo's highest scores (P, checks) under those.

    The gains bring all to the median close-up's level, so that a noisy one doesn't drown a quiet one. The whole photo
    is never amplified, since little of it may be left.
    """
    table = torch.stack(list(scores))
    levels = table[:, good].mean(1) + 2 * table[:, good].std(1).maximum(least_spreads(table))
    gains = levels[len(levels) > 1 :].quantile(0.5, 0) / levels
    gains[0].clamp_(max=1)
    return [replace(each, gain=gain) for each, gain in zip(memories, gains, strict=True)], (
        table * gains[:, None]
    ).amax(0)
