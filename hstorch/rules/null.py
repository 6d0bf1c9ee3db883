"""Thresholds from the null: what each level's rules find once the positions of their children are shuffled."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from hstorch.rules.background import word_nodes
from hstorch.rules.candidates import as_nodes, propose
from hstorch.rules.grammar import Grammar
from hstorch.rules.nodes import Nodes
from hstorch.settings.rules import RuleSettings


def calibrated(
    grammar: Grammar, words: Nodes, word_share: Tensor, settings: RuleSettings, generator: torch.Generator, batch_size: int
) -> Grammar:
    """Sets each level's threshold where a shuffled image yields `false_parts` candidates above it, on average."""
    if settings.background == "share":
        return replace(grammar, threshold=-grammar.log_prior)
    order = torch.randperm(len(words), generator=generator, device=generator.device).to(word_share.device)
    real = words[order.repeat(math.ceil(settings.null_images / len(order)))[: settings.null_images]]
    null = word_nodes(real.symbol, real.shuffled(generator).xy, word_share, settings)
    batches = [slice(start, start + batch_size) for start in range(0, len(real), batch_size)]

    grammar = replace(grammar, threshold=grammar.threshold.clone())
    for span in grammar.level_spans():
        rules = grammar.rows(span)
        by_chance = (propose(null[batch], rules, grammar.symbols, settings) for batch in batches)
        evidence = torch.cat([chance.evidence for chance in by_chance])
        import os
        if os.environ.get('PER'):
            best=evidence.amax(2);m,sd=best.mean(0),best.std(0)+.1
            z=((evidence-m[:,None])/sd[:,None]).flatten().topk(math.ceil(settings.false_parts * len(real))).values[-1]
            th=(m+z*sd).clamp(min=float(os.environ['PER']))
        evidence=evidence.flatten()
        allowed = min(math.ceil(settings.false_parts * len(real)), len(evidence))
        grammar.threshold[span] = evidence.topk(allowed).values[-1].clamp(min=0)
        if os.environ.get('PER'): grammar.threshold[span]=th
        if os.environ.get('FIX'): grammar.threshold[span]=float(os.environ['FIX'])
        if span.stop < len(grammar):
            found = (propose(real[batch], rules, grammar.symbols, settings) for batch in batches)
            parts = Nodes.cat([as_nodes(candidates, grammar, span) for candidates in found], dim=0)
            real, null = Nodes.cat([real, parts], dim=1), Nodes.cat([null, parts.shuffled(generator)], dim=1)
    return grammar
