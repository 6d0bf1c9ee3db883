"""Candidate parts (section 4.2 of the rule paper). Each level's candidates are the nodes that vote for the next."""

from dataclasses import dataclass

import torch
from torch import Tensor

from hstorch.rules.grammar import NONE, Grammar
from hstorch.rules.nodes import Nodes
from hstorch.rules.parse.maps import SUPPRESSION, find_peaks
from hstorch.rules.parse.votes import NO_GAIN, Votes, cast_votes, refine_poses
from hstorch.settings.rules import RuleSettings

ECHO_MARGIN = 0.1


@dataclass(frozen=True)
class Candidates:
    """P candidates for each of the R rules of a level, scored as if each had the image to itself."""

    votes: Votes
    pose: Tensor  # (B, R, P, 3)
    found: Tensor  # (B, R, P)
    vote_gain: Tensor  # (B, R, P, V) what each vote gains in each candidate, or 0
    opening_cost: Tensor  # (B, R, P) of having no children, and of the scale
    evidence: Tensor  # (B, R, P) the best vote of each slot, less the opening cost
    inherited: Tensor  # (B, R, P) what those children would gain under the root anyway


def propose(nodes: Nodes, rules: Grammar, symbols: int, settings: RuleSettings) -> Candidates:
    """Candidates for `rules`, whose children are all among `nodes`."""
    votes = cast_votes(nodes, rules, symbols, settings.max_votes, settings.max_repeats)
    pose, found = find_peaks(votes, rules.smallest is not None, settings)
    pose = refine_poses(votes, pose, settings.log_scales)
    log_scale = pose[..., 2]

    vanishing = rules.vanishing_scale.expand(len(nodes), -1, -1).gather(2, votes.slot)[:, :, None]
    vote_gain = votes.gains_at(pose).clamp_(min=0).mul_((log_scale[..., None] - vanishing).sign_().clamp_(min=0))
    slot = votes.slot[:, :, None].expand_as(vote_gain)
    empty = vote_gain.new_zeros(*found.shape, rules.symbol.shape[1])
    best = empty.scatter_reduce(3, slot, vote_gain, "amax")
    standing = nodes.gain.clamp(min=0).gather(1, votes.node.flatten(1)).view_as(votes.gain)[:, :, None]
    total = empty.scatter_reduce(3, slot, vote_gain.sign().mul_(standing).add_(vote_gain), "amax").sum(3)
    best = best.sum(3)
    opening_cost = rules.absence_cost(log_scale) + settings.scale_cost * log_scale.abs()
    found = found & (best > 0)
    found &= ~_is_echo(pose, torch.where(found, total - opening_cost, NO_GAIN), settings)
    return Candidates(votes, pose, found, vote_gain, opening_cost, best - opening_cost, total - best)


def _is_echo(pose: Tensor, worth: Tensor, settings: RuleSettings) -> Tensor:
    """(B, R, P) Refinement can lead several peaks to one part, which would then share its words among its copies."""
    distance = (pose[..., None, :2] - pose[..., None, :, :2]).square().sum(4).sqrt()
    near = distance < SUPPRESSION * settings.vote_sigma * pose[..., None, :, 2].exp()
    # Copies differ by rounding alone, so the first one wins unless another is clearly better.
    worth = worth - ECHO_MARGIN * torch.arange(pose.shape[2], device=pose.device)
    return (near & (worth[..., None, :] > worth[..., None])).any(3)


def find_candidates(words: Nodes, grammar: Grammar, settings: RuleSettings) -> tuple[Nodes, list[Candidates]]:
    """All nodes, and the candidates of each level. Candidate p of rule r is node N + r * P + p."""
    nodes, levels = words, []
    for span, rules in zip(grammar.level_spans(), grammar.levels(), strict=True):
        levels.append(propose(nodes, rules, grammar.symbols, settings))
        nodes = Nodes.cat([nodes, as_nodes(levels[-1], grammar, span)], dim=1)
    return nodes, levels


def candidates_among(nodes: Nodes, grammar: Grammar, peaks: int) -> Nodes:
    """(B, R, P) Of all nodes, those that aren't words."""
    parts = nodes[:, nodes.symbol.shape[1] - len(grammar) * peaks :]
    return parts.map(lambda tensor: tensor.unflatten(1, (len(grammar), peaks)))


def as_nodes(candidates: Candidates, grammar: Grammar, span: slice) -> Nodes:
    symbol = grammar.words + torch.arange(span.start, span.stop, device=candidates.pose.device)
    log_scale = candidates.pose[..., 2]
    return Nodes(
        torch.where(candidates.found, symbol[:, None], NONE).flatten(1),
        candidates.pose[..., :2].flatten(1, 2),
        log_scale.flatten(1),
        (grammar.log_prior[span, None] - 2 * log_scale).flatten(1),  # small parts have room to be more
        (candidates.evidence + candidates.inherited - grammar.threshold[span, None]).flatten(1),
    )
