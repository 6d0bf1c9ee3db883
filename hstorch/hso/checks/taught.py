"""Faults that a user has shown: tokens that are nearer to one of theirs than to any good token."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from hstorch.anomaly.bank import FAR
from hstorch.anomaly.check import MAP_SIDE, Bounds, Check, Evidence
from hstorch.anomaly.patches import Patches
from hstorch.anomaly.tokens import Memory
from hstorch.hso.checks.looks import raised
from hstorch.hso.localise.observation import Observation, Sight
from hstorch.ops.batch import Batch
from hstorch.ops.constants import kept
from hstorch.ops.flat import saved

TOKENS, EXTENT = 6, 0.6  # that stand for a fault: so many at most, down to this share of its peak
LEAST, MARGIN = 0.03, 1.5  # the limit, in cosine and in times the highest score of a good view
ALIKE = 1.6  # times its distance from the good tokens, within which a fault takes the label of a taught one


@dataclass(frozen=True)
class Exemplars(Batch):
    codes: Tensor = saved("codes")  # (E, d)
    memory: Tensor = saved("memory")  # (E,) in whose axes they are: 0 for the whole photo's, and then the close-ups
    fault: Tensor = saved("fault")  # (E,) the taught photo


@dataclass(frozen=True)
class Taught(Check[Observation]):
    name = "taught"

    exemplars: Exemplars
    memories: Sequence[Memory]

    def __call__(self, seen: Observation) -> Evidence:
        assert seen.looks is not None
        heat = seen.confidence.new_zeros(len(seen.frame), MAP_SIDE, MAP_SIDE)
        for sight in seen.looks.sights:
            if len(self._usable(sight.memory)):
                margin = self._margin(sight.memory, sight.patches, sight.from_good) / self._limit()
                raised(heat, sight.photo, sight.pasted(margin[:, None])[:, 0])
        return Evidence(heat.amax((1, 2)), map=heat)

    def likest(self, seen: Observation, row: int, box: Bounds) -> int | None:
        """The taught photo whose fault is like the one in a box, if any is."""
        assert seen.looks is not None
        sight, crop, token = strangest(seen.looks.sights, row, [box], lambda excess: excess[:, :2].sum(1))
        if not len(token) or not len(usable := self._usable(sight.memory)):
            return None
        distances = 1 - sight.patches.codes[crop, token].float() @ usable.codes.float().T
        means = {fault: distances[:, usable.fault == fault].amin(1).mean() for fault in set(usable.fault.tolist())}
        best = min(means, key=lambda fault: float(means[fault]))
        return best if means[best] < ALIKE * sight.from_good[crop, token].mean() else None

    def _margin(self, memory: int, patches: Patches, from_good: Tensor) -> Tensor:
        """(I, N)"""
        from_fault = 1 - (patches.codes.float() @ self._usable(memory).codes.float().T).amax(2)
        margin = (from_good - from_fault).relu() * (from_good < FAR)
        return patches.cells.blurred(margin[..., None], self.memories[memory].blur)[..., 0]

    @kept
    def _limit(self) -> float:
        scored = (each for each in enumerate(self.memories) if len(self._usable(each[0])))
        highest = (float(self._margin(n, memory.bank.patches, memory.usual[:, 0]).max()) for n, memory in scored)
        return max(LEAST, MARGIN * max(highest))

    @kept
    def _usable(self, memory: int) -> Exemplars:
        """Tiles share their axes, so a fault that was taught in one is known in all."""
        mean = self.memories[memory].encoder.mean
        shared = [torch.equal(each.encoder.mean, mean) for each in self.memories]
        return self.exemplars[torch.tensor(shared, device=mean.device)[self.exemplars.memory]]


def strangest(
    sights: Sequence[Sight], row: int, boxes: Sequence[Bounds], heat: Callable[[Tensor], Tensor]
) -> tuple[Sight, Tensor, Tensor]:
    """Where a photo's fault shows most, within some boxes if there are any: a sight, its rows (T,) and tokens (T,).

    `heat` takes the excess (I, checks, N) to one value for each token.
    """
    options = []
    for sight in sights:
        values = heat(sight.excess) * (sight.photo == row)[:, None]
        if boxes:
            xy, corners = torch.view_as_real(sight.places())[:, :, None], values.new_tensor(boxes)
            reach = (xy[:, 1] - xy[:, 0]).norm(dim=2).max() / 2  # a small box may hold no token's middle
            values *= ((xy > corners[:, :2] - reach) & (xy < corners[:, 2:] + reach)).all(3).any(2)
        options.append((sight, *values.flatten().topk(min(TOKENS, values.numel()))))
    sight, values, index = max(options, key=lambda each: float(each[1][0]))
    index, count = index[values > EXTENT * values[0]], sight.excess.shape[2]
    return sight, index // count, index % count
