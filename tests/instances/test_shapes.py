"""The search for things and their assignment to slots, on maps that are drawn exactly."""

import cmath
import itertools

import numpy as np
import pytest
import torch
from device_checks import counted

from hstorch.hso.checks.windows import TILE, _tiles
from hstorch.instances.shapes import Found, Shapes, ThingMap, square_of
from hstorch.instances.things import Slots
from hstorch.ops.geometry import Pose, lattice

EXTENT, RADIUS = torch.tensor(1 + 0.75j), torch.tensor(0.1)


def bar(points, kind):
    """(8, ...) A bar with a head of another look. The kinds share no token."""
    on = (400 * (0.08 - points.real.abs())).sigmoid() * (400 * (0.025 - points.imag.abs())).sigmoid()
    head = (100 * (points.real - 0.03)).sigmoid()
    looks = [2 * head, 2 - 2 * head, 0 * on, 0 * on]
    return on * torch.stack([1 + 0 * on, *(looks[2:] + looks[:2] if kind else looks), 0 * on, 0 * on, 0 * on])


def drawn(*things):
    points = lattice(EXTENT / 2, 120, 160) + EXTENT / 2
    each = [bar((points - place) / cmath.rect(1, angle), kind) for kind, place, angle in things]
    return ThingMap(sum(each, 0 * bar(points, 0))[None], complex(EXTENT))


SHAPES = Shapes.cat([Shapes.of(bar(square_of(RADIUS), kind), RADIUS, True, (0.9, 1.1)) for kind in (0, 1)])


@pytest.mark.parametrize("seed", range(4))
def test_kinds_and_poses_are_recovered_even_side_by_side(seed):
    first, second = np.random.default_rng(seed).uniform(-np.pi, np.pi, 2)
    beside = 0.3 + 0.4j + cmath.rect(0.058, first + np.pi / 2)
    things = [(0, 0.3 + 0.4j, first), (0, beside, first + np.pi), (1, 0.75 + 0.3j, second)]
    found = SHAPES.find(drawn(*things))[0]
    assert len(found) == 3
    for kind, place, angle in things:
        one = found[(found.pose.shift - place).abs().argmin()]
        assert one.kind == kind and abs(one.pose.shift - place) < 0.006 and one.share > 0.85
        assert abs((one.pose.turn / cmath.rect(1, angle)).angle()) < 0.06


def test_a_half_is_a_piece_and_an_unknown_thing_is_nothing():
    half, strange = drawn((0, 0.5 + 0.4j, 0)), drawn((0, 0.5 + 0.4j, 0))
    half.values[..., :80] = 0
    strange.values[:, 1:] = 0
    assert SHAPES.find(half)[0].share.tolist() == pytest.approx([0.5], abs=0.12)
    assert len(SHAPES.find(strange)[0]) == len(SHAPES.find(drawn())[0]) == 0


def test_a_batch_has_each_photo_s_instances_and_no_more_operators_for_more_of_them():
    rows = [[(n % 2, 0.15 + 0.23 * n + 0.4j, 1.0 + n) for n in range(count)] for count in (1, 4, 0, 2)]
    photos, operators = ThingMap(torch.cat([drawn(*each).values for each in rows]), complex(EXTENT)), []
    for things, found in zip(rows, SHAPES.find(photos).split(1), strict=True):
        alone = SHAPES.find(drawn(*things))
        assert found.kind[0].tolist() == alone.kind[0].tolist() + [-1] * (4 - len(things))
        torch.testing.assert_close(found.pose.shift[:, : len(things)], alone.pose.shift, atol=1e-4, rtol=0)
    for each in drawn(*rows[0]), photos:
        with counted() as count:
            SHAPES.find(each)
        operators.append(count.operators)
    assert operators[1] < 1.2 * operators[0]


def found_at(places, kinds):
    places = torch.tensor(places, dtype=torch.complex64)
    return Found(torch.tensor(kinds, dtype=torch.long), Pose(torch.ones_like(places), places), torch.ones(len(places)))


def test_slots_keep_their_instances_under_a_shift_whichever_is_gone():
    places = [0.2 + 0.2j, 0.4 + 0.2j, 0.2 + 0.5j, 0.7 + 0.6j]
    slots = Slots(torch.zeros(4).long(), torch.full((4,), 0.03 + 0.03j), torch.tensor(places), torch.ones(4) > 0)
    for order in itertools.permutations(range(4), 3):
        state, shift = slots.assign(np.zeros(3), np.array(places)[list(order)] + 0.15 + 0.02j, np.ones(3))
        assert state.tolist() == [order.index(n) if n in order else -1 for n in range(4)]
        assert shift == pytest.approx(0.15 + 0.02j, abs=1e-5)


@pytest.mark.parametrize("counts", list(itertools.product(range(5), range(3))))
def test_loose_slots_fill_in_order_and_the_rest_are_extras(counts):
    slots = Slots(torch.tensor([0, 0, 0, 1]), torch.full((4,), 0.03 + 0.03j), torch.zeros(4) + 0j, torch.ones(4) < 0)
    kinds = [1] * counts[1] + [0] * counts[0]
    filled = slots.filled(found_at([0.1 * n for n in range(len(kinds))], kinds)[None])[0]
    assert (filled.chosen.score > 0).tolist() == [counts[0] > 0, counts[0] > 1, counts[0] > 2, counts[1] > 0]
    assert filled.extras.tolist() == [max(counts[0] - 3, 0), 0, 0, max(counts[1] - 1, 0)]


@pytest.mark.parametrize("shape", [(5, 90), (32, 32), (33, 33), (61, 200), (1, 3000)])
def test_tiles_are_of_one_bounded_size_and_hold_each_pair_of_neighbouring_tokens(shape):
    half, covered = torch.tensor(complex(*shape[::-1]) / 2), torch.zeros(max(shape[0] - 1, 1), shape[1] - 1)
    tiles = list(_tiles(torch.zeros(0), half, half, torch.ones(shape) > 0))
    assert len({tile.judged.shape for tile in tiles}) == 1 and tiles[0].judged.numel() <= TILE**2
    for tile in tiles:
        (x1, y1), (x2, y2) = (torch.view_as_real(tile.middle + side * tile.half).round().long() for side in (-1, 1))
        assert (y2 - y1, x2 - x1) == tile.judged.shape
        covered[y1 : max(y2 - 1, 1), x1 : x2 - 1] = 1
    assert covered.all() and len(tiles) * tiles[0].judged.numel() < 1.25 * shape[0] * shape[1]
