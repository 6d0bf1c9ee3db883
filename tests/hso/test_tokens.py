"""Scenes with DINOv2's real weights."""

import pytest
from cli.commands import QUICK_SCENE
from PIL import ImageFilter

import hstorch
from hstorch.images.demo_scenes import demo_scene, demo_scene_test

BLUR = ImageFilter.GaussianBlur(9)


def test_tokens_find_an_object_that_is_too_blurred_for_points(real_weights, device, tmp_path):
    photos = [photo.filter(BLUR) if n % 4 == 3 else photo for n, photo in enumerate(demo_scene(16, 0).items)]
    features = hstorch.FeatureSettings(name="dinov2", image_size=256, max_points=500, weights=real_weights)
    model = hstorch.learn_hso(photos, features=features, device=device, **QUICK_SCENE | {"object_points": 80})
    [number] = model.scene.appearance.classifier.leads.nonzero()[:, 0].tolist()
    new = demo_scene_test(seed=1)
    sharp, without_cat = (new.items[new.names.index(name)] for name in ("normal/1", "missing/1"))
    findings = hstorch.load(model.save(tmp_path), device).inspect([sharp, sharp.filter(BLUR), without_cat])
    assert findings == model.inspect([sharp, sharp.filter(BLUR), without_cat])
    clear, blurred, gone = (finding.objects[number] for finding in findings)
    assert clear.present and (blurred.x, blurred.y) == pytest.approx((clear.x, clear.y), abs=30)
    assert not gone.present and findings[2].reasons[0].kind == "missing"
