"""Learning (section 5 of the rule paper): hard EM with births and deaths, one level after another."""

import math
from dataclasses import dataclass, replace
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.rules.grammar import Grammar
from hstorch.rules.learn.births import best_matches, incubate, seed_rules
from hstorch.rules.learn.children import Instances, collect_samples, fit_children, may_adopt, recentred
from hstorch.rules.learn.deaths import find_twins, prune, survivors
from hstorch.rules.learn.null import calibrated
from hstorch.rules.nodes import Nodes
from hstorch.rules.parse.forest import Forest, parse_views
from hstorch.runtime.workers import Workers
from hstorch.settings.rules import RuleSettings, SolverSettings
from hstorch.steiner.dag import ROOT, UNUSED


@dataclass(frozen=True)
class HardEM:
    """The steps of learning, on one set of images."""

    words: Nodes  # (B, views, N) each image, and its mirror image if that is searched too
    word_share: Tensor  # (W,)
    settings: RuleSettings
    solver: SolverSettings
    workers: Workers

    @property
    def min_images(self) -> int:
        return self.settings.images_needed(len(self.words))

    def iterate(self, grammar: Grammar, birth_level: int | None, generator: torch.Generator) -> tuple[Grammar, Forest]:
        """The next grammar, and the parses under this one."""
        forest = self.expect(grammar)
        fitted, alive, log_units = self.maximise(grammar, forest)
        if birth_level is not None:
            newborn = self.give_birth(grammar, forest, birth_level, generator)
            fitted, added = fitted.extended(newborn), (0, len(newborn))
            alive, log_units = F.pad(alive, added, value=True), F.pad(log_units, added)
        living = prune(recentred(fitted, log_units), alive)
        living = living.with_tensors(self.workers.agreed(living.tensors()))
        return calibrated(living, self.words[:, 0], self.word_share, self.settings, generator, self.workers), forest

    def expect(self, grammar: Grammar) -> Forest:
        def parse(views: Nodes) -> Forest:
            return parse_views(views, grammar, self.settings, self.solver).forest

        return Forest.cat(self.workers.over(parse, self.words))

    def maximise(self, grammar: Grammar, forest: Forest) -> tuple[Grammar, Tensor, Tensor]:
        """Fits each rule to its best parts, so that weak matches don't blur it.

        Also gives which rules live on (R,), and the log of each one's new unit of length (R,).
        """
        images, words, peaks = len(forest), self.words.symbol.shape[2], self.settings.peaks
        in_tree = (forest.parent[:, words:] != UNUSED).view(images, len(grammar), peaks)
        gain = forest.nodes.gain[:, words:].view_as(in_tree).masked_fill(~in_tree, -torch.inf)
        best, place = gain.transpose(0, 1).flatten(1).topk(min(self.settings.best_parts, images * peaks))
        rule, rank = best.isfinite().nonzero().unbind(1)
        image, node = place[rule, rank] // peaks, words + rule * peaks + place[rule, rank] % peaks

        parts = Instances(image, rule, forest.nodes.xy[image, node], forest.nodes.log_size[image, node])
        parts, log_units = parts.at_unit_scale(len(grammar))
        samples = collect_samples(forest, parts, node, grammar, self.settings)
        fitted = fit_children(grammar, samples, best.isfinite().sum(1), grammar.symbols, self.settings)
        log_prior = (in_tree.sum((0, 2)).clamp(min=1) / images).log()
        alive = survivors(
            in_tree.any(2), find_twins(forest.nodes, image, node, grammar, self.settings), self.min_images
        )
        return replace(fitted, log_prior=log_prior), alive, log_units

    def give_birth(self, grammar: Grammar, forest: Forest, level: int, generator: torch.Generator) -> Grammar:
        settings, node_level = self.settings, grammar.symbol_level[forest.nodes.symbol]
        # Nodes of the level below may be taken from their parents. Taking lower ones too would flatten the hierarchy.
        available = torch.where(node_level == level - 1, forest.parent != UNUSED, forest.parent == ROOT)
        free = forest.nodes.only(available & may_adopt(level, node_level, settings))
        count = min(max(len(free) // settings.images_per_birth, settings.min_births), settings.max_births)
        blank = grammar.emptied(count)
        # Seeds favour the images that are explained worst, which is how a rare category gets its turn.
        need = (1 + forest.gain.sum(1).clamp(min=0) / 10) ** -settings.birth_focus
        blank = replace(blank, level=blank.level * level)
        newborn = seed_rules(free.only(node_level == level - 1), need, blank, settings, generator)
        images = 2 * self.min_images
        for _ in range(settings.incubation):
            match = partial(best_matches, newborn=newborn, symbols=grammar.symbols, settings=settings)
            newborn = incubate(
                newborn, free, torch.cat(self.workers.over(match, free)), images, grammar.symbols, settings
            )
        return replace(newborn, log_prior=torch.full_like(newborn.log_prior, math.log(images / len(free))))


def schedule(settings: RuleSettings) -> list[int | None]:
    """For each iteration, the level at which rules are born, if any are. The last born get time to settle."""
    last_birth = max(0, settings.iterations - settings.birth_every)
    return [
        level if iteration % settings.birth_every == 0 and iteration <= last_birth else None
        for level in range(1, settings.levels + 1)
        for iteration in range(settings.iterations)
    ]
