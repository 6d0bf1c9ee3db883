"""Lighting and flow, on changes that are known."""

import torch
import torch.nn.functional as F

from hstorch.anomaly.flow import block_flow, smooth_flow
from hstorch.anomaly.lighting import relight, smooth_basis, weighted_fit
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
    torch.testing.assert_close(weighted_fit(terms, values[None], weight[:, :1].T, ridge)[0], expected)


def test_relighting_takes_out_the_light_and_leaves_a_fault(device):
    reference, points, usable = scene(device)
    light = (0.75 + 0.3 * points.real) * torch.tensor([1.08, 1.0, 0.92], device=device)[:, None, None]
    photo = reference * light
    photo[:, 8:24, 8:24] = 0.9
    error = (relight(photo[None], reference, usable, points, usable.any())[0][0] - reference).abs()
    assert error[:, 28:].mean() < 0.005 < 0.05 < (photo - reference)[:, 28:].abs().mean()
    assert error[:, 8:24, 8:24].mean() > 0.4


def test_a_small_object_may_not_change_colour(device):
    reference, points, usable = scene(device)
    photo = (reference * torch.tensor([1.4, 1.0, 0.7], device=device)[:, None, None])[None]
    backdrop, small = (
        (relight(photo, reference, usable, points, flag)[0] - reference).abs().mean()
        for flag in (usable.any(), ~usable.any())
    )
    assert backdrop < 0.01 and small > 0.03


def test_smooth_flow_finds_a_shift_below_a_pixel(device):
    reference, points, usable = scene(device)
    moved = reference[0].lerp(reference[0].roll(1, 1), 0.5)
    flow = smooth_flow(moved[None], reference[0], usable, smooth_basis(points))
    assert abs(flow[0, 8:-8, 8:-8].mean() - 0.5) < 0.1


def test_block_flow_follows_each_half_on_its_own(device):
    reference, _, usable = scene(device)
    moved = torch.cat([reference[0].roll(3, 1)[:32], reference[0].roll(-2, 0)[32:]])
    flow = block_flow(moved[None], reference[0], usable, 4)[0, :, 12:-12]
    assert (flow[8:20] - 3).abs().max() < 0.2 and (flow[44:54] + 2j).abs().max() < 0.2
