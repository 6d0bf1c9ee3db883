"""Thresholds from the null: what each level's rules find once the positions of their children are shuffled."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from hstorch.rules.grammar import Grammar
from hstorch.rules.nodes import Nodes
from hstorch.rules.parse.background import with_background
from hstorch.rules.parse.candidates import Candidates, as_nodes, propose
from hstorch.runtime.workers import Workers
from hstorch.settings.rules import RuleSettings


def calibrated(
    grammar: Grammar,
    words: Nodes,
    word_share: Tensor,
    settings: RuleSettings,
    generator: torch.Generator,
    workers: Workers,
) -> Grammar:
    """Sets the thresholds of each level so that a shuffled image yields `false_parts` candidates above them."""
    if settings.background == "share":
        return replace(grammar, threshold=-grammar.log_prior)
    order = torch.randperm(len(words), generator=generator, device=generator.device).to(word_share.device)
    real = words[order.repeat(math.ceil(settings.null_images / len(order)))[: settings.null_images]]
    null = with_background(real.shuffled(generator), word_share, grammar.smallest is not None, settings)

    grammar = replace(grammar, threshold=grammar.threshold.clone())
    for span in grammar.level_spans():
        level = partial(propose, rules=grammar.rows(span), symbols=grammar.symbols, settings=settings)
        evidence = torch.cat(workers.over(partial(_evidence, level), null))
        grammar.threshold[span] = _thresholds(evidence, settings)
        if span.stop < len(grammar):
            found = workers.over(partial(_parts, level, grammar, span), real)
            parts = Nodes.cat(found)
            real, null = Nodes.cat([real, parts], dim=1), Nodes.cat([null, parts.shuffled(generator)], dim=1)
    return grammar


def _evidence(level: Callable[[Nodes], Candidates], nodes: Nodes) -> Tensor:
    return level(nodes).evidence


def _parts(level: Callable[[Nodes], Candidates], grammar: Grammar, span: slice, nodes: Nodes) -> Nodes:
    return as_nodes(level(nodes), grammar, span)


def _thresholds(evidence: Tensor, settings: RuleSettings) -> Tensor:
    """(R,) From evidence by chance (B, R, P). A few images can't show each rule's tail, so all share one shape."""
    best = evidence.amax(2)
    mean, deviation = best.mean(0), best.std(0) + 0.1
    scores = ((evidence - mean[:, None]) / deviation[:, None]).flatten()
    allowed = min(math.ceil(settings.false_parts * len(evidence)), len(scores))
    return (mean + scores.topk(allowed).values[-1] * deviation).clamp(min=settings.min_threshold)
