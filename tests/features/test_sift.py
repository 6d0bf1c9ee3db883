import math

import cv2
import numpy as np
import pytest
import torch
from kornia.feature import SIFTDescriptor
from PIL import Image
from scipy.ndimage import gaussian_filter
from scipy.spatial.distance import cdist

from hstorch.features.patches import cut_patches, mipmap
from hstorch.features.sift import PATCH, Sift, root_sift
from hstorch.images.decoding import Photo
from hstorch.images.demo import photograph
from hstorch.ops.filters import blur
from hstorch.settings.features import FeatureSettings

SIDE, POINTS = 320, 500


def ours(image, device):
    extractor = Sift(FeatureSettings(image_size=SIDE, max_points=POINTS).suited_to("hso"))
    features = extractor.points([Photo.read(image, SIDE)], device)[0]
    return features.xy[features.valid].cpu().numpy() * SIDE - 0.5, features.descriptors[features.valid].cpu().numpy()


def opencv(image, _device):
    points, descriptors = cv2.SIFT_create(POINTS).detectAndCompute(image, None)
    return np.array([point.pt for point in points]), np.sqrt(descriptors / descriptors.sum(1, keepdims=True))


def repeatability_and_matches(extract, device):
    """The share of points that are found again in a turned, shrunk and dimmed copy, and that are matched rightly."""
    shares = []
    for name, angle, scale in [("astronaut", 20, 0.9), ("camera", 75, 0.8), ("coffee", -140, 0.7), ("chelsea", 5, 1.0)]:
        image = np.asarray(photograph(name).convert("L").resize((SIDE, SIDE), Image.Resampling.LANCZOS))
        warp = cv2.getRotationMatrix2D((SIDE / 2, SIDE / 2), angle, scale)
        copy = (0.8 * cv2.warpAffine(image, warp, (SIDE, SIDE), borderMode=cv2.BORDER_REPLICATE)).astype(np.uint8)
        (xy, descriptors), (other_xy, others) = extract(image, device), extract(copy, device)
        moved = xy @ warp[:, :2].T + warp[:, 2]
        inside = ((moved > 0) & (moved < SIDE)).all(1)
        near = cdist(moved[inside], other_xy) < 2
        matched = near[np.arange(len(near)), cdist(descriptors[inside], others).argmin(1)]
        shares.append((near.any(1).mean(), matched.mean()))
    return np.mean(shares, 0)


def test_points_repeat_and_match_about_as_well_as_opencv(device):
    assert (repeatability_and_matches(ours, device) > 0.8 * repeatability_and_matches(opencv, device)).all()


@pytest.mark.parametrize("sigma", [2.0, 4.5, 11.0])
def test_a_blob_is_found_at_its_place_and_size(sigma, device):
    y, x = np.indices((150, 200)) + 0.5
    image = np.exp(-((x - 120.3) ** 2 + (y - 70.8) ** 2) / (2 * sigma**2))
    features = Sift(FeatureSettings(image_size=200).suited_to("rules")).points([Photo.read(image, 200)], device)[0]
    assert (features.xy[0] * 200).tolist() == pytest.approx([120.3, 70.8], abs=0.1 * sigma)
    assert float(features.size[0]) * 200 == pytest.approx(sigma * 2 ** (-1 / 6), rel=0.1)


def test_no_point_lies_on_the_padding(device):
    photo = Photo.read(photograph("coffee").resize((300, 100)), 300)
    features = Sift(FeatureSettings().suited_to("rules")).points([photo], device)
    assert 90 < features.xy[features.valid][:, 1].max() * 300 < 100


@pytest.mark.parametrize("sigma", [0.6, 2.5])
def test_blur_matches_scipy(sigma, device):
    images = np.random.default_rng(0).random((2, 21, 34), np.float32)
    expected = gaussian_filter(images, sigma, mode="nearest", radius=math.ceil(3 * sigma), axes=(1, 2))
    np.testing.assert_allclose(blur(torch.from_numpy(images).to(device), sigma).cpu(), expected, atol=1e-5)


@pytest.mark.parametrize("radius", [4.0, 20.0])
def test_a_patch_of_a_ramp_holds_its_own_coordinates(radius, device):
    ramp = (torch.arange(128, device=device) + 0.5).expand(1, 128, 128)
    xy, one = torch.tensor([[[60.0, 70.0]]], device=device), torch.ones(1, 1, device=device)
    steps = ((torch.arange(8, device=device) + 0.5) / 4 - 1) * radius
    expected = 60 + steps * math.cos(0.5) - steps[:, None] * math.sin(0.5)
    torch.testing.assert_close(
        cut_patches(mipmap(ramp), xy, radius * one, 0.5 * one, 8)[0, 0], expected, atol=0.2, rtol=0
    )


def test_descriptors_rank_patches_as_kornias_do():
    grey = torch.from_numpy(np.asarray(photograph("camera").convert("L")) / np.float32(255))[None]
    xy = 50 + 400 * torch.rand(1, 60, 2, generator=torch.Generator().manual_seed(0))
    patches = cut_patches(mipmap(grey), xy, torch.full((1, 60), 24.0), None, PATCH + 1)[0]
    lean, stock = root_sift(patches), SIFTDescriptor(PATCH)(patches[:, None, 1:, 1:]).detach()
    assert np.corrcoef(torch.pdist(lean), torch.pdist(stock))[0, 1] > 0.85
