"""Variants that never went together, such as one fruit's label on another's juice.

This extends the co-occurrence of section 4.6 of the hSO paper from objects to their looks.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch

from hstorch.anomaly.bank import FAR
from hstorch.anomaly.check import Check, Evidence, Region
from hstorch.anomaly.tokens import BLUR, CoOccurrence
from hstorch.hso.localise.observation import Observation
from hstorch.runtime.arrays import lazily

SMALLEST = 3  # tokens that may make a variant, as a small picture on a label does
NORMAL = 1.5  # deviations within which a token looks as in a view
UNIT = 2.0  # deviations


@dataclass(frozen=True)
class Mismatch(Check[Observation]):
    """Looks for a view that suits one object far better than the photo's kin do, and another object far worse."""

    name = "mismatch"

    co_occurrence: CoOccurrence
    objects: int  # with the components

    def __call__(self, seen: Observation) -> Evidence:
        matches, count = seen.matches, self.objects
        distances = torch.cat([self.co_occurrence.distance(matches, 1)[:, None], matches.local], 1)
        excess = seen.patches.cells.blurred(self.co_occurrence.standardised(distances, matches).mT, BLUR).mT
        kin, views, comparable = excess[:, :1], excess[:, 1:], matches.local < FAR
        on = seen.token_objects[:, None] == torch.arange(count, device=kin.device)[:, None]  # (B, objects, N)

        gain = (kin - views.relu()) * (comparable & (views < NORMAL))
        benefit = (gain[:, None] * on[:, :, None]).topk(SMALLEST).values.mean(3)  # (B, objects, V)
        # With anything stranger in the photo, the view explains too little to be the cause.
        benefit = benefit * (benefit > kin.topk(SMALLEST).values.mean(2, keepdim=True) / 2)
        tokens = on.float() @ comparable.float().mT
        mean = (on.float() @ views.mT / tokens.clamp(min=1)).masked_fill(tokens < SMALLEST, FAR)
        cost = (mean - mean.amin(2, keepdim=True)) * (tokens >= SMALLEST)
        pairs = cost[:, None] * ~torch.eye(count, dtype=torch.bool, device=kin.device)[..., None]
        most, partner = pairs.max(2)
        score, best = (torch.minimum(benefit, 2 * most) / UNIT).flatten(1).max(1)
        table = lazily(
            torch.stack([score, best // benefit.shape[2], partner.flatten(1).gather(1, best[:, None])[:, 0]], 1)
        )

        owners = cache(lambda: seen.on_map(seen.token_objects))

        def regions(row: int, _: float) -> Iterator[Region]:
            value, first, second = table()[row].tolist()
            pair = int(first), int(second)
            one, other = map(seen.called, pair)
            cells, text = (
                np.isin(owners()[row], pair),
                f"{one} and {other} each look normal, but never went together like this",
            )
            yield Region("mismatch", pair, seen.box_of(row, cells), text, value, cells=cells)

        return Evidence(score, regions)
