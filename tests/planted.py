"""Generated features with a known two-level grammar, and random grammars to parse them with."""

from dataclasses import replace

import numpy as np
import torch

from hstorch.images.points import Points
from hstorch.rules.grammar import Grammar
from hstorch.rules.nodes import Nodes
from hstorch.rules.parse.background import with_background

WORDS, SIDE, PART_WORDS = 120, 1000, 10
OFFSETS = np.random.default_rng(1).uniform(-0.06, 0.06, (4, PART_WORDS, 2))
SIZES = np.random.default_rng(2).uniform(0.008, 0.016, (4, PART_WORDS))
# Part p is made of the words 10p to 10p + 9. The first object has part 0 twice, as a bicycle has wheels.
OBJECTS = [[(0, (-0.2, 0.12)), (0, (0.2, 0.12)), (1, (0.0, -0.2))], [(2, (-0.1, -0.2)), (3, (0.1, 0.2))]]
SETTINGS = {"words": WORDS, "dimensions": WORDS, "radius": 0.14, "growth": 3.0, "iterations": 6}


def scene(random, placed, clutter=60):
    """Points for objects given as (kind, centre, scale). Each part wobbles, and a word is missing now and then."""
    rows = [(random.integers(WORDS), *random.random(2), np.exp(random.uniform(-5.8, -3.5))) for _ in range(clutter)]
    for kind, centre, scale in placed:
        for part, place in OBJECTS[kind]:
            middle = np.add(place, random.normal(0, 0.015, 2))
            for slot in np.flatnonzero(random.random(PART_WORDS) < 0.85):
                xy = centre + scale * (middle + OFFSETS[part, slot] + random.normal(0, 0.005, 2))
                rows.append((part * PART_WORDS + slot, *xy, scale * SIZES[part, slot] * np.exp(random.normal(0, 0.1))))
    table = random.permutation(rows)
    return Points(
        table[:, 1:3].clip(0, 1) * SIDE, np.eye(WORDS)[table[:, 0].astype(int)], SIDE, SIDE, table[:, 3] * SIDE
    )


def collection(kinds, seed=0):
    random = np.random.default_rng(seed)
    return [scene(random, [(kind, random.uniform(0.35, 0.65, 2), random.uniform(0.9, 1.1))]) for kind in kinds]


def random_grammar(seed, sized, device, rules=(4, 3), words=6, slots=5):
    """Two levels, with full covariances, repeated symbols and empty slots."""
    random, count = np.random.default_rng(seed), sum(rules)
    symbol = random.integers(0, words, (count, slots))
    symbol[rules[0] :, :3] = words + random.integers(0, rules[0], (rules[1], 3))
    symbol[::2, -1] = -1
    root = random.normal(0, 0.03, (count, slots, 2, 2))
    values = {
        "log_prior": random.normal(-3, 0.5, count),
        "threshold": random.uniform(0, 1, count),
        "probability": random.uniform(0.1, 0.7, (count, slots)) * (symbol >= 0),
        "mean": random.normal(0, 0.08, (count, slots, 2)),
        "covariance": root @ root.swapaxes(2, 3) + 0.03**2 * np.eye(2),
        "size_mean": random.normal(0, 0.2, (count, slots)) - 4.0 * sized * (symbol < words),
        "size_precision": random.uniform(4, 9, (count, slots)) * (sized | (symbol >= words)),
    }
    return replace(
        Grammar.blank(words, -4.5 if sized else None, count, slots, device),
        level=torch.tensor([1] * rules[0] + [2] * rules[1], device=device),
        symbol=torch.tensor(symbol, device=device),
        **{name: torch.tensor(value, dtype=torch.float32, device=device) for name, value in values.items()},
    )


def random_words(seed, grammar, settings, images=3, points=20):
    random, device, sized = np.random.default_rng(seed), grammar.level.device, grammar.smallest is not None
    symbol = torch.tensor(random.integers(-1, grammar.words, (images, points)), device=device)
    xy = torch.tensor(random.uniform(0.3, 0.7, (images, points, 2)), dtype=torch.float32, device=device)
    size = torch.tensor(random.normal(-4, 0.3, (images, points)) * sized, dtype=torch.float32, device=device)
    share = torch.full((grammar.words,), 1 / grammar.words, device=device)
    return with_background(Nodes(symbol, xy, size, 0 * size, 0 * size), share, sized, settings)
