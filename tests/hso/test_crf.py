"""The hSO-CRF's potentials, against the enumeration of what they stand for."""

import itertools

import pytest
import torch

from hstorch.hso.hierarchy.tree import internal_nodes_of, leaves_of
from hstorch.hso.localise.crf import Potentials, choose
from hstorch.settings.hso import HsoSettings

OBJECTS, COUNT = 4, 2


def random_potentials(device, batch=12):
    generator = torch.Generator().manual_seed(0)
    appearance, absolute = 2 * torch.randn(2, batch, OBJECTS, COUNT, generator=generator)
    relative = 2 * torch.randn(batch, OBJECTS, OBJECTS, COUNT, COUNT, generator=generator)
    present = torch.rand(20, OBJECTS, generator=generator) < 0.7
    clash = torch.eye(COUNT, dtype=torch.bool).expand_as(relative)
    return Potentials(*(each.to(device) for each in (appearance, relative, absolute, clash, present)))


def stand_ins(potentials, row, tree, states):
    """Each way for one object to stand for a subtree, with the energy inside it. None stands for an empty one."""
    if isinstance(tree, int):
        absent = states[tree] == COUNT
        return [(None, 0.0) if absent else (tree, float(potentials.appearance[row, tree, states[tree]]))]
    ways = []
    for own, other in (tree, tree[::-1]):
        for (lead, first), (led, second) in itertools.product(
            *(stand_ins(potentials, row, t, states) for t in (own, other))
        ):
            if lead is None and led is None:
                ways.append((None, 0.0))
            elif led is None:
                ways.append((lead, first + float(potentials.absence(leaves_of(other), leaves_of(own)))))
            elif lead is not None:
                ways.append(
                    (lead, first + second + float(potentials.relative[row, led, lead, states[led], states[lead]]))
                )
    return ways


@pytest.mark.parametrize("tree", [[[[0, 1], 2], 3], [[0, 2], [1, 3]]])
def test_the_choice_is_the_best_of_all(tree, device):
    potentials = random_potentials(device)

    def energy(row, states):
        ways = stand_ins(potentials, row, tree, states)
        return max(
            inner + (lead is not None and max(0, float(potentials.absolute[row, lead, states[lead]])))
            for lead, inner in ways
        )

    chosen = choose(potentials, internal_nodes_of(tree), [], "hso", HsoSettings())[0].tolist()
    assert {state for states in chosen for state in states} == set(range(COUNT + 1))
    for row, states in enumerate(chosen):
        best = max(energy(row, each) for each in itertools.product(range(COUNT + 1), repeat=OBJECTS))
        assert energy(row, states) == pytest.approx(best, abs=1e-3)


def test_identical_objects_never_share_a_candidate(device):
    potentials, nodes = random_potentials(device), internal_nodes_of([[0, 1], [2, 3]])
    free, twins = (choose(potentials, nodes, pairs, "hso", HsoSettings())[0] for pairs in ([], [(0, 1)]))
    assert [bool(((each[:, 0] == each[:, 1]) & (each[:, 0] < COUNT)).any()) for each in (free, twins)] == [True, False]
