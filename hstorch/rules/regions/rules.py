"""All that is learnt over regions, and its form as a grammar.

Rules are numbered by level: the parts, then the kinds with the one-offs last, then the groups.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from hstorch.features.vocabulary import Vocabulary
from hstorch.ops.flat import saved
from hstorch.rules.grammar import Grammar
from hstorch.rules.regions.detector import Detector
from hstorch.rules.regions.embedding import Embedding
from hstorch.rules.regions.gate import Gate
from hstorch.rules.regions.groups import Groups
from hstorch.rules.regions.naming import Namer
from hstorch.rules.regions.scale import Scale
from hstorch.rules.regions.spotting import Spotter
from hstorch.rules.regions.stars import NONE, Stars


@dataclass(frozen=True)
class RegionRules:
    detector: Detector = saved("detector")
    stars: Stars = saved("stars")
    groups: Groups = saved("groups")
    gate: Gate = saved("gate")
    embedding: Embedding = saved("embedding")
    vocabulary: Vocabulary = saved("vocabulary")  # for the `words` descriptor and the leaves
    scale: Scale | None = saved("scale")  # None in format 2, which read every photo on the usual grid
    namer: Namer | None = saved("namer")  # these two are taught by a user
    spotter: Spotter | None = saved("spotter")

    def grammar(self) -> Grammar:
        """For drawing and counting. A part has no slots: it takes any number of tokens."""
        stars, groups, words = self.stars, self.groups, len(self.vocabulary)
        parts, slots = len(stars.words), max(stars.part.shape[1], groups.kind.shape[1])
        grammar = Grammar.blank(words, None, len(stars.extent) + len(groups.kind), slots, stars.part.device)
        start, below = parts, words
        levels: list[tuple[Tensor, Stars | Groups]] = [(stars.part, stars), (groups.kind, groups)]
        for level, (child, star) in enumerate(levels, 2):
            rows, used = slice(start, start + len(child)), slice(0, child.shape[1])
            grammar.level[rows] = level
            grammar.symbol[rows, used] = torch.where(child == NONE, NONE, below + child)
            grammar.probability[rows, used], grammar.mean[rows, used] = star.probability, star.mean
            grammar.covariance[rows, used] = star.covariance
            start, below = rows.stop, words + start
        return grammar
