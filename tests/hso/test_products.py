"""Products and textures, judged with DINOv2's real weights."""

import copy
import functools
import re
from unittest.mock import patch

import numpy as np
import pytest
from device_checks import no_default_device
from hso.generated import overlap, photographed, points_at
from PIL import Image, ImageDraw, ImageFilter
from pretend_gpu import any_gpu, pretend_gpu
from scipy import ndimage
from skimage import data

import hstorch
from hstorch.features.sift import Sift
from hstorch.hso import selftest
from hstorch.hso.hierarchy.tree import leaves_of
from hstorch.hso.messages import called
from hstorch.images.demo import photograph

SIZE = (280, 280)
CAP, LABEL = (105, 20, 175, 70), (98, 115, 182, 190)
JUICES = ((200, 30, 40), (60, 170, 60))


def bottle(random, juice=0, label=None, cap=True):
    """A plain product on a plain ground, in two variants that each have their own label."""
    photo = Image.new("RGB", SIZE, (40, 42, 48))
    ImageDraw.Draw(photo).rounded_rectangle((70, 70, 210, 255), 25, JUICES[juice])
    if cap:
        photo.paste(photograph("brick").resize((70, 50), box=(0, 0, 200, 140)), CAP[:2])
    photo.paste((245, 240, 225), LABEL)
    draw = ImageDraw.Draw(photo)
    if (juice if label is None else label) == 0:
        draw.ellipse((118, 130, 162, 174), (20, 40, 160))
    else:
        draw.regular_polygon((140, 155, 28), 3, fill=(230, 140, 0))
    return photographed(photo, random, shift=4)


def learn(photos, weights, device, size=320, **settings):
    features = hstorch.FeatureSettings(name="dinov2", image_size=size, max_points=300, weights=weights)
    return hstorch.learn_hso(photos, features=features, device=device, partners=4, **settings)


@functools.cache
def _bottles(weights, device):
    """Learnt with a mask and a faulty photo among the good ones."""
    random, mask = np.random.default_rng(0), np.zeros(SIZE, np.uint8)
    mask[70:255, 70:210] = 255
    return learn([*(bottle(random, n % 2) for n in range(14)), mask, bottle(random, cap=False)], weights, device)


@pytest.fixture
def bottles(real_weights, device):
    return _bottles(real_weights, device)


def test_odd_photos_are_named_and_good_ones_pass_with_a_map(bottles, random):
    summary = bottles.summary()
    assert summary["odd_photos"] == ["14", "15"] and "14, 15" in summary["notes"][0]
    assert [name for name in bottles.names if not name.startswith("part")] == ["product"]  # and no dot
    findings = bottles.inspect([bottle(random, n % 2) for n in range(14)])
    assert sum(not finding.ok for finding in findings) <= 1  # the oddest of 14 tops 14 others every second time
    assert max(finding.anomaly_score for finding in findings) < 1.2
    for finding in findings:
        assert finding.map.shape == (256, 256)
        assert finding.map.max() == pytest.approx(max(finding.checks["combined"], finding.checks["ground"]), abs=1e-3)
        assert {"appearance", "arrangement", "co_occurrence", "focus"} <= finding.row()["checks"].keys()


@pytest.mark.parametrize(("green", "odd", "variants"), [(2, ["0", "1"], []), (3, [], ["0", "1", "2"])])
def test_three_green_bottles_are_a_variant_and_two_are_odd(real_weights, device, random, green, odd, variants):
    with patch.object(selftest, "PHOTOS", 1):
        model = learn([bottle(random, int(n < green)) for n in range(12)], real_weights, device, size=240)
    assert (model.summary()["odd_photos"], model.summary()["variants"]) == (odd, variants)
    assert model.inspect(bottle(random, 1))[0].ok == bool(variants)


def test_components_are_objects_of_the_hierarchy_and_a_lost_one_is_named(bottles, random):
    good, bad = bottles.inspect([bottle(random), bottle(random, cap=False)])
    assert (
        sorted(leaves_of(bottles.hierarchy)) == [each.id for each in good.objects] and "backdrop" not in bottles.names
    )
    assert len(bottles.expectations()) == len(bottles.names) - 1
    [number] = bad.reasons[0].objects
    assert bad.reasons[0].kind == "missing" and points_at(bad.reasons[0], CAP)
    assert good.objects[number].present and not bad.objects[number].present
    assert (
        bottles.renamed({number: "cap"}).inspect(bottle(random, cap=False))[0].reasons[0].text == "the cap is missing"
    )


def test_a_component_has_the_mask_of_its_tokens(bottles, random):
    [finding], cap = bottles.inspect(bottle(random)), np.zeros(SIZE, bool)
    cap[CAP[1] : CAP[3], CAP[0] : CAP[2]] = True
    masks = [each.mask for each in finding.objects if each.name.startswith("part")]
    mask, token = max(masks, key=lambda each: overlap(each, cap)), SIZE[0] / 16
    assert mask[cap].mean() > 0.85  # and beyond it only the tokens that touch it, wherever the photo has shifted it
    assert ndimage.distance_transform_cdt(~cap)[mask].max() < 1.5 * token


def test_a_label_on_the_wrong_juice_is_a_mismatch_that_names_both(bottles, random):
    [finding] = bottles.inspect(bottle(random, juice=0, label=1))
    reason = finding.reasons[0]
    assert reason.kind == "mismatch" and all(bottles.names[number] in reason.text for number in reason.objects)
    label, juice = (finding.objects[number].box for number in reason.objects)
    assert label[0] < 140 < label[2] and label[1] < 150 < label[3] and juice[3] > LABEL[3]


def test_what_cannot_be_judged_is_never_ok(bottles, random):
    photo = bottle(random)
    blurred = Image.fromarray(photo).filter(ImageFilter.GaussianBlur(4))
    photos = [(photo * 8.0).clip(0, 255).astype(np.uint8), blurred, data.astronaut(), np.zeros((1, 900), np.uint8)]
    findings = bottles.inspect(photos, threshold=1e6)
    assert [[reason.kind for reason in finding.reasons] for finding in findings] == [["unjudged"]] * 4
    assert "overexposed" in findings[0].reasons[0].text and "blurred" in findings[1].reasons[0].text


@pytest.mark.parametrize("gain", [0.55, (1.08, 1, 0.92)])
def test_another_light_is_no_fault_and_another_colour_of_the_product_is(bottles, random, gain):
    photo = bottle(random)
    lit, dyed = (photo * np.array(gain)).clip(0, 255).astype(np.uint8), photo.copy()
    dyed[74:251, 74:206] = photo[74:251, 74:206] * np.array([0.6, 1, 1])
    as_it_is, relit, wrong = bottles.inspect([photo, lit, dyed])
    assert relit.ok and relit.anomaly_score < as_it_is.anomaly_score + 0.3
    assert wrong.reasons[0].kind != "unjudged"


def test_a_product_that_is_gone_or_half_covered_is_a_fault_of_its_own_scene(bottles, random):
    empty, covered = photographed(Image.new("RGB", SIZE, (40, 42, 48)), random), bottle(random)
    covered[:, :165] = data.astronaut()[:280, :165]
    kinds = [finding.reasons[0].kind for finding in bottles.inspect([empty, covered])]
    assert not bottles.inspect(empty, threshold=50)[0].ok
    assert kinds[0] == "missing" and "unjudged" not in kinds
    [faulty] = bottles.inspect(marked := bottle(random, label=1, cap=False))
    assert faulty.anomaly_score > 3 and hstorch.which_scene([marked], {"bottles": bottles})[0].scene == "bottles"


def test_the_hierarchy_says_what_holds(bottles, random):
    [finding] = bottles.inspect(bottle(random))
    places = {called(each.name): each for each in finding.objects}
    tests = {
        "above": lambda a, b: a.y < b.y,
        "below": lambda a, b: a.y > b.y,
        "within": lambda a, b: b.box[0] < a.x < b.box[2] and b.box[1] < a.y < b.box[3],
    }
    said = [re.fullmatch(r"(.*) (?:is|are) usually (\w+) (.*)", each.text).groups() for each in bottles.expectations()]
    assert any(where == "within" for _, where, _ in said)
    for some, where, others in said:
        for one in some.split(" and ") if where != "in" else ():
            holds = [tests[where](places[one], places[other]) for other in others.split(" and ")]
            assert (any if where == "within" else all)(holds), (some, where, others)


def test_the_self_test_reports_what_it_catches(bottles):
    result = bottles.summary()["self_test"]
    assert {trial["fault"] for trial in result["trials"]} == {"patch", "faint", "colour", "removed"}
    assert {trial["where"] for trial in result["trials"]} == {"objects", "ground", "half"}
    clear, faint = result["limits"]["objects"].values()
    assert clear <= 0.016**0.5 * SIZE[0] and result["smallest_pixels"] == (faint and max(clear, faint))


def test_a_saved_model_says_the_same_and_names_its_device(bottles, random, tmp_path, device):
    photos = [bottle(random), bottle(random, label=1)]
    loaded = hstorch.load(bottles.save(tmp_path), device)
    with no_default_device():
        findings = loaded.inspect(photos, batch_size=2)
    for ours, theirs in zip(findings, bottles.inspect(photos, batch_size=1), strict=True):
        assert ours.checks == pytest.approx(theirs.checks, abs=0.02)
    assert loaded.summary() == bottles.summary() and loaded.extractor.settings.blocks == (2, 5, 7, 9, 11)
    assert (
        loaded.recalibrated([bottle(random)] * 2).summary()["calibration_photos"]
        == bottles.summary()["calibration_photos"] + 2
    )


def test_a_product_on_its_head_is_turned_and_no_component_is_called_misplaced(bottles, random):
    reasons = bottles.inspect(np.rot90(bottle(random), 2))[0].reasons
    assert "turned" in [reason.kind for reason in reasons]
    assert {reason.objects[0] for reason in reasons if reason.kind == "misplaced"} <= {0}


def test_a_gpu_gives_the_same_verdicts_in_bfloat16_with_few_waits(bottles, random, monkeypatch):
    photos, model = [bottle(random), bottle(random, cap=False)], copy.deepcopy(bottles).cpu()
    expected = model(photos).tolist()
    with pretend_gpu() as gpu:
        model.to("cuda").inspect(photos[1])
        gpu.waits.clear()
        monkeypatch.setenv("HSTORCH_PRECISION", "bfloat16")
        scores = [finding.anomaly_score for finding in model.inspect(photos)]
    assert scores == pytest.approx(expected, rel=0.05, abs=0.05) and scores != expected and gpu.waits.total() <= 20


def test_a_gpu_judges_a_photo_alone_as_in_a_batch(bottles, random):
    photos, model = [bottle(random), bottle(random, cap=False)], copy.deepcopy(bottles).cpu()
    with any_gpu():
        for photo, together in zip(photos, model.to("cuda").inspect(photos), strict=True):
            [alone] = model.inspect(photo)
            assert alone.checks == pytest.approx(together.checks, abs=0.02)
            assert [each.text for each in alone.reasons] == [each.text for each in together.reasons]


def test_a_tolerance_excuses_a_mark_on_its_part_and_none_elsewhere(bottles, random):
    on_label, on_ground = bottle(random), bottle(random)
    on_label[146:158, 134:146], on_ground[150:162, 25:37] = (250, 250, 250), (250, 250, 250)
    before = bottles.inspect([on_label, on_ground])
    after = bottles.tuned(tolerances={before[0].reasons[0].objects[0]: 10}).inspect([on_label, on_ground])
    assert after[0].anomaly_score < 0.6 * before[0].anomaly_score
    assert not after[1].ok and after[1].anomaly_score == pytest.approx(before[1].anomaly_score, rel=0.05)


def test_a_texture_of_any_size_learns_without_objects_and_a_long_photo_keeps_its_detail(real_weights, device, random):
    def strip(width, fault=False):
        pixels = ndimage.gaussian_filter(random.normal(128, 120, (42, width)), 1.5).astype(np.uint8)
        pixels[14:28, 400:414] //= 1 + 5 * fault
        return pixels

    with no_default_device():
        model = learn([strip(width) for width in range(560, 680, 20)], real_weights, device, size=224)
    assert (model.names, model.hierarchy, model.expectations()) == ((), [], [])
    with patch.object(Sift, "points", side_effect=AssertionError("nothing reads the points")):
        good, bad = model.inspect([strip(600), strip(600, fault=True)])
    assert good.ok and bad.reasons[0].kind == "changed" and points_at(bad.reasons[0], (390, 4, 424, 38))
    assert bad.map.shape == (18, 256) and bad.map.max(0).argmax() == pytest.approx(407 / 600 * 256, abs=5)


def test_nothing_outside_the_region_counts_and_a_second_scene_is_named(real_weights, device, random, tmp_path):
    photos = [
        *(bottle(random) for _ in range(6)),
        *(photographed(photograph("coffee").resize(SIZE), random, 4) for _ in range(5)),
    ]
    model = learn(photos, real_weights, device, size=200, region=(0, 0, 280, 200), token_views=11)
    assert model.summary()["variants"] == ["6", "7", "8", "9", "10"]
    photo = bottle(random)
    busy = np.concatenate([photo[:215], data.astronaut()[:65, :280]])
    plain, other = hstorch.load(model.save(tmp_path), device).inspect([photo, busy])
    assert other.checks["appearance"] == pytest.approx(plain.checks["appearance"], abs=1e-3)
    with pytest.raises(hstorch.SettingError, match="widen it"):
        learn(photos, real_weights, device, size=200, region=(50, 50, 54, 54))
