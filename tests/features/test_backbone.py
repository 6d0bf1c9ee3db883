"""The backbone against timm's own forward pass, with random weights."""

import pytest
import timm
import torch
import torch.nn.functional as F
from device_checks import no_default_device

from hstorch.errors import SettingError
from hstorch.features.backbone import Backbone, grid_shape
from hstorch.images.decoding import Photo
from hstorch.settings.features import NETWORK, FeatureSettings
from hstorch.storage.cache import cached_features


def backbone(device="cpu", **settings):
    torch.manual_seed(0)
    model = Backbone(FeatureSettings(name="dinov2", image_size=112, **settings).suited_to("rules"), pretrained=False)
    for name, parameter in model.named_parameters():
        if name.endswith("gamma"):  # LayerScale starts near 0, which would leave the blocks without effect
            parameter.fill_(0.5)
    return model.to(device)


def photo(height, width):
    pixels = torch.randint(256, (3, height, width), generator=torch.Generator().manual_seed(height), dtype=torch.uint8)
    return Photo(pixels, width, height)


def normalised(image, network, device):
    mean, deviation = (torch.tensor(network.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    return ((image.pixels[None] / 255 - mean) / deviation).to(device)


@pytest.mark.parametrize(
    "name",
    [
        NETWORK,
        "vit_tiny_patch16_224",
        "deit_tiny_distilled_patch16_224",
        "vit_small_patch16_dinov3",
        "vit_small_patch16_rope_mixed_224",
    ],
)
def test_tokens_are_those_of_timm(name, device):
    ours = backbone(device, network=name, tokens=24, blocks=(3, -1))
    theirs = timm.create_model(name, dynamic_img_size=True, num_classes=0).eval().to(device)
    theirs.load_state_dict(ours.network.state_dict())
    images = [photo(rows * ours.patch, columns * ours.patch) for rows, columns in ((4, 6), (6, 4), (2, 12))]
    images.append(photo(7 * ours.patch, 3 * ours.patch))
    with torch.no_grad():
        grid = ours(images, device).grid
        assert grid.shape.tolist() == [[4, 6], [6, 4], [2, 12], [7, 3]]
        for image, found in zip(images, grid.split(1), strict=True):
            pixels = normalised(image, theirs, device)
            last = F.normalize(theirs.forward_features(pixels), dim=2)
            early = theirs.forward_intermediates(pixels, [3], norm=True, output_fmt="NLC", intermediates_only=True)[0]
            expected = torch.stack([F.normalize(early, dim=2), last[:, theirs.num_prefix_tokens :]], 1)
            torch.testing.assert_close(found.tokens[:, :, found.valid[0]].float(), expected, atol=1e-3, rtol=0)
            torch.testing.assert_close(found.class_token, last[:, 0], atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", [NETWORK, "vit_small_patch16_dinov3", "eva02_tiny_patch14_224"])
def test_attention_is_that_of_the_unfused_block(name, device):
    ours, weights = backbone(device, network=name, tokens=24), []
    image, prefix = photo(4 * ours.patch, 6 * ours.patch), ours.network.num_prefix_tokens
    attention = ours.network.blocks[-1].attn
    found = ours([image, photo(42, 98)], device).grid.attention[:1]
    attention.fused_attn = False
    attention.attn_drop.register_forward_hook(lambda _, __, output: weights.append(output))
    ours.network(normalised(image, ours.network, device))
    torch.testing.assert_close(found, F.normalize(weights[0][:, :, 0, prefix:], p=1, dim=2).mean(1))


def test_a_register_is_not_taken_for_a_class_token():
    ours = backbone(network="vit_wee_patch16_reg1_gap_256", tokens=24)
    grid = ours([photo(64, 96)], torch.device("cpu")).grid
    assert ours.network.num_prefix_tokens == 1 and grid.attention is None
    torch.testing.assert_close(grid.class_token, F.normalize(grid.tokens[:, -1].float().sum(1)), atol=1e-3, rtol=0)


def test_photos_of_any_shapes_take_one_pass_of_few_shapes():
    ours, shapes = backbone(tokens=60, blocks=(0,)), []
    ours.network.blocks[0].register_forward_pre_hook(lambda _, inputs: shapes.append(inputs[0].shape))
    for start in range(3):
        ours([photo(100, width) for width in range(60 + start, 180, 10)], torch.device("cpu"))
    assert shapes == [(12, 65, 384)] * 3


@pytest.mark.parametrize("tokens", [0, 50])
def test_a_grid_covers_its_photo_and_ignores_the_batch(tokens, device):
    ours, images = backbone(device, tokens=tokens), [photo(112, 112), photo(56, 112)]
    with no_default_device():
        together, alone = (ours(some, device).grid[-1:] for some in (images, images[1:]))
    torch.testing.assert_close(together.tokens, alone.tokens, atol=1e-3, rtol=0)
    assert (alone.cell * alone.shape.flip(1)).tolist() == [pytest.approx([1, 0.5])]
    assert torch.equal(alone.tokens[:, 0].any(2), alone.valid)
    index, inside = alone.index_at(alone.xy)
    assert torch.equal(inside, alone.valid) and index[inside].tolist() == list(range(int(inside.sum())))


@pytest.mark.parametrize(
    ("width", "height", "shape"), [(9, 9, (10, 10)), (400, 100, (5, 20)), (9000, 1, (1, 100)), (1, 9000, (100, 1))]
)
def test_the_grid_follows_the_shape(width, height, shape):
    assert grid_shape(width, height, 100) == shape


@pytest.mark.parametrize(
    "settings", [{"network": "resnet18"}, {"network": "hf-hub:a/b"}, {"blocks": (12,)}, {"blocks": ("a",)}]
)
def test_wrong_settings_are_named(settings):
    with pytest.raises(SettingError, match=next(iter(settings))):
        backbone(**settings)


def test_the_cache_keeps_each_precision_apart(tmp_path, monkeypatch):
    ours, images, cpu = backbone(tokens=24), [photo(56, 84)], torch.device("cpu")
    exact = ours(images, cpu).grid.tokens
    with monkeypatch.context() as patch:
        patch.setenv("HSTORCH_PRECISION", "bfloat16")
        assert not torch.equal(cached_features(tmp_path, ours, images, cpu).grid.tokens, exact)
    assert torch.equal(cached_features(tmp_path, ours, images, cpu).grid.tokens, exact)


def test_bfloat16_is_near_float32_beside_a_photo_of_another_shape(monkeypatch, device):
    ours, images = backbone(device, tokens=24), [photo(56, 84), photo(42, 98)]
    exact = ours(images, device).grid
    monkeypatch.setenv("HSTORCH_PRECISION", "bfloat16")
    rounded = ours(images, device).grid
    assert 0 < (rounded.tokens - exact.tokens).float().norm(dim=3).max() < 0.02
    torch.testing.assert_close(rounded.attention, exact.attention, atol=0.002, rtol=0)
