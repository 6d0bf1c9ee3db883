"""Belief propagation, cuts and the hierarchy, against enumeration."""

import itertools

import numpy as np
import pytest
import torch
from pretend_gpu import on_both

from hstorch.errors import HstorchError
from hstorch.hso.discovery.clusters import rigid_clusters
from hstorch.hso.hierarchy.tree import learn_hierarchy, offset_entropy
from hstorch.ops.cuts import normalised_cut
from hstorch.ops.filters import dilated
from hstorch.ops.propagation import Field, decode, propagate

TREE = [(0, 1), (2, 1), (1, 3), (3, 4)]
LOOPY = list(itertools.combinations(range(5), 2))


def random_field(edges, coupling, device):
    generator = torch.Generator().manual_seed(0)
    unary, pairwise = torch.randn(8, 5, 3, generator=generator), torch.randn(8, len(edges), 3, 3, generator=generator)
    return Field(unary.to(device), edges, coupling * pairwise.to(device))


def enumerated(field, maximise):
    """Marginals (B, N, S), and the best joint state (B, N)."""
    states = torch.tensor(list(itertools.product(range(3), repeat=5)), device=field.unary.device)
    energy = sum(field.unary[:, node, states[:, node]] for node in range(5))
    energy += sum(field.pairwise[:, edge, states[:, a], states[:, b]] for edge, (a, b) in enumerate(field.edges))
    reduce = torch.amax if maximise else torch.logsumexp
    rows = [[reduce(energy[:, states[:, node] == state], 1) for state in range(3)] for node in range(5)]
    return torch.stack([torch.stack(row, 1) for row in rows], 1).softmax(2), states[energy.argmax(1)]


@pytest.mark.parametrize("maximise", [False, True])
@pytest.mark.parametrize("edges", [TREE, [(0, 1), (1, 2), (2, 3), (3, 4)], [(0, 4), (1, 2)]])
def test_propagation_is_exact_without_loops(device, maximise, edges):
    field = random_field(edges, 2.0, device)
    beliefs, (marginals, best) = propagate(field, 1, 0.5, maximise), enumerated(field, maximise)
    torch.testing.assert_close(beliefs.marginals.exp(), marginals, atol=1e-4, rtol=0)
    if maximise:
        assert torch.equal(decode(field, beliefs, range(5)), best)


def test_propagation_is_close_on_loopy_graphs(device):
    field = random_field(LOOPY, 0.5, device)
    error = (propagate(field, 50, 0.3, False).marginals.exp() - enumerated(field, False)[0]).abs()
    assert 1e-5 < error.max() < 0.05


def test_decoding_does_not_mix_tied_answers(device):
    field = Field(torch.zeros(1, 2, 2, device=device), [(0, 1)], -9 * torch.eye(2, device=device)[None, None])
    assert sorted(decode(field, propagate(field, 5, 0.0, True), [0, 1])[0].tolist()) == [0, 1]


def test_the_cut_is_the_best_of_all(device):
    generator = torch.Generator().manual_seed(0)
    group = torch.tensor([0, 1, 1, 0, 1, 0, 1, 1])
    weights = torch.rand(8, 8, generator=generator) * (0.15 + (group == group[:, None]))
    weights = (weights + weights.T).to(device)

    def cost(side):
        return float(weights[side][:, ~side].sum() * (1 / weights[side].sum() + 1 / weights[~side].sum()))

    sides = torch.tensor(list(itertools.product([False, True], repeat=8))[1:-1], device=device)
    assert cost(normalised_cut(weights)) == pytest.approx(min(map(cost, sides)))


def test_recursive_cuts_find_small_objects_beside_a_backdrop(device):
    generator = torch.Generator().manual_seed(0)
    group = torch.repeat_interleave(torch.tensor([400, 40, 12]))[torch.randperm(452, generator=generator)]
    noise = torch.rand(452, 452, generator=generator) / 20
    consistency = (0.3 + 0.6 * (group == group[:, None]) + noise + noise.T).to(device)
    clusters = rigid_clusters(consistency, torch.full_like(consistency, 20), 0.75, 0.05, 6)
    assert [sorted(each.tolist()) for each in clusters] == [(group == n).nonzero()[:, 0].tolist() for n in range(3)]


def test_entropy_is_that_of_the_histogram_of_signed_offsets(device):
    offsets = torch.tensor([-0.3, -0.3, 0.1j, 0.6 - 0.1j], device=device)  # whole cells, with a mean of 0
    places = torch.stack([offsets + 0.3, torch.full_like(offsets, 0.3)], 1)
    entropy = offset_entropy(places, torch.ones(4, 2, dtype=torch.bool, device=device), 10)
    expected = -(0.5 * np.log(0.5) + 0.5 * np.log(0.25))
    assert entropy.flatten().tolist() == pytest.approx([0, expected, expected, 0], abs=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_hierarchies_from_positions_alone(seed):
    random = np.random.default_rng(seed)

    def near(place, spread):
        return place + random.normal(0, spread, (40, 2))

    a, b, c = random.uniform(0, 1000, (3, 40, 2))
    assert learn_hierarchy(np.stack([a, b, near(a, 10), near(a, 60)], 1)) == [[[0, 2], 3], 1]
    balanced = np.stack([a, c, near(a, 10), near(c, 10), near(c, 60)], 1)
    balanced[:6, 1] = np.nan
    assert learn_hierarchy(balanced.tolist(), size=(1000, 1000)) == [[[1, 3], 4], [0, 2]]
    assert learn_hierarchy(a[:, None]) == 0


@pytest.mark.parametrize("locations", [np.zeros((5, 2)), np.zeros((2, 3, 2)), np.full((5, 2, 2), np.inf), "text"])
def test_bad_locations(locations):
    with pytest.raises(HstorchError):
        learn_hierarchy(locations)


def test_dilation_is_max_pooling():
    values = torch.rand(2, 3, 20, 27, generator=torch.Generator().manual_seed(0))
    for cells in (1, 2, 8):
        expected = torch.nn.functional.max_pool2d(values, 2 * cells + 1, 1, cells)
        assert all(torch.equal(found, expected) for found in on_both(dilated, values, cells))
