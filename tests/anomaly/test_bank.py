"""Grids, the memory bank and the checks on it, against naive versions."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from kornia.color import rgb_to_lab

from hstorch.anomaly.bank import FAR, RADIUS, REACH_COST, Bank, Frames
from hstorch.anomaly.patches import Patches, lab_of
from hstorch.anomaly.runs import held_out_alone
from hstorch.anomaly.tokens import TOKEN_CHECKS, Memory
from hstorch.hso.localise.support import Support
from hstorch.instances.components import Components
from hstorch.ops.cells import Cells
from hstorch.ops.geometry import Pose

COUNT = 64


def cells_of(shapes, device):
    shape = torch.tensor(shapes, device=device)
    return Cells.of(shape, 1 / shape.amax(1, keepdim=True).expand(-1, 2), COUNT)


def random_patches(shapes, device, seed=0):
    generator = torch.Generator().manual_seed(seed)
    codes = F.normalize(torch.randn(len(shapes), COUNT, 64, generator=generator), dim=2).half().to(device)
    colour = torch.rand(len(shapes), COUNT, 4, 3, generator=generator).half().to(device) / 4
    return Patches(cells_of(shapes, device), codes, colour)


def bank_of(patches, frames=None):
    return Bank(patches, frames or Frames.none(patches.cells), torch.arange(len(patches), device=patches.codes.device))


def matched(bank, patches, frames=None, held_out=-2):
    unseen = held_out_alone(torch.full((len(patches),), held_out, device=patches.codes.device))
    return bank.match(patches, frames or Frames.none(patches.cells), unseen)


def test_resizing_is_bilinear_interpolation_of_each_grid(device):
    shapes = [(8, 8), (3, 20), (9, 1)]
    values = torch.rand(3, COUNT, generator=torch.Generator().manual_seed(0)).to(device)
    for (rows, columns), flat, ours in zip(shapes, values, cells_of(shapes, device).resized(values, 40), strict=True):
        expected = F.interpolate(flat[: rows * columns].view(1, 1, rows, columns), (40, 40), mode="bilinear")
        torch.testing.assert_close(ours, expected[0, 0])


def test_blurring_is_a_convolution_that_repeats_the_border(device):
    values = torch.rand(1, COUNT, generator=torch.Generator().manual_seed(0)).to(device)
    line = (-torch.tensor([1.0, 0, 1], device=device) / (2 * 0.6**2)).exp()
    padded = F.pad(values[:, :60].view(1, 1, 6, 10), (1,) * 4, "replicate")
    expected = F.conv2d(padded, torch.outer(line, line)[None, None]) / line.sum() ** 2
    torch.testing.assert_close(cells_of([(6, 10)], device).blurred(values, 0.6), F.pad(expected.view(1, -1), (0, 4)))


def test_matches_are_those_of_a_search_by_loops(device):
    shapes, (rows, columns) = [(8, 8), (6, 10)], (7, 9)
    views, photo = random_patches(shapes, device), random_patches([(rows, columns)], device, seed=1)
    found = matched(bank_of(views), photo)[0]

    def around(row, column, shape):
        for dy, dx in np.ndindex(2 * RADIUS + 1, 2 * RADIUS + 1):
            if 0 <= row + dy - RADIUS < shape[0] and 0 <= column + dx - RADIUS < shape[1]:
                cost = REACH_COST * ((dy - RADIUS) ** 2 + (dx - RADIUS) ** 2)
                yield (row + dy - RADIUS) * shape[1] + column + dx - RADIUS, cost

    for view, shape in enumerate(shapes):
        cosine = 1 - photo.codes[0].float() @ views.codes[view].float().T
        colours = (each.flatten(1).float() for each in (photo.colour[0], views.colour[view]))
        whole = (cosine + torch.cdist(*colours) / 2).cpu()
        for token, (row, column) in enumerate(np.ndindex(rows, columns)):
            there = int((row + 0.5) / rows * shape[0] + 1e-6), int((column + 0.5) / columns * shape[1] + 1e-6)
            if found.counterpart[view, token] != there[0] * shape[1] + there[1]:
                assert 2 * row + 1 == rows or 2 * column + 1 == columns  # on the line between two cells
                continue
            local = min(whole[token, other] + cost for other, cost in around(*there, shape))
            reverse = min(
                whole[own, there[0] * shape[1] + there[1]] + cost for own, cost in around(row, column, (rows, columns))
            )
            expected = [cosine[token, : shape[0] * shape[1]].min().item(), local.item(), reverse.item()]
            assert [each[view, token].item() for each in (found.anywhere, found.local, found.reverse)] == pytest.approx(
                expected, abs=1e-4
            )
    assert (found.anywhere[:, rows * columns :] == FAR).all()
    assert (matched(bank_of(views), photo, held_out=1).local[0, 1] == FAR).all()


def test_a_pose_is_used_where_it_helps_and_ignored_where_it_is_wrong(device):
    view = random_patches([(8, 8)], device)
    moved = replace(view, codes=view.codes.roll(4, 1), colour=view.colour.roll(4, 1))  # four columns to the right

    def frames(shift):
        none = Frames.none(view.cells)
        return Frames(none.owner, Pose(none.pose.turn, none.pose.shift + shift), ~none.known)

    bank = bank_of(view, frames(0))
    assert matched(bank, moved, frames(0.5)).local.view(8, 8)[:, 4:].max() < 0.01
    assert matched(bank, moved).local.view(8, 8)[:, 4:].min() > 0.3
    assert matched(bank, view, frames(0.5)).local.max() < 0.01


@pytest.mark.parametrize(
    ("kind", "sees"), [("appearance", "new"), ("arrangement", "new moved"), ("absence", "new moved thin")]
)
def test_each_check_sees_its_kind_of_fault(kind, sees, device):
    plain, thin, new = torch.eye(64, device=device)[:3].half()
    base = random_patches([(8, 8)] * 4, device)

    def photos(count, *tokens):
        codes = plain.repeat(count, COUNT, 1)
        for index, code in tokens:
            codes[:, index] = code
        return replace(base[:count], codes=codes, colour=0 * base.colour[:count])

    bank = bank_of(photos(4, (9, thin)))
    memory = Memory.fit(None, bank, bank.match(bank.patches, bank.frames, held_out_alone(bank.sources)))
    cases = {"good": [(10, thin)], "new": [(9, new)], "moved": [(54, thin)], "thin": []}
    for name, tokens in cases.items():
        photo = photos(1, *tokens)
        scores = dict(
            zip(TOKEN_CHECKS, memory.scores(memory.excess(matched(bank, photo), photo.cells))[0], strict=True)
        )
        assert (scores[kind].item() > 0.05) == (name in sees), name


def noisy(base, count, deviation, seed):
    patches = base[[0] * count]
    noise = random_patches([(8, 8)] * count, base.codes.device, seed).codes
    return replace(patches, codes=F.normalize(patches.codes + deviation * noise, dim=2))


def memory_of(patches):
    bank = bank_of(patches)
    return Memory.fit(None, bank, bank.match(patches, bank.frames, held_out_alone(bank.sources)))


def test_a_lone_token_counts_nearly_as_much_as_one_whose_neighbour_has_changed_too(device):
    base = random_patches([(8, 8)], device)
    memory, photos = memory_of(noisy(base, 5, 0.1, 1)), noisy(base, 2, 0.1, 2)
    photos.codes[:, 27] *= -1
    photos.codes[1, 28] = F.normalize(photos.codes[1, 28] - photos.codes[1, 29], dim=0)
    lone, pair = memory.scores_of(matched(memory.bank, photos), photos.cells)[:, 0]
    assert 0.75 * pair < lone < pair


def test_a_variant_that_is_matched_less_well_is_given_leeway_and_the_rest_none(device):
    common, rare = (random_patches([(8, 8)], device, seed) for seed in (0, 1))
    memory = memory_of(Patches.cat([noisy(common, 16, 0.2, 2), noisy(rare, 3, 0.5, 3)]))
    photos = Patches.cat([noisy(common, 1, 0.2, 4), noisy(rare, 1, 0.5, 5)])
    strict = replace(memory, leeway=torch.ones_like(memory.leeway))
    scores, before = (each.scores_of(matched(each.bank, photos), photos.cells)[:, 1] for each in (memory, strict))
    assert scores[0].item() == pytest.approx(before[0].item(), rel=0.05)
    assert scores[1] < 2 * scores[0] < before[1] / 2


def test_the_nearest_tokens_are_those_of_a_whole_match(device):
    bank, photos = bank_of(random_patches([(8, 8), (6, 10)], device)), random_patches([(7, 9), (8, 8)], device, seed=1)
    whole, (anywhere, nearest) = (
        matched(bank, photos, held_out=1),
        bank.nearest(photos, held_out_alone(0 * bank.sources + 1)),
    )
    torch.testing.assert_close(anywhere, whole.anywhere)
    assert torch.equal(nearest[anywhere < FAR], whole.nearest[anywhere < FAR])


def test_the_ground_between_an_objects_legs_does_not_make_it_present(device):
    ground, leg, shadow = torch.eye(64, device=device)[:3]
    base, legs, between = random_patches([(8, 8)] * 4, device), slice(8, 16), slice(16, 24)

    def photos(count, there):
        codes = ground.repeat(count, COUNT, 1)
        codes[:, legs] = leg if there else ground
        codes[:, between] = F.normalize(
            ground + (0.3 if there else 0.2) * shadow + (not there) * 0.5 * leg.roll(9), dim=0
        )
        return replace(base[:count], codes=codes.half())

    views, objects = photos(4, True), torch.full((4, COUNT), -1, device=device)
    objects[:, 8:24] = 0
    support, unseen = Support.of(views, objects, None), held_out_alone(objects[0, :1] - 1)
    for there in (True, False):
        assert support.votes(bank_of(views), photos(1, there), unseen, 1).sum() == 16 * there


def test_a_component_is_boxed_without_its_specks(device):
    members = torch.zeros(1, 2, 8, 8, dtype=torch.bool, device=device)
    members[0, 0, :2, :4] = members[0, 0, 5:7, :4] = members[0, 0, 3, 7] = True
    components = Components(None, None, None, None, torch.tensor([20.0, 8], device=device))
    found = components.find(members.flatten(2), cells_of([(8, 8)], device))[0]
    assert (found.score > 0).tolist() == [True, False] and found.visible[0].item() == pytest.approx(16 / 20)
    assert found.boxes[0].tolist() == [0, 0, 0.5, 0.875]


def test_lab_is_kornia_s():
    rgb = torch.rand(1, 3, 20, 20, generator=torch.Generator().manual_seed(0)) ** 3
    torch.testing.assert_close(100 * lab_of(rgb.movedim(1, 3)), rgb_to_lab(rgb).movedim(1, 3), atol=2e-3, rtol=0)
