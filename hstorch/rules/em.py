"""Learning (section 5 of the rule paper): hard EM with births and deaths, one level after another."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from hstorch.rules.births import incubate, seed_rules
from hstorch.rules.children import Samples, collect_samples, fit_children, may_adopt, node_levels, recentred
from hstorch.rules.forest import Forest, parse_words
from hstorch.rules.grammar import Grammar
from hstorch.rules.nodes import Nodes
from hstorch.rules.null import calibrated
from hstorch.settings.rules import RuleSettings, SolverSettings
from hstorch.steiner.dag import ROOT, UNUSED
import os
TOP=float(os.environ.get('TOP',0))
SPREAD=float(os.environ.get('SPREAD',.055))
from hstorch.rules.children import centre_of_children
NEED=float(os.environ.get('NEED',3))

@dataclass(frozen=True)
class Learner:
    words: Nodes
    word_share: Tensor  # (W,)
    settings: RuleSettings
    solver: SolverSettings
    generator: torch.Generator
    batch_size: int

    @property
    def min_images(self) -> int:
        """How many images a rule must be found in. It never grows with the collection, which would erase rare things."""
        return max(2, min(self.settings.min_images, math.ceil(self.settings.min_share * len(self.words))))

    def run(self) -> Iterator[tuple[int, Grammar, Forest]]:
        settings = self.settings
        grammar = Grammar.blank(settings.words, 0, settings.max_children, 1, self.word_share.device)
        for level in range(1, settings.levels + 1):
            for iteration in range(settings.iterations):
                forest = self.expect(grammar)
                newborn = None
                if iteration % settings.birth_every == 0 and iteration <= max(0, settings.iterations - settings.birth_every):
                    newborn = self.give_birth(grammar, forest, level)
                grammar = self.maximise(grammar, forest, newborn)
                grammar = calibrated(grammar, self.words, self.word_share, settings, self.generator, self.batch_size)
                yield level, grammar, forest

    def expect(self, grammar: Grammar) -> Forest:
        batches = (self.words[start : start + self.batch_size] for start in range(0, len(self.words), self.batch_size))
        return Forest.cat([parse_words(batch, grammar, self.settings, self.solver)[0] for batch in batches])

    def maximise(self, grammar: Grammar, forest: Forest, newborn: Grammar | None) -> Grammar:
        in_tree = forest.parent[:, self.words.symbol.shape[1] :] != UNUSED
        counts = in_tree.view(len(self.words), len(grammar), self.settings.peaks).sum(2)  # (B, R)
        parts = counts.sum(0)
        N=self.words.symbol.shape[1];used=parts
        if TOP:
            G=torch.where(in_tree,forest.nodes.gain[:,N:],-1e9).view(len(self.words),len(grammar),self.settings.peaks)
            flat=G.transpose(0,1).flatten(1).sort(1,descending=True).values
            used=torch.minimum(parts,(parts*TOP).long().clamp(min=30)) if TOP<1 else parts.clamp(max=int(TOP))
            cut=flat.gather(1,(used-1).clamp(min=0)[:,None])
            ok=torch.cat([torch.ones(len(G),N,dtype=torch.bool),(G>=cut).flatten(1)],1)
        else: ok=True
        samples = collect_samples(forest, grammar, self.settings, ok)
        grammar = fit_children(grammar, samples, used, grammar.symbols, self.settings)
        grammar = replace(grammar, log_prior=(parts.clamp(min=1) / len(self.words)).log())
        alive = (counts > 0).sum(0) >= self.min_images
        alive &= (grammar.probability*(grammar.mean-centre_of_children(grammar)[:,None]).norm(dim=2)).sum(1)/grammar.probability.sum(1)>SPREAD
        if newborn is not None:
            grammar, alive = grammar.extended(newborn), torch.cat([alive, alive.new_ones(len(newborn))])
        while not (alive := alive & ((grammar.filled & (torch.cat([grammar.level.new_zeros(grammar.words), grammar.level])[grammar.symbol.clamp(min=0)] == grammar.level[:,None]-1)).sum(1) >= 2)).all():
            grammar = grammar.select(alive)
            alive = alive[alive]
        return recentred(grammar)

    def give_birth(self, grammar: Grammar, forest: Forest, level: int) -> Grammar:
        settings = self.settings
        free = forest.nodes.only(((forest.parent == ROOT) if not os.environ.get('ALL') else (forest.parent != UNUSED)) & may_adopt(level, node_levels(forest.nodes, grammar), settings))
        count = min(max(len(free) // settings.images_per_birth, settings.min_births), settings.max_births)
        blank = Grammar.blank(grammar.words, count, settings.max_children, level, self.word_share.device)
        need = 1 / (10 + forest.gain.sum(1))**NEED
        newborn = seed_rules(free.only(node_levels(free, grammar) == level - 1), need, blank, settings, self.generator)
        images = min(settings.incubation_images, 2 * self.min_images)
        for _ in range(settings.incubation):
            newborn = incubate(newborn, free, grammar.symbols, images, settings, self.batch_size)
        return replace(newborn, log_prior=torch.full_like(newborn.log_prior, math.log(images / len(free))))
