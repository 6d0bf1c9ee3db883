"""From the objects of a collection and their kinds to the families' part words, and each kind's star graph."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from scipy.cluster.hierarchy import fcluster, linkage
from torch import Tensor

from hstorch.ops.batch import Batch
from hstorch.ops.flat import saved
from hstorch.rules.clusters import fit_clusters
from hstorch.rules.regions.stars import NONE, Sorter, Stars, word_affinity
from hstorch.runtime.arrays import CPU, to_numpy, to_torch
from hstorch.settings.rules import RuleSettings

TOKENS_A_PART = 6  # a small object gets fewer parts
WORD_SAMPLE = 12_000  # tokens of a family
FAMILY_LIKENESS = 0.35
SPREAD = 0.08  # added to a slot's deviation, as a share of the box
LIKELIEST = 0.9  # any part may be hidden


@dataclass(frozen=True)
class Examples(Batch):
    """The objects of the training photos, each with an even sample of its tokens."""

    photo: Tensor = saved("photo")  # (N,) its index in the collection
    box: Tensor = saved("box")  # (N, 4) in tokens
    area: Tensor = saved("area")  # (N,) tokens
    extent: Tensor = saved("extent")  # (N,) its share of the photo
    strength: Tensor = saved("strength")  # (N,)
    contrast: Tensor = saved("contrast")  # (N,)
    vector: Tensor = saved("vector")  # (N, D)
    mean: Tensor = saved("mean")  # (N, d) of its projected tokens
    tokens: Tensor = saved("tokens")  # (N, T, d) float16, projected and less the object's mean
    offsets: Tensor = saved("offsets")  # (N, T, 2) in its box
    attention: Tensor = saved("attention")  # (N, T) over the object's mean; 0 for padding

    @property
    def valid(self) -> Tensor:
        """(N, T)"""
        return self.attention > 0


def learn_stars(examples: Examples, kinds: Sorter, min_images: int, settings: RuleSettings, seed: int) -> Stars:
    kind, centres = kinds(examples.vector, settings.kind_likeness), kinds.centres
    families = [*_families(examples, kind, len(kinds)), [len(kinds)]]
    part = torch.full((len(kinds) + 1, settings.parts), NONE, device=CPU)
    probability, mean = centres.new_zeros(part.shape), centres.new_zeros(*part.shape, 2)
    covariance = torch.eye(2, device=CPU).repeat(*part.shape, 1, 1)
    words, part_extents = list[Tensor](), list[Tensor]()
    for family in families:
        members = examples[torch.isin(kind, kind.new_tensor(family))]
        own = _learn_words(members, min_images, settings.parts, seed)
        slots = slice(0, len(own))
        part[family, slots] = sum(map(len, words)) + torch.arange(len(own), device=CPU)
        words.append(own)
        part_extents.append(own.new_full((len(own),), _usual_extent(members) / len(own)))
        for each in family:
            star = _fit_star(examples[kind == each], own)
            probability[each, slots], mean[each, slots], covariance[each, slots] = star
    extents = centres.new_tensor([_usual_extent(examples[kind == each]) for each in range(len(part))])
    return Stars(kinds, torch.cat(words), part, probability, mean, covariance, torch.cat([*part_extents, extents]))


def _families(examples: Examples, kind: Tensor, kinds: int) -> list[list[int]]:
    """Kinds whose tokens vary in the same ways within an object, by the RV coefficient: they have the same parts."""
    if kinds < 2:
        return [[0]] * kinds
    tokens = (F.normalize(examples.tokens[(kind == each)[:, None] & examples.valid].float()) for each in range(kinds))
    moments = F.normalize(torch.stack([(each.T @ each).flatten() for each in tokens]))
    distances = to_numpy(1 - moments @ moments.T)[np.triu_indices(kinds, 1)].clip(0)
    family = fcluster(linkage(distances, "average"), 1 - FAMILY_LIKENESS, "distance")
    return sorted(np.flatnonzero(family == each).tolist() for each in np.unique(family))


def _learn_words(members: Examples, min_images: int, most: int, seed: int) -> Tensor:
    """(parts, d) A single word, which takes the whole object, if there are too few members to tell parts.

    Tokens count by the class token's attention, so that a small face gets more parts than a plain flank.
    """
    step = max(-(-int(members.valid.sum()) // WORD_SAMPLE), 1)
    tokens, weights = members.tokens[members.valid][::step].float(), members.attention[members.valid][::step]
    distinct = len(F.normalize(tokens).round(decimals=3).unique(dim=0)) if len(tokens) else 0
    if len(members) < min_images or distinct < 2:
        return tokens.new_zeros(1, tokens.shape[1])
    count = min(max(round(float(members.area.median()) / TOKENS_A_PART), 2), most, distinct)
    return to_torch(fit_clusters(to_numpy(tokens), count, seed, to_numpy(weights)), CPU)


def _fit_star(members: Examples, words: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each word's probability (S,), and the mean (S, 2) and covariance (S, 2, 2) of the middle of its region."""
    word = word_affinity(members.tokens.float(), words).argmax(2)
    has = (word[..., None] == torch.arange(len(words), device=CPU)) & members.valid[..., None]
    middles = has.float().mT @ members.offsets / has.sum(1)[..., None].clamp(min=1)
    present = has.any(1).float()
    count = present.sum(0)
    mean = (middles * present[..., None]).sum(0) / count[:, None].clamp(min=1)
    residual = (middles - mean) * present[..., None]
    identity = torch.eye(2, device=CPU)
    # One imagined member that lies anywhere in the box keeps a rare part's slot wide.
    covariance = (torch.einsum("nsi,nsj->sij", residual, residual) + identity / 12) / (count[:, None, None] + 1)
    return ((count + 1) / (len(members) + 2)).clamp(max=LIKELIEST), mean, covariance + SPREAD**2 * identity


def _usual_extent(members: Examples) -> float:
    return float(members.extent.median()) if len(members) else 1.0
