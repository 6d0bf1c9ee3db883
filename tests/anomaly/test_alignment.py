"""Lighting and flow, on changes that are known."""

import numpy as np
import torch
import torch.nn.functional as F
from pretend_gpu import on_both

from hstorch.anomaly.differences import cell_differences
from hstorch.anomaly.flow import MOST_ERROR, SmoothFlow, block_errors, block_flow
from hstorch.anomaly.lighting import Lighting, weighted_fit
from hstorch.ops.filters import smooth
from hstorch.ops.geometry import lattice

SIDE = 64


def scene(device):
    """A texture (3, h, w), the places of its pixels, and a mask of them all."""
    noise = smooth(torch.randn(3, SIDE, SIDE, generator=torch.Generator().manual_seed(0)).to(device), 2.0)
    points = lattice(torch.tensor(0.5 + 0.5j, device=device), SIDE, SIDE)
    return (0.4 + 0.1 * noise / noise.std()).clamp(0.1, 0.7), points, torch.ones_like(noise[:1], dtype=torch.bool)


def test_the_fit_is_weighted_ridge_regression(device):
    terms, values, weight = torch.rand(3, 40, 3, generator=torch.Generator().manual_seed(0)).to(device)
    values, root, ridge = values[:, 0], weight[:, :1].sqrt(), torch.tensor([0.1, 1.0, 4.0], device=device)
    expected = torch.linalg.pinv(torch.cat([terms * root, ridge.sqrt().diag()])) @ F.pad(values * root[:, 0], (0, 3))
    torch.testing.assert_close(
        weighted_fit(terms.T[None], values[None, None], weight[:, :1].T[None], ridge.diag())[0, 0], expected
    )


def test_relighting_takes_out_the_light_and_leaves_a_fault(device):
    reference, points, usable = scene(device)
    light = (0.75 + 0.3 * points.real) * torch.tensor([1.08, 1.0, 0.92], device=device)[:, None, None]
    photo = reference * light
    photo[:, 8:24, 8:24] = 0.9
    error = (Lighting(reference, points, True).relit(photo[None], usable)[0][0] - reference).abs()
    assert error[:, 28:].mean() < 0.005 < 0.05 < (photo - reference)[:, 28:].abs().mean()
    assert error[:, 8:24, 8:24].mean() > 0.4


def test_a_small_object_may_not_change_colour(device):
    reference, points, usable = scene(device)
    photo = (reference * torch.tensor([1.4, 1.0, 0.7], device=device)[:, None, None])[None]
    backdrop, small = (
        (Lighting(reference, points, flag).relit(photo, usable)[0] - reference).abs().mean() for flag in (True, False)
    )
    assert backdrop < 0.01 and small > 0.03


def test_smooth_flow_finds_a_shift_below_a_pixel(device):
    reference, points, usable = scene(device)
    moved = reference[0].lerp(reference[0].roll(1, 1), 0.5)
    flow = SmoothFlow(reference[0], points)(moved[None], usable)
    assert abs(flow[0, 8:-8, 8:-8].mean() - 0.5) < 0.1


def test_block_flow_follows_each_half_on_its_own(device):
    reference, _, usable = scene(device)
    moved = torch.cat([reference[0].roll(3, 1)[:32], reference[0].roll(-2, 0)[32:]])
    flow = block_flow(moved[None], reference[0], usable, 4)[0, :, 12:-12]
    assert (flow[8:20] - 3).abs().max() < 0.2 and (flow[44:54] + 2j).abs().max() < 0.2


def test_block_errors_are_each_blocks_capped_differences():
    generator = torch.Generator().manual_seed(0)
    padded, reference, weight = (torch.rand(size, generator=generator) for size in ((2, 10, 14), (8, 12), (2, 8, 12)))
    expected = torch.zeros(2, 9, 2, 3)
    for down, across, y, x in np.ndindex(3, 3, 8, 12):
        error = (padded[:, y + down, x + across] - reference[y, x]).abs().clamp(max=MOST_ERROR)
        expected[:, 3 * down + across, y // 4, x // 4] += error * weight[:, y, x]
    for found in on_both(block_errors, padded, reference, weight):
        torch.testing.assert_close(found, expected)


def test_cell_differences_cap_a_view_at_the_photos_white():
    generator = torch.Generator().manual_seed(0)
    pixels, white = 255 * torch.rand(2, 2, 3, 4, 6, generator=generator)
    views = torch.randint(256, (5, 3, 4, 6), generator=generator, dtype=torch.uint8)
    weight, known = torch.rand(2, 4, 6, generator=generator), torch.rand(5, 4, 6, generator=generator) > 0.3
    expected = torch.zeros(2, 5, 2, 3)
    for photo, view, y, x in np.ndindex(2, 5, 4, 6):
        error = views[view, :, y, x].minimum(white[photo, :, y, x]) - pixels[photo, :, y, x]
        expected[photo, view, y // 2, x // 2] += error.square().sum() * weight[photo, y, x] * known[view, y, x]
    for found in on_both(cell_differences, pixels, white, weight, views, known):
        torch.testing.assert_close(found, expected)
