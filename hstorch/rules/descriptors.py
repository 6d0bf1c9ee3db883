"""An image as a vector: the four descriptors of the rule paper's Table 1."""

from torch import Tensor

from hstorch.rules.grammar import Grammar
from hstorch.rules.parse.forest import Forest
from hstorch.steiner.dag import UNUSED


def descriptor_dims(grammar: Grammar) -> dict[str, int]:
    words, rules = grammar.words, len(grammar)
    return {
        "words": words,
        "rules": rules,
        "words_rules": words + rules,
        "tree": int(grammar.filled.sum()),
        "embedding": rules,
    }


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
    return table.scatter_reduce_(1, place, has_parent.float(), "amax")[:, grammar.filled_index]
