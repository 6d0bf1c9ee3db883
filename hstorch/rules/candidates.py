"""Candidate parts, level by level: each level's candidates are the nodes that vote for the next."""

from dataclasses import dataclass

import torch
from torch import Tensor

from hstorch.rules.grammar import NONE, Grammar
from hstorch.rules.nodes import Nodes
from hstorch.rules.votes import Votes, cast_votes, find_peaks, refine_peaks, vote_maps
from hstorch.settings.rules import RuleSettings


@dataclass(frozen=True)
class Candidates:
    """P candidates for each of the R rules of a level, scored as if each had the image to itself."""

    votes: Votes
    xy: Tensor  # (B, R, P, 2)
    found: Tensor  # (B, R, P)
    vote_gain: Tensor  # (B, R, P, V) what each vote gains in each candidate
    evidence: Tensor  # (B, R, P) the best vote of each slot, less the absence cost
    inherited: Tensor  # (B, R, P) what those children would gain under the root anyway


def propose(nodes: Nodes, rules: Grammar, symbols: int, settings: RuleSettings) -> Candidates:
    """Candidates for `rules`, whose children are all among `nodes`."""
    votes = cast_votes(nodes, rules, symbols, settings.max_votes, settings.max_repeats)
    xy, found = find_peaks(vote_maps(votes, rules.typical_sigma, settings.vote_cells), settings.peaks)
    xy = refine_peaks(votes, xy)
    vote_gain = votes.gains_at(xy)

    slot = votes.slot[:, :, None].expand_as(vote_gain)
    empty = vote_gain.new_zeros(*found.shape, rules.symbol.shape[1])
    best = empty.scatter_reduce(3, slot, vote_gain, "amax").sum(3)
    standing = nodes.gain.clamp(min=0).gather(1, votes.node.flatten(1)).view_as(votes.gain)[:, :, None]
    total = empty.scatter_reduce(3, slot, (vote_gain + standing) * (vote_gain > 0), "amax").nan_to_num().sum(3)
    return Candidates(votes, xy, found & (best > 0), vote_gain, best - rules.absence_cost[:, None], total - best)


def find_candidates(words: Nodes, grammar: Grammar, settings: RuleSettings) -> tuple[Nodes, list[Candidates]]:
    """All nodes, and the candidates of each level. Candidate p of rule r is node N + r * P + p."""
    nodes, levels = words, []
    for span in grammar.level_spans():
        levels.append(propose(nodes, grammar.rows(span), grammar.symbols, settings))
        nodes = Nodes.cat([nodes, as_nodes(levels[-1], grammar, span)], dim=1)
    return nodes, levels


def as_nodes(candidates: Candidates, grammar: Grammar, span: slice) -> Nodes:
    symbol = grammar.words + torch.arange(span.start, span.stop, device=candidates.xy.device)
    return Nodes(
        torch.where(candidates.found, symbol[:, None], NONE).flatten(1),
        candidates.xy.flatten(1, 2),
        grammar.log_prior[span, None].expand_as(candidates.found).flatten(1),
        (candidates.evidence + candidates.inherited - grammar.threshold[span, None]).flatten(1),
    )
