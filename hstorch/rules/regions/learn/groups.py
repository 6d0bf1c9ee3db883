"""Finds the offsets at which one kind lies from another far more often than by chance."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from hstorch.rules.regions.groups import Groups, offsets_from
from hstorch.rules.regions.stars import NONE
from hstorch.runtime.arrays import CPU

RADIUS = 0.4  # of a slot, in sides of the anchor
SLOTS = 8
COMMON = 0.3  # the least share of its anchors that fill a slot
MAX_ANCHORS = 400  # of a kind
STRANGERS = 8  # other photos that stand for chance, for each anchor


@dataclass(frozen=True)
class Slot:
    kind: int
    probability: float
    mean: Tensor  # (2,)
    covariance: Tensor  # (2, 2)
    log_chance: float
    evidence: float


def learn_groups(photo: Tensor, kind: Tensor, box: Tensor, min_images: int, significance: float) -> Groups:
    """From the photo (N,), kind (N,) and box (N, 4) of each object of a recurring kind."""
    stars: dict[int, list[Slot]] = {}
    for anchor in kind.unique().tolist():
        anchors = (kind == anchor).nonzero()[:MAX_ANCHORS, 0]
        partners = kind[torch.isin(photo, photo[anchors])].unique().tolist()
        slots = [s for other in partners for s in _slots(anchors, other, photo, kind, box, min_images, significance)]
        stars[anchor] = sorted(slots, key=lambda slot: -slot.evidence)[: SLOTS - 1]

    rules, placed = [], set[int]()
    for anchor, slots in sorted(stars.items(), key=lambda star: -sum(slot.evidence for slot in star[1])):
        if slots and anchor not in placed:  # else it is the same group, seen from another member
            centre = Slot(anchor, 0.5, box.new_zeros(2), RADIUS**2 / 16 * torch.eye(2, device=CPU), 0.0, 0.0)
            rules.append([centre, *slots])
            placed |= {slot.kind for slot in slots}
    groups = Groups(
        torch.full((len(rules), SLOTS), NONE, device=CPU),
        box.new_zeros(len(rules), SLOTS),
        box.new_zeros(len(rules), SLOTS, 2),
        torch.eye(2, device=CPU).repeat(len(rules), SLOTS, 1, 1),
        box.new_zeros(len(rules), SLOTS),
    )
    for rule, slots in enumerate(rules):
        for number, slot in enumerate(slots):
            for name, table in vars(groups).items():
                table[rule, number] = getattr(slot, name)
    return groups


def _slots(
    anchors: Tensor, other: int, photo: Tensor, kind: Tensor, box: Tensor, min_images: int, significance: float
) -> Iterator[Slot]:
    """The modes of one kind's offsets from the anchors. Chance is where that kind lies in other photos."""
    others = (kind == other).nonzero()[:, 0]
    offsets, (photos, rank) = offsets_from(box[anchors], box[others]), photo[others].unique(return_inverse=True)
    same = photo[anchors, None] == photo[others]
    strange = ~same & ((rank - torch.searchsorted(photos, photo[anchors])[:, None]) % len(photos) <= STRANGERS)
    anchor, partner = (same & (anchors[:, None] != others)).nonzero().unbind(1)
    real, chance, pairs = offsets[anchor, partner], offsets[strange], len(anchor)
    while len(real) >= min_images:
        seeds = real[:: -(-len(real) // 512)]
        middle = seeds[(torch.cdist(seeds, real) < RADIUS).sum(1).argmax()]
        near = (real - middle).norm(dim=1) < RADIUS
        filled, mean = anchor[near].unique(), real[near].mean(0)
        expected = 0.5 + float(((chance - mean).norm(dim=1) < RADIUS).sum()) * pairs / max(len(chance), 1)
        if len(filled) < COMMON * len(anchors) or len(photo[anchors[filled]].unique()) < min_images:
            return
        # Poisson's log-likelihood ratio, less the freedom of having tried each offset as the middle.
        evidence = len(filled) * math.log(len(filled) / expected) - len(filled) + expected - math.log(pairs)
        if len(filled) > expected and evidence > significance:
            covariance = real[near].T.cov(correction=0) + RADIUS**2 / 16 * torch.eye(2, device=CPU)
            log_chance = math.log(expected / len(anchors) / (math.pi * RADIUS**2))
            yield Slot(other, min(len(filled) / len(anchors), 0.9), mean, covariance, log_chance, evidence)
        real, anchor = real[~near], anchor[~near]
