"""An image as a vector: the four descriptors of the rule paper's Table 1, and a graded embedding."""

import torch
from torch import Tensor

from hstorch.rules.forest import Forest
from hstorch.rules.grammar import Grammar
from hstorch.steiner.dag import UNUSED

LINEAR_EVIDENCE = 10.0  # evidence counts in full up to about here, and by its logarithm beyond
NO_EVIDENCE = -20.0


def descriptor_dims(grammar: Grammar) -> dict[str, int]:
    words, rules = grammar.words, len(grammar)
    return {"words": words, "rules": rules, "words_rules": words + rules, "tree": int(grammar.filled.sum()), "embedding": rules}


def symbol_counts(forest: Forest, grammar: Grammar) -> Tensor:
    """(B, words + R) How often each word and each rule occurs in the tree."""
    in_tree = (forest.parent != UNUSED).float()
    return in_tree.new_zeros(len(forest), grammar.symbols).scatter_add_(1, forest.nodes.symbol.clamp(min=0), in_tree)


def filled_slots(forest: Forest, grammar: Grammar) -> Tensor:
    """(B, slots) For each slot of each rule, 1 if some part has a child in it."""
    rule = forest.nodes.symbol.gather(1, forest.parent.long().clamp(min=0)) - grammar.words
    has_parent = forest.parent >= 0
    place = (rule * grammar.symbol.shape[1] + forest.slot) * has_parent
    table = forest.gain.new_zeros(len(forest), grammar.symbol.numel())
    return table.scatter_reduce_(1, place, has_parent.float(), "amax")[:, grammar.filled.flatten()]


def graded_evidence(candidate_gain: Tensor, grammar: Grammar) -> Tensor:
    """(B, R) Each rule's best evidence anywhere, before rules compete. `candidate_gain` is (B, views, R * P)."""
    best = candidate_gain.unflatten(2, (len(grammar), -1)).amax((1, 3)) + grammar.threshold
    return (best.clamp(min=NO_EVIDENCE) / LINEAR_EVIDENCE).asinh()


def embed(evidence: Tensor, mean: Tensor, deviation: Tensor) -> Tensor:
    """(B, R) Standardised evidence, less the image's own level, which clutter raises for all rules together."""
    standard = (evidence - mean) / deviation
    return standard - standard.mean(1, keepdim=True) if standard.shape[1] > 2 else standard


def evidence_statistics(evidence: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the deviation (R,) over the training images."""
    deviation, mean = torch.std_mean(evidence, 0, correction=0)
    return mean, deviation.clamp(min=0.05)
