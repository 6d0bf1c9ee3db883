"""Saving, repeating, a user's own points, bad input, and the path that a GPU takes."""

import copy

import numpy as np
import pytest
import torch
from device_checks import counted
from hso.generated import (
    FUSE,
    box_at,
    cards_on_clutter,
    clutter,
    jitter,
    learn,
    points_scene,
    tray,
    two_pairs_and_a_rover,
)
from pretend_gpu import deterministic, pretend_gpu

from hstorch.errors import HstorchError, ImageError, LearningError, SettingError
from hstorch.hso import training
from hstorch.hso.model import SceneModel
from hstorch.hso.training import learn_hso
from hstorch.images.points import Points
from hstorch.settings.features import FeatureSettings
from hstorch.storage.checkpoint import Checkpoint

CUSTOM = FeatureSettings(name="custom", max_points=150)


def three_objects(random):
    first = 120 + 120j + jitter(random, 70)
    return [first, first + 80 + jitter(random, 10), 200 + 320j + jitter(random, 45)]


@pytest.fixture
def points():
    random = np.random.default_rng(2)
    return [points_scene(random, three_objects(random)) for _ in range(10)]


def test_results_survive_save_and_load(named_model, tmp_path, device, random):
    named_model.save(tmp_path)
    loaded = SceneModel.from_checkpoint(Checkpoint.read(tmp_path)).to(device).half()
    photos = [tray(random), tray(random, "screw")]
    assert loaded.inspect(photos) == named_model.inspect(photos)
    assert (loaded.model_id, loaded.summary()) == (named_model.model_id, named_model.summary())


def test_a_finding_does_not_depend_on_its_batch(cards_model, random):
    photos = [cards_on_clutter(two_pairs_and_a_rover(random), random) for _ in range(2)]
    photos.insert(1, photos[0][:200, :150])
    for alone, together in zip(
        cards_model.inspect(photos, batch_size=1), cards_model.inspect(photos, batch_size=3), strict=True
    ):
        assert alone.anomaly_score == pytest.approx(together.anomaly_score, abs=0.02)
        assert [each.x for each in alone.objects] == pytest.approx([each.x for each in together.objects], abs=0.2)
    assert cards_model(photos).shape == (3,)


def test_own_points(points, device, random):
    model = learn_hso(points, features=CUSTOM, device=device)
    usual = [120 + 120j, 200 + 120j, 200 + 320j]
    variants = usual, [usual[0], np.nan, usual[2]], [usual[0], 330 + 200j, usual[2]]
    good, gone, moved = model.inspect([points_scene(random, each) for each in variants])
    assert len(model.names) == 3 and good.ok
    assert [finding.reasons[0].kind for finding in (gone, moved)] == ["missing", "misplaced"]
    assert all(area.share == 0 for area in model.watched())


def test_photos_that_lack_other_objects_do_not_excuse_one_that_was_always_there(points, device, random):
    usual = [120 + 120j, 200 + 120j, 200 + 320j]
    lacking = [points_scene(random, [np.nan if n == gone else z for n, z in enumerate(usual)]) for gone in range(3)]
    model = learn_hso(points + lacking[:2], features=CUSTOM, device=device)
    assert [reason.kind for reason in model.inspect(lacking[2:])[0].reasons] == ["missing"]
    assert model.summary()["promised_false_alarm_rate"] >= 3 / 13


def test_stray_photos_are_named_and_excuse_no_absence(points, device, random):
    model = learn_hso(points + [points_scene(random, [np.nan] * 3) for _ in range(3)], features=CUSTOM, device=device)
    assert model.summary()["found_in"] == [1, 1, 1] and model.summary()["notes"][0].endswith("10, 11, 12.")
    assert not model.inspect(points_scene(random, [120 + 120j, np.nan, 200 + 320j]))[0].ok


@pytest.mark.parametrize(("option", "message"), [({"on_error": "skip"}, "a function"), ({"clusters": 3}, "no option")])
def test_wrong_options_are_refused_at_once(tray_model, option, message):
    with pytest.raises(SettingError, match=message):
        tray_model.stream([], **option)


def test_the_papers_synthetic_images(device):
    """Every pixel is a point, and its grey value is its descriptor."""
    random, images, corners = np.random.default_rng(0), [], []
    values, grid = random.permutation(2500), np.mgrid[:50, :50].reshape(2, -1).T[:, ::-1] + 0.5
    for _ in range(12):
        image = np.full((50, 50), -1)
        corners.append([(random.integers(43), random.integers(17)), (random.integers(43), random.integers(25, 43))])
        for number, (top, left) in enumerate(corners[-1]):
            image[top : top + 8, left : left + 8] = values[64 * number : 64 * number + 64].reshape(8, 8)
        image[image < 0] = random.permutation(values[128:])
        images.append(Points(grid, image.reshape(-1, 1), 50, 50))
    model = learn_hso(images, features="custom", consistency="translation", neighbours=1, partners=6, device=device)
    scene = model.scene
    kept = scene.appearance.points.descriptors[..., 0] + scene.projection.mean
    found = [
        set(row[valid].round().long().tolist()) for row, valid in zip(kept, scene.appearance.points.valid, strict=True)
    ]
    assert found == [set(values[:64].tolist()), set(values[64:128].tolist())]


def test_the_same_seed_gives_the_same_model_and_so_does_resuming(points, device, tmp_path, monkeypatch):
    options = {"features": CUSTOM, "device": device, "partners": 4}
    first = learn_hso(points, state=tmp_path, **options)
    assert learn_hso(points, batch_size=3, **options).model_id == first.model_id
    monkeypatch.setattr(training, "link_pairs", None)
    assert learn_hso(points, state=tmp_path, **options).model_id == first.model_id
    with pytest.raises(HstorchError, match="cannot resume"):
        learn_hso(points, state=tmp_path, seed=1, **options)


def test_a_large_collection_is_sampled_and_says_so(points, device):
    summary = learn_hso(points, features=CUSTOM, device=device, max_images=6).summary()
    assert summary["images"] == 6 and "6 of the 10" in summary["notes"][0]


def test_too_few_photos_or_nothing_that_recurs(device, random, tmp_path):
    with pytest.raises(LearningError, match="three readable photos, and there are 2"):
        learn([tray(random), tray(random), tmp_path / "gone.png"], device, on_error=lambda *_: None)
    for photos in ([clutter(random) for _ in range(5)], [np.zeros((64, 64), np.uint8)] * 4):
        with pytest.raises(LearningError, match="nothing recurs"):
            learn(photos, device)


def test_copies_of_one_photo_are_enough_only_if_the_user_says_so(device, random):
    photo = tray(random)
    with pytest.raises(LearningError, match="these 3 are copies of 1"):
        learn([photo] * 3, device)
    model = learn([photo] * 3, device, burst_likeness=1)
    assert [finding.ok for finding in model.inspect([photo, tray(random, "screw")])] == [True, False]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"dampnig": 0.5}, "did you mean damping"),
        ({"seed": -1}, "seed"),
        ({"region": (5, 5, 1, 9)}, "region"),
        ({"region": (900, 900, 950, 950)}, "outside the reference photo"),
        ({"boxes": {"fuse": [1, 2, 3]}}, "fuse"),
        ({"boxes": [1, 2, 3, 4]}, "map names"),
        ({"boxes": "nowhere.json"}, "cannot read boxes"),
        ({"boxes": {"fuse": [0, 0, 9, 9]}, "reference": "other.png"}, "reference must name"),
        ({"boxes": {"fuse": [380, 0, 399, 20]}}, "nothing was discovered under"),
        ({"names": ("a", "b", "c", "d")}, "no object 3"),
    ],
)
def test_bad_settings(points, settings, message):
    with pytest.raises(SettingError, match=message):
        learn_hso(points[:4], features=CUSTOM, **settings)


def test_bad_options_and_unreadable_images(tray_model, random, tmp_path):
    for options in ({"context": "tree"}, {"threshold": float("nan")}, {"threshold": -1}, {"min_visible": 2}):
        with pytest.raises(SettingError):
            tray_model.stream([], **options)
    photos, errors = [tmp_path / "gone.png", tray(random)], []
    with pytest.raises(ImageError, match=r"gone\.png"):
        tray_model.inspect(photos)
    [finding] = tray_model.stream(photos, on_error=lambda name, _: errors.append(name))
    assert (finding.path, finding.image, len(errors)) == ("1", None, 1)


def test_a_scene_is_learnt_on_a_gpu_under_deterministic_algorithms(random):
    photos = [tray(random) for _ in range(4)]
    with pretend_gpu(), deterministic():
        model = learn(photos, "cuda", boxes={"fuse": box_at(FUSE, 52)})
        assert model.summary()["objects"] == 2 and model.expectations() and model.inspect(photos[0])[0].ok


def test_waits_and_operators_do_not_grow_with_the_batch(cards_model, random):
    photos, counts = [cards_on_clutter(two_pairs_and_a_rover(random), random) for _ in range(4)], []
    model = copy.deepcopy(cards_model).cpu()
    with pretend_gpu() as gpu:
        model.to("cuda")
        assert all(model.inspect(photos[0], context=context)[0].ok for context in ("hso", "full", "greedy"))
        for size in (2, 4):
            gpu.waits.clear()
            with counted() as count:
                model.inspect(torch.from_numpy(np.stack(photos[:size])).to("cuda"), batch_size=size)
            counts.append((gpu.waits.total(), count.operators))
    assert counts[1][0] == counts[0][0] <= 8 and counts[1][1] < 1.03 * counts[0][1]
