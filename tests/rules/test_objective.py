"""The fast path against the model's definition, worked out directly."""

import itertools
import math

import numpy as np
import pytest
import torch
from planted import random_grammar, random_words
from scipy.stats import multivariate_normal, norm

from hstorch.rules.descriptors import filled_slots, symbol_counts
from hstorch.rules.parse.background import point_density, size_density
from hstorch.rules.parse.forest import parse_views
from hstorch.rules.parse.maps import (
    KERNEL_STEPS,
    WEIGHT_STEPS,
    find_peaks,
    flat_index,
    place_votes,
    scale_steps,
    vote_maps,
)
from hstorch.rules.parse.votes import NO_GAIN, cast_votes
from hstorch.settings.rules import SOLVERS, RuleSettings, SolverSettings
from hstorch.steiner.dag import ROOT, UNUSED

SETTINGS = RuleSettings(scales=3, min_scale=0.5, vote_cells=10, max_votes=40, scale_cost=0.5)


def log_child(grammar, rule, slot, node_pose, part_pose):
    """log Pr(x|r) + log Pr(l|r) of equation 2. A pose is x, y and log size."""
    scale = math.exp(part_pose[2])
    mean, covariance = (tensor[rule, slot].cpu().numpy() for tensor in (grammar.mean, grammar.covariance))
    total = multivariate_normal(part_pose[:2] + scale * mean, scale**2 * covariance).logpdf(node_pose[:2])
    if (precision := float(grammar.size_precision[rule, slot])) > 0:
        total += norm(part_pose[2] + float(grammar.size_mean[rule, slot]), precision**-0.5).logpdf(node_pose[2])
    return total + math.log(grammar.probability[rule, slot])


def poses(nodes):
    return torch.cat([nodes.xy, nodes.log_size[..., None]], -1).double().cpu().numpy()


def log_likelihood(tree, grammar, settings):
    """Equation 1 for one image, with the root's terms of docs/method-rules.md."""
    nodes, pose, total = tree.nodes, poses(tree.nodes), 0.0
    for node in (tree.parent != UNUSED).nonzero()[:, 0].tolist():
        rule = int(nodes.symbol[node]) - grammar.words
        if rule < 0:
            total += float(nodes.log_density[node]) if tree.parent[node] == ROOT else 0
            continue
        total -= float(grammar.threshold[rule]) + settings.scale_cost * abs(pose[node, 2])
        if tree.parent[node] != ROOT:
            total -= float(nodes.log_density[node])
        children = {int(tree.slot[child]): child for child in (tree.parent == node).nonzero()[:, 0].tolist()}
        for slot in range(grammar.symbol.shape[1]):
            is_word = grammar.symbol[rule, slot] < grammar.words
            size = pose[node, 2] + grammar.size_mean[rule, slot]
            if is_word and grammar.smallest is not None and size <= grammar.smallest:
                assert slot not in children
            elif slot in children:
                assert nodes.symbol[children[slot]] == grammar.symbol[rule, slot]
                total += log_child(grammar, rule, slot, pose[children[slot]], pose[node])
            else:
                total += math.log1p(-grammar.probability[rule, slot])
    return total


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("sized", "background"), [(True, "density"), (False, "density"), (False, "share")])
def test_a_tree_costs_minus_the_log_of_equation_1(solver, sized, background, device):
    settings, nested = SETTINGS.updated({"background": background}), 0
    for seed in range(4):
        grammar = random_grammar(seed, sized, device)
        words = random_words(seed, grammar, settings)
        solution = parse_views(words[:, None], grammar, settings, SolverSettings(name=solver))
        for image, tree in enumerate(solution.trees):
            forest = solution.forest[image]
            assert tree.cost == pytest.approx(-log_likelihood(forest, grammar, settings), abs=2e-3)
            assert tree.gain == pytest.approx(float(forest.gain.sum()), abs=1e-3)
            nested += int(((forest.parent >= 0) & (forest.nodes.symbol >= grammar.words)).sum())
    assert nested > 0


@pytest.mark.parametrize("sized", [True, False])
def test_votes_pair_each_slot_with_each_node_of_its_symbol(sized, device):
    grammar = random_grammar(0, sized, device)
    rules, words = grammar.rows(slice(0, 4)), random_words(0, grammar, SETTINGS, images=2)
    votes = cast_votes(words, rules, grammar.symbols, 40, 12)
    part = np.array([0.5, 0.45, -0.2])
    gains = votes.gains_at(torch.tensor(part, dtype=torch.float32, device=device).expand(2, 4, 1, 3))[:, :, 0]
    for image, rule in itertools.product(range(2), range(4)):
        expected = {
            (slot, node): log_child(rules, rule, slot, poses(words)[image, node], part)
            - math.log1p(-rules.probability[rule, slot])
            - float(words.log_density[image, node])
            for slot, node in itertools.product(range(5), range(20))
            if rules.symbol[rule, slot] == words.symbol[image, node] >= 0
        }
        real = votes.gain[image, rule] > NO_GAIN
        slots, nodes, values = (tensor[image, rule, real].tolist() for tensor in (votes.slot, votes.node, gains))
        assert dict(zip(zip(slots, nodes, strict=True), values, strict=True)) == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("sized", [True, False])
def test_vote_maps_and_their_peaks_match_a_loop_over_votes(sized, device):
    grammar = random_grammar(1, sized, device)
    votes = cast_votes(random_words(1, grammar, SETTINGS, images=2), grammar.rows(slice(0, 4)), grammar.symbols, 40, 12)
    cell, weight = place_votes(votes, sized, SETTINGS)
    maps = vote_maps(flat_index(cell, SETTINGS), weight, SETTINGS).unflatten(3, (2, 4)).cpu().numpy() / WEIGHT_STEPS
    peaks = find_peaks(votes, sized, SETTINGS)[0].cpu().numpy()
    steps, (low, high) = scale_steps(SETTINGS, "cpu").numpy(), SETTINGS.log_scales

    def bump(length, middle, sigma):
        return np.round(np.exp(-0.5 * ((np.arange(length) - middle) / sigma) ** 2) * KERNEL_STEPS) / KERNEL_STEPS

    for image, rule in itertools.product(range(2), range(4)):
        expected, voted = np.zeros((3, 10, 10)), np.zeros((3, 10, 10), bool)
        for vote in range(40):
            at = (..., image, rule, vote)
            implied = float(votes.log_scale[at])
            for log_scale in [np.clip(implied, low, high)] if sized else steps:
                gain = float(votes.gain[at] - 2 * log_scale - votes.precision[at][3] * (implied - log_scale) ** 2 / 2)
                column, row = ((votes.xy[at] - math.exp(log_scale) * votes.offset[at]) * 10).floor().tolist()
                if (gain := round(gain * WEIGHT_STEPS) / WEIGHT_STEPS) <= 0:
                    continue
                step = np.abs(steps - log_scale).argmin()
                voted[step, int(np.clip(row, 0, 9)), int(np.clip(column, 0, 9))] = True
                for scale, sigma in enumerate(np.maximum(0.45 * np.exp(steps), 0.6)):
                    spot = np.outer(bump(10, np.clip(row, 0, 9), sigma), bump(10, np.clip(column, 0, 9), sigma))
                    expected[scale] += gain * bump(3, step, 0.8)[scale] * spot
        assert expected.max() > 0
        np.testing.assert_allclose(maps[..., image, rule], expected, atol=1e-4)
        x, y, log_scale = peaks[image, rule, 0]
        assert expected[np.abs(steps - log_scale).argmin(), int(y * 10), int(x * 10)] == expected[voted].max()


def test_densities_match_a_sum_over_pairs(device):
    generator = torch.Generator().manual_seed(0)
    xy, valid = torch.rand(2, 50, 2, generator=generator), torch.rand(2, 50, generator=generator) < 0.8
    xy, valid, sizes = xy.to(device), valid.to(device), (xy[..., 0] * 3 - 6).to(device)
    pairs = valid[:, None] & valid[..., None]
    by_place = torch.exp(-(xy[:, None] - xy[:, :, None]).square().sum(3) / (2 * 0.3**2)) / (math.tau * 0.3**2)
    by_size = torch.exp(-((sizes[:, None] - sizes[..., None]) ** 2) / (2 * 0.25**2)) / (math.tau**0.5 * 0.25)
    torch.testing.assert_close(point_density(xy, valid, 0.3), (by_place * pairs).sum(2), rtol=2e-3, atol=0)
    torch.testing.assert_close(size_density(sizes, valid, 0.25), (by_size * pairs).sum(2), rtol=2e-3, atol=0)


def test_descriptors_count_what_the_tree_holds(device):
    grammar = random_grammar(2, True, device)
    forest = parse_views(random_words(2, grammar, SETTINGS)[:, None], grammar, SETTINGS, SolverSettings()).forest
    counts, slots = torch.zeros(3, grammar.symbols), torch.zeros(3, *grammar.symbol.shape)
    for image, node in (forest.parent != UNUSED).nonzero().tolist():
        counts[image, forest.nodes.symbol[image, node]] += 1
        if (parent := forest.parent[image, node]) >= 0:
            slots[image, forest.nodes.symbol[image, parent] - grammar.words, forest.slot[image, node]] = 1
    assert slots.any()
    assert torch.equal(symbol_counts(forest, grammar).cpu(), counts)
    assert torch.equal(filled_slots(forest, grammar).cpu(), slots[:, grammar.filled.cpu()])
