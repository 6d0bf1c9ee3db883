"""Objects in real pixels: from DINOv2's real weights, and from rules over points."""

import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data

import hstorch
from hstorch.images.demo import demo_categories


def test_real_tokens_count_coins_and_find_nothing_in_noise(real_weights, monkeypatch):
    coins, random = data.coins(), np.random.default_rng(0)
    crops = [coins[top : top + 190, left : left + 240] for top, left in random.integers(0, (113, 144), (10, 2))]
    features = hstorch.FeatureSettings("dinov2", image_size=240, tokens=300, weights=real_weights)
    model = hstorch.learn_rules(crops, features=features, device="cpu")
    six, noise = model.parse([coins[90:232, 10:185], random.integers(0, 256, (190, 240, 3), np.uint8)])
    assert len(six.objects) == 6 and not noise.objects
    for each in six.objects:
        x1, y1, x2, y2 = each.box
        assert each.mask.sum() / (x2 - x1) / (y2 - y1) == pytest.approx(np.pi / 4, abs=0.1)
    batch = torch.tensor(np.stack(crops[:2]))[:, None].expand(-1, 3, -1, -1) / 255
    torch.testing.assert_close(model.export(2, (190, 240)).module()(batch), model(batch))

    encoder = model.encoder(objects=8, trainable_blocks=1)
    found, before = encoder([coins[90:232, 10:185], np.zeros((50, 50), np.uint8)]), model.model_id
    assert found.valid.sum(1).tolist() == [6, 0] and found.parts.shape == (2, 8, 12, encoder.part_dim)
    torch.testing.assert_close(found.objects.norm(dim=2), found.valid.float())
    torch.testing.assert_close(found.parts.norm(dim=3), (found.rules >= 0).float())
    assert (found.boxes[0, :6] * torch.tensor([175, 142] * 2)).tolist() == [pytest.approx(e.box) for e in six.objects]
    for precision in ("float32", "bfloat16"):
        monkeypatch.setenv("HSTORCH_PRECISION", precision)
        encoder.zero_grad()
        encoder([coins[90:160, 10:80]]).objects[..., 0].sum().backward()
        trained = {name for name, each in encoder.named_parameters() if each.grad is not None and each.grad.any()}
        assert {name.split(".")[3] for name in trained} == {"11", "weight", "bias"}
    torch.optim.SGD(encoder.parameters(), 1).step()
    assert model.model_id == before


def test_rules_over_points_give_objects_without_masks(rule_model):
    first, second = demo_categories(1, seed=5).items[:2]
    both = Image.fromarray(np.hstack([first, second]))
    alone, pair = rule_model.parse([first, both])
    assert [each.box for each in alone.objects] == [alone.box] and alone.objects[0].mask is None
    assert sorted(each.box[0] + each.box[2] > both.width for each in pair.objects) == [False, True]
    assert pair.objects[0].score >= pair.objects[1].score > 0
    assert all(pair.parts[each.parts[0]].rule == each.kind for each in pair.objects)

    (rest,) = rule_model.without([pair.objects[0].kind]).renamed({pair.objects[1].kind: "card"}).parse(both)
    assert [(each.id, each.name, each.box) for each in rest.objects] == [(0, "card", pair.objects[1].box)]
    assert rest.box == pair.objects[1].box and len(rest.parts) == len(pair.parts) - len(pair.objects[0].parts)
