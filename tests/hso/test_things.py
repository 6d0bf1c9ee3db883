"""Things on a ground, loose and fixed, with DINOv2's real weights."""

import functools
from unittest.mock import patch

import numpy as np
import pytest
from device_checks import no_default_device
from hso.generated import overlap, photographed, points_at
from hso.test_products import learn
from PIL import Image, ImageDraw
from scipy import ndimage

import hstorch
from hstorch.exports.dataset import instances
from hstorch.hso import selftest
from hstorch.hso.hierarchy.tree import leaves_of
from hstorch.report.scene import scene_report

SIDE, GROUND = 560, (205, 205, 200)
HOLES = [150 + 160j, 410 + 160j, 150 + 400j, 410 + 400j]


@pytest.fixture(scope="module", autouse=True)
def _short_self_test():
    with patch.object(selftest, "PHOTOS", 1):
        yield


def drawn(kind):
    """A plain key or a plain washer, on a transparent square."""
    image = Image.new("RGBA", (140, 140))
    draw = ImageDraw.Draw(image)
    if kind == "washer":
        draw.ellipse((32, 32, 108, 108), (60, 70, 150))
        draw.ellipse((56, 56, 84, 84), (20, 20, 30))
        return image
    draw.rectangle((40, 60, 132, 80), (190, 120, 20))
    draw.rectangle((108, 78, 130, 98), (190, 120, 20))
    draw.ellipse((8, 42, 64, 98), (190, 120, 20))
    if kind == "stained key":
        draw.rectangle((70, 60, 94, 80), (20, 20, 20))
    return image


def laid(things):
    """`things` are each a kind, a place and an angle."""
    scene = Image.new("RGB", (SIDE, SIDE), GROUND)
    for kind, place, angle in things:
        image = drawn(kind).rotate(angle, Image.Resampling.BICUBIC)
        scene.paste(image, (round(place.real) - 70, round(place.imag) - 70), image)
    return scene


def photo(things, random):
    return photographed(laid(things), random, shift=3)


def strewn(random, kinds=("key", "key", "key", "washer")):
    places = []
    while len(places) < len(kinds):
        place = complex(*random.uniform(75, SIDE - 75, 2))
        places = [*places, place] if all(abs(place - other) > 135 for other in places) else places[: len(places) - 1]
    return [(kind, place, random.uniform(0, 360)) for kind, place in zip(kinds, places, strict=True)]


def plate(random, holes=HOLES):
    return photo([("washer", place, 0) for place in holes], random)


@functools.cache
def _model(sort, weights, device):
    random = np.random.default_rng(0)
    photos = [
        photo(strewn(random), random) if sort == "kit" else plate(random) for _ in range(12 if sort == "kit" else 6)
    ]
    with no_default_device():
        return learn(
            photos, weights, device, size=400, boxes=None if sort == "kit" else {"corner": [110, 120, 190, 200]}
        )


@pytest.fixture
def kit(real_weights, device):
    model = _model("kit", real_weights, device)
    return model.renamed({name: "key" if count == 3 else "washer" for name, count in model.usual_counts.items()})


def test_loose_things_are_counted_by_kind_at_any_angle(kit, random):
    things = strewn(random)
    good, short, swapped = kit.inspect(
        [photo(each, random) for each in (things, things[1:], strewn(random, ["key"] * 4))]
    )
    assert good.ok and good.row()["counts"] == {"key": 3, "washer": 1} and kit.hierarchy == []
    assert sorted(each.name for each in good.objects if each.kind == "key") == ["key 1", "key 2", "key 3"]
    assert [(reason.kind, reason.text) for reason in short.reasons] == [("count", "2 keys, and usually 3")]
    assert swapped.counts == {"key": 4, "washer": 0}
    assert {reason.text for reason in swapped.reasons} >= {"the washer is missing", "4 keys, and usually 3"}
    for thing in things:
        true = np.asarray(laid([thing]))[..., 2] != GROUND[2]
        assert max(overlap(each.mask, true) for each in good.objects) > 0.5


def test_a_box_is_that_of_the_mask_at_any_angle(kit, random):
    for each in kit.inspect([photo(strewn(random), random)])[0].objects:
        rows, columns = np.nonzero(each.mask)
        assert each.box == pytest.approx((columns.min(), rows.min(), columns.max() + 1, rows.max() + 1), abs=4)


def test_one_too_many_is_no_fault_of_the_thing_that_it_touches(kit, random):
    things = [*(("key", hole, 0) for hole in HOLES[:3]), ("washer", HOLES[3], 0), ("washer", HOLES[0] + 75j, 0)]
    assert [reason.text for reason in kit.inspect([photo(things, random)])[0].reasons] == ["2 washers, and usually 1"]


def test_a_stain_is_found_on_its_thing_at_any_angle_and_survives_saving(kit, random, tmp_path, device):
    things = strewn(random)
    photos = [photo([("stained key", things[0][1], angle), *things[1:]], random) for angle in (20, 200)]
    findings, place = kit.inspect(photos), things[0][1]
    for finding in findings:
        reason = finding.reasons[0]
        assert finding.objects[reason.objects[0]].kind == "key" and finding.counts == {"key": 3, "washer": 1}
        assert points_at(reason, (place.real - 40, place.imag - 40, place.real + 40, place.imag + 40))
    again = hstorch.load(kit.save(tmp_path), device).inspect(photos, batch_size=1)
    assert [each.anomaly_score for each in again] == pytest.approx([each.anomaly_score for each in findings], rel=0.02)
    excused = kit.tuned(tolerances={"key": 10})
    assert len(excused.tolerances) == 3 and all(each.ok for each in excused.inspect(photos))


def test_a_stain_is_taught_accepted_or_ignored_wherever_its_thing_lies(kit, random):
    def stained():
        first, *others = strewn(random)
        return photo([("stained key", *first[1:]), *others], random)

    shown, like, short = stained(), stained(), photo(strewn(random)[1:], random)
    key = next(each for each in kit.inspect(kit.good_photo("0").pixels)[0].objects if each.kind == "key")
    with patch.object(selftest, "WIDTHS", selftest.WIDTHS[-1:]), no_default_device():
        taught, accepted = kit.taught({"stain": shown}), kit.accepted([shown, stained()])
        ignoring = kit.corrected({}, ignore=[np.multiply(key.box, SIDE / 512).tolist()], expect={"key": [2, 3]})
        with pytest.raises(hstorch.LearningError, match="stain/0"):
            taught.accepted(shown)
    [finding] = taught.inspect(like)
    assert finding.row()["reasons"][0]["label"] == "stain" and finding.checks["taught"] > 1
    assert [each.ok for each in accepted.inspect([like, short])] == [True, False]
    good, fewer, one = ignoring.inspect([like, short, photo(strewn(random)[2:], random)])
    assert good.ok and fewer.ok and one.reasons[0].text == "1 key, and there must be 2 to 3"


def test_a_foreign_thing_on_the_ground_and_an_empty_ground_are_not_ok(kit, random):
    littered = photo(
        [("key", HOLES[0], 0), ("key", HOLES[1], 50), ("key", HOLES[2], 90), ("washer", HOLES[3], 0)], random
    )
    littered[255:305, 255:305] = np.indices((50, 50, 3)).sum(0) % 12 * 20
    foreign, empty = kit.inspect([littered, photo([], random)])
    assert points_at(foreign.reasons[0], (240, 240, 320, 320)) and not empty.ok and set(empty.counts.values()) == {0}


def test_a_loose_kind_is_one_card_in_the_report_and_one_class_in_an_export(kit, random):
    findings = kit.inspect(photo(strewn(random), random))
    page = scene_report(
        kit,
        findings,
        kit.summary()
        | {"command": "infer", "counts": {"ok": 1, "anomalous": 0}, "model_id": "", "seconds": 0, "images": 1},
        {},
    )
    assert sorted(kit.classes.values()) == ["key", "washer"]
    assert sorted(each.name for each in instances(findings[0].row(), ["key", "washer"])) == ["key"] * 3 + ["washer"]
    assert page.count('class="card object"') == 2 and "Usually 3, anywhere" in page
    assert {area.name: area.share > 0.9 for area in kit.watched()} == {"photo": True, "key": True, "washer": True}


def test_like_things_that_keep_their_places_are_one_kind_with_a_hierarchy(real_weights, device, random):
    model = _model("plate", real_weights, device)
    assert model.names[0] == "corner" and sorted(leaves_of(model.hierarchy)) == [0, 1, 2, 3]
    model = model.renamed({"kind 0": "washer"})
    good, gone, moved = model.inspect([plate(random, each) for each in (HOLES, HOLES[:3], [*HOLES[:3], 300 + 300j])])
    assert good.ok and (good.counts, gone.counts) == ({"washer": 4}, {"washer": 3})
    assert gone.reasons[0].text == "washer 4 is missing: 3 washers, and usually 4"
    assert np.reshape(gone.objects[3].expected, (2, 2)).mean(0) == pytest.approx([410, 400], abs=12)
    assert (moved.reasons[0].kind, moved.reasons[0].objects[0]) == ("misplaced", 3)


def test_a_chip_just_beside_a_thing_is_judged(real_weights, device, random):
    chipped = plate(random)
    chipped[142:178, 200:236] = (200, 30, 30)
    [finding] = _model("plate", real_weights, device).inspect(chipped)
    assert points_at(finding.reasons[0], (170, 115, 260, 205))


def test_smallest_fault_finds_a_speck_in_any_tile(real_weights, device, random):
    def cloth(speck=None):
        y, x = np.indices((440, 960))
        pixels = ndimage.gaussian_filter(random.normal(110, 250, x.shape), 6).clip(0, 255)
        if speck:
            pixels[np.hypot(x - speck[0], y - speck[1]) < 22] = 20
        return pixels.astype(np.uint8)

    model = learn([cloth() for _ in range(4)], real_weights, device, size=140, smallest_fault=60, odd_share=0)
    assert model.summary()["self_test"]["limits"]["ground"]["patch"] <= 60 and len(model.inspector.dense.close_ups) == 2
    specks = [(60, 70), (900, 370)]
    good, *bad = model.inspect([cloth(), *map(cloth, specks)])
    assert good.ok
    for finding, (x, y) in zip(bad, specks, strict=True):
        assert points_at(finding.reasons[0], (x - 50, y - 50, x + 50, y + 50))
    with pytest.raises(hstorch.SettingError, match="needs features=dinov2"):
        hstorch.learn_hso([cloth()] * 3, features="sift", smallest_fault=30)
