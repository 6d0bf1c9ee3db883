"""How much of each visual word a photo has, in what colour and where: a Mahalanobis distance from the good photos."""

from dataclasses import dataclass, replace
from typing import Protocol, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.anomaly.bank import Bank
from hstorch.anomaly.check import Check, Evidence
from hstorch.anomaly.patches import Patches
from hstorch.anomaly.runs import is_held_out
from hstorch.ops.flat import saved
from hstorch.ops.kmeans import spherical_kmeans
from hstorch.ops.statistics import mean_of

VOCABULARIES = (8, 16, 32)
DIMENSIONS = 48
TEMPERATURE = 0.05  # of the soft assignment, in cosine
SHRINKAGE = 0.1  # of the correlations, since there are far fewer photos than measures
NOISE = 0.003  # the least deviation of a measure


class HasPatches(Protocol):
    @property
    def patches(self) -> Patches: ...
    @property
    def held_out(self) -> Tensor: ...


@dataclass(frozen=True)
class Composition(Check[HasPatches]):
    name = "composition"
    least_spread = 0.2

    words: Tensor = saved("words")  # (W, d)
    vocabulary: Tensor = saved("vocabulary")  # (W,) which one each word is of
    measures: Tensor = saved("measures")  # (V, W, 6) of each view
    sources: Tensor = saved("sources")  # (V,) the training photos

    @classmethod
    def fit(cls, bank: Bank, generator: torch.Generator) -> Self:
        sample = _directions(bank.patches)[bank.patches.cells.valid][::3]
        each = [spherical_kmeans(sample, count, generator) for count in VOCABULARIES]
        vocabulary = torch.cat([bank.sources.new_full((len(words),), number) for number, words in enumerate(each)])
        check = cls(torch.cat(each), vocabulary, sample, bank.sources)
        return replace(check, measures=check._measured(bank.patches))

    def __call__(self, seen: HasPatches) -> Evidence:
        used = ~is_held_out(self.sources, seen.held_out)[..., None]  # (B, V, 1)
        known, count = self.measures.flatten(1), used.sum(1, keepdim=True)
        mean = mean_of(known, used, 1)[:, None]
        deviation = (((known - mean) * used).square().sum(1, keepdim=True) / (count - 1).clamp(min=1) + NOISE**2).sqrt()
        views = (known - mean) / deviation * used * ((1 - SHRINKAGE) / count).sqrt()
        photo = ((self._measured(seen.patches).flatten(1)[:, None] - mean) / deviation).mT
        # By Woodbury's identity, which needs only a system as large as the number of views.
        gram = views @ views.mT + SHRINKAGE * torch.eye(len(known), device=known.device)
        unexplained = photo - views.mT @ torch.linalg.solve_ex(gram, views @ photo)[0]
        return Evidence(((photo * unexplained).mean((1, 2)).relu() / SHRINKAGE).sqrt())

    def _measured(self, patches: Patches) -> Tensor:
        """(B, W, 6) Each word's root area, colour and centroid. A word that is absent has those of the whole photo."""
        weight = ((_directions(patches) @ self.words.T - 1) / TEMPERATURE).exp()
        weight = weight / (weight @ (self.vocabulary == self.vocabulary[:, None]).float())
        valid = patches.cells.valid[..., None]
        weight, values = weight * valid, torch.cat([patches.colour.float().mean(2), patches.cells.xy], 2)
        area = weight.sum(1)[..., None]
        means = (weight.mT @ values + mean_of(values, valid, 1)[:, None]) / (area + 1)
        return torch.cat([2 * (area / valid.shape[1]).sqrt(), means], 2)


def _directions(patches: Patches) -> Tensor:
    return F.normalize(patches.codes[..., -DIMENSIONS:].float(), dim=2)
