"""What tokens say of the objects that points look for, as a part of the CRF's unary term."""

from dataclasses import dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.anomaly.bank import FAR, Bank
from hstorch.anomaly.patches import Patches
from hstorch.hso.localise.appearance import AppearanceModels
from hstorch.hso.localise.search import ENOUGH_MATCHES
from hstorch.instances.detections import WHOLE, Detections
from hstorch.ops.batch import Batch
from hstorch.ops.flat import saved
from hstorch.ops.geometry import Pose
from hstorch.ops.propagation import IMPOSSIBLE
from hstorch.ops.statistics import median_of

THERE = 0.3  # of its usual tokens, from which an object is there although it wasn't matched
GONE = 0.1  # below which a faint match is clutter
ALIKE = 0.5  # the cosine distance up to which a token may be of the same thing
BEYOND = 1.5  # times its match's distance from the ground, beyond which a token may as well be of the ground
SMALLEST = 4  # tokens; a few strays must not bring back a tiny object


@dataclass(frozen=True)
class Support(Batch):
    """For the views of a bank."""

    objects: Tensor = saved("objects")  # (V, N) the smallest object under each token, or -1
    from_ground: Tensor = saved("from_ground")  # (V, N) the cosine distance to the view's nearest token on no object

    @classmethod
    def of(cls, patches: Patches, objects: Tensor, backdrop: int | None) -> Self:
        ground = (objects < 0) | (objects == (-1 if backdrop is None else backdrop))
        distance = torch.full(objects.shape, FAR, device=objects.device)
        for row, codes, behind, valid in zip(distance, patches.codes, ground, patches.cells.valid, strict=True):
            if (behind & valid).any():
                row[~behind] = 1 - (codes[~behind].float() @ codes[behind & valid].float().T).amax(1)
        return cls(objects, distance)

    @classmethod
    def on(cls, appearance: AppearanceModels, chosen: Detections, patches: Patches, backdrop: int | None) -> Self:
        """From the views' objects (V, O)."""
        under = appearance.under(chosen[:, : len(appearance)], patches.places) & patches.cells.valid[:, None]
        return cls.of(patches, appearance.smallest(under), backdrop)

    def votes(self, bank: Bank, patches: Patches, held_out: Tensor, count: int) -> Tensor:
        """(B, count, N) The tokens whose nearest ones mostly lie on each object.

        An outline also holds some ground, as between a part's legs, which is still there once the object has gone. So a
        match must be closer the more it looks like the ground.
        """
        anywhere, nearest = bank.nearest(patches, held_out)
        distance, views = anywhere.topk(min(3, len(bank) - 1), 1, largest=False)
        theirs, from_ground = (
            each.expand(len(views), -1, -1).gather(2, nearest).gather(1, views)
            for each in (self.objects, self.from_ground)
        )
        alike, numbers = distance < (BEYOND * from_ground).clamp(max=ALIKE), torch.arange(count, device=views.device)
        return ((theirs[:, None] == numbers[:, None, None]) & alike[:, None]).float().mean(2) > 0.5

    def weighed(
        self, candidates: Detections, appearance: AppearanceModels, bank: Bank, patches: Patches, held_out: Tensor
    ) -> Detections:
        """Without faint matches that no tokens bear out, and with a rough place for an object that only they find."""
        numbers, area = (
            torch.arange(len(appearance), device=held_out.device),
            appearance.half.real * appearance.half.imag,
        )
        # Objects may look much alike, so a token on one doesn't speak for another of like size.
        under = appearance.smallest(appearance.under(candidates[:, :, 0], patches.places))[:, None]
        free = (under == numbers[:, None]) | (F.pad(area, (0, 1), value=torch.inf)[under] > 4 * area[:, None])
        votes, areas = (
            self.votes(bank, patches, held_out, len(numbers)) & free,
            (self.objects[..., None] == numbers).sum(1),
        )
        support = votes.sum(2) / median_of(areas.float(), areas > 0).clamp(min=SMALLEST)

        faint = (candidates.visible < WHOLE) & candidates.aligned & (candidates.matches < 2 * ENOUGH_MATCHES)
        score = candidates.score.masked_fill(faint & (support < GONE)[..., None], IMPOSSIBLE)
        place, only_tokens = median_of(patches.places[:, None], votes, 2), (support >= THERE) & (score.amax(2) <= 0)
        # It is never whole, so that its place is not judged.
        visible = support.clamp(max=WHOLE - 0.01)
        rough = Detections.of(Pose(torch.ones_like(place), place), appearance.half, visible, only_tokens, aligned=False)
        every = Detections.cat([replace(candidates, score=score), rough.as_candidates(1)], 2)
        return every.pick(every.score.argsort(dim=2, descending=True, stable=True))[:, :, :-1]
