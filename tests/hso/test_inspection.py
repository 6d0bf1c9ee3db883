"""Scenes in which nothing moves."""

import numpy as np
import pytest
from hso.generated import FUSE, LABEL, SCREWS, SIZE, WASHER, box_at, clutter, jitter, learn, points_at, tray
from PIL import Image, ImageFilter

from hstorch.errors import LearningError, SettingError

FAULTS = {"colour": box_at(FUSE, 52), "washer": box_at(WASHER, 34), "screw": box_at(SCREWS[2], 52)}
FAULTS |= {"turned": box_at(LABEL, 60), "extra": box_at(215 + 125j, 60)}


def test_light_noise_and_small_shifts_raise_no_alarm(tray_model, named_model, random):
    photos = [tray(random, shift=5) for _ in range(6)]
    assert [finding.reasons for model in (tray_model, named_model) for finding in model.inspect(photos)] == [()] * 12


@pytest.mark.parametrize("fault", FAULTS)
def test_faults_are_caught_and_pointed_at(tray_model, random, fault):
    [finding] = tray_model.inspect(tray(random, fault))
    assert finding.status == "anomalous" and points_at(finding.reasons[0], FAULTS[fault])


def test_faults_on_a_plain_tray(device, random):
    model = learn([tray(random, plain=True) for _ in range(10)], device)
    good, *bad = model.inspect([tray(random, fault, plain=True) for fault in (None, *FAULTS)])
    assert good.ok
    for finding, box in zip(bad, FAULTS.values(), strict=True):
        assert points_at(finding.reasons[0], box)


@pytest.mark.parametrize(
    ("fault", "text"),
    [
        ("washer", "the washer is missing"),
        ("screw", "the third screw is missing"),
        ("turned", "the label is turned 1"),
        ("extra", "there is one more of the label than usual"),
        ("colour", "the fuse"),
    ],
)
def test_reasons_use_the_names(named_model, random, fault, text):
    [reason] = named_model.inspect(tray(random, fault))[0].reasons
    assert text in reason.text and points_at(reason, FAULTS[fault])


def test_a_knocked_camera_is_never_ok(tray_model, random):
    photo = Image.fromarray(tray(random))
    closer = photo.resize(SIZE, box=(70, 52, 282, 212))
    findings = tray_model.inspect([photo.rotate(0, translate=(24, 0)), photo.rotate(35), closer, clutter(random)])
    assert [finding.status for finding in findings] == ["anomalous"] * 4
    assert all("camera" in finding.reasons[0].text for finding in findings)


def test_areas_that_vary_or_lie_outside_the_region_are_not_watched(device, random):
    def with_screen(fault=None):
        photo = Image.fromarray(tray(random, fault))
        photo.paste(clutter(random).crop((0, 0, 60, 36)), (20, 104))
        return photo

    model = learn([with_screen() for _ in range(12)], device, region=(0, 0, 235, 264))
    findings = model.inspect([with_screen(fault) for fault in (None, "turned", "washer")])
    assert [finding.status for finding in findings] == ["ok", "ok", "anomalous"]
    [area] = model.watched()
    watched = {
        place: bool(area.watched[int(place.imag / 2), int(place.real / 2)]) for place in (50 + 122j, LABEL, WASHER)
    }
    assert list(watched.values()) == [False, False, True] and "unnoticed" in area.text and "right" in area.text


def test_one_faulty_training_photo_does_not_make_its_fault_normal(device, random):
    model = learn([tray(random, "washer" if number == 4 else None) for number in range(15)], device)
    assert model.summary()["notes"][0].endswith("good: 4.")
    assert [finding.status for finding in model.inspect([tray(random), tray(random, "washer")])] == ["ok", "anomalous"]


def test_another_object_may_pass_in_front(device, random):
    from hso.generated import card, photographed

    from hstorch.images.demo import paste

    def with_visitor(fault=None, place=None):
        photo, place = Image.fromarray(tray(random, fault)), place or 176 + 132j + jitter(random, 100)
        paste(photo, card(2), place.real, place.imag, 60, random.uniform(-10, 10))
        return photographed(photo, random)

    model = learn([with_visitor() for _ in range(14)], device)
    covering, faulty = model.inspect([with_visitor(place=WASHER), with_visitor("washer", 176 + 90j)])
    assert len(model.names) == 2 and covering.ok and points_at(faulty.reasons[0], FAULTS["washer"])


def test_recalibration_promises_less_and_leaves_the_model_alone(tray_model, random):
    before = tray_model.summary()
    assert before["promised_false_alarm_rate"] >= 1 / 13 - 1e-4 and "can promise" in " ".join(before["notes"])
    better = tray_model.recalibrated([tray(random) for _ in range(8)])
    assert better.summary()["calibration_photos"] == 20 and better.model_id != tray_model.model_id
    assert better.summary()["promised_false_alarm_rate"] < before["promised_false_alarm_rate"]
    assert tray_model.summary() == before and not better.inspect(tray(random, "washer"))[0].ok
    with pytest.raises(LearningError, match="three"):
        tray_model.recalibrated([np.zeros((40, 40), np.uint8)] * 4, keep=False)


def test_recalibration_names_the_photos_that_were_anomalous(tray_model, random):
    photos = [tray(random), *(tray(random, "washer") for _ in range(4))]
    model = tray_model.recalibrated(photos)
    (note,) = (note for note in model.summary()["notes"] if "recalibration" in note)
    assert note.endswith("keep the earlier model: 1, 2, 3, 4.")
    assert model.calibration.limits["changed"] <= 1.05 * tray_model.calibration.limits["changed"]
    assert not any(each.ok for each in model.inspect([tray(random, "screw"), tray(random, "turned")]))


def test_renaming(named_model, random):
    model = named_model.renamed({"washer": "spacer", 0: "tray"})
    assert model.names[0] == "tray" and "washer" in named_model.names
    assert model.inspect(tray(random, "washer"))[0].reasons[0].text == "the spacer is missing"
    for names in ({"bolt": "nut"}, {"fuse": "label"}, {"fuse": ""}, ["a"] * 99, "fuse"):
        with pytest.raises(SettingError):
            named_model.renamed(names)


def test_a_fifth_of_odd_photos_is_named_and_blinds_nothing(device, random):
    touched = [tray(random) for _ in range(2)]
    touched[0][215:, 100:135] = touched[1][:40, 230:265] = (220, 165, 140)
    model = learn(
        [*(tray(random) for _ in range(16)), *touched, tray(random, "washer"), tray(random, "washer")], device
    )
    assert model.summary()["odd_photos"] == ["16", "17", "18", "19"]
    assert [finding.ok for finding in model.inspect([tray(random, fault) for fault in (None, *FAULTS)])] == [True] + [
        False
    ] * 5


def test_a_model_that_misses_gross_faults_is_refused(device, random):
    with pytest.raises(LearningError, match="half of it covered"):
        learn([tray(random) for _ in range(4)], device, min_change=1.0)


def test_a_clipped_or_blurred_photo_is_unjudged(tray_model, random):
    photo = tray(random, "turned")
    photos = [(photo * 3.0).clip(0, 255).astype(np.uint8), Image.fromarray(photo).filter(ImageFilter.GaussianBlur(3))]
    for finding, word in zip(tray_model.inspect(photos), ("overexposed", "blurred"), strict=True):
        [reason] = finding.reasons
        assert reason.kind == "unjudged" and word in reason.text


def test_a_map_peaks_on_the_fault_at_the_photos_score(tray_model, random):
    [finding] = tray_model.inspect(tray(random, "washer"))
    row, column = np.unravel_index(finding.map.argmax(), finding.map.shape)
    assert finding.map.shape == (192, 256) and abs(complex(column, row) * SIZE[0] / 256 - WASHER) < 25
    assert finding.map.max() == pytest.approx(finding.anomaly_score, rel=0.1) and finding.checks["changed"] > 1


def test_recalibration_cannot_make_a_black_photo_good(tray_model, random):
    dim = [tray(random) // 60 for _ in range(3)]
    half_black = [np.concatenate([tray(random)[:, :150], np.zeros((SIZE[1], 202, 3), np.uint8)], 1) for _ in range(3)]
    with pytest.raises(LearningError, match="three good photos"):
        tray_model.recalibrated(half_black, keep=False)
    model = tray_model.recalibrated(half_black)
    assert model.calibration.limits["exposure"] == 1 and model.inspect(dim)[0].reasons[0].kind == "unjudged"
    assert "left out: 0, 1, 2" in " ".join(model.summary()["notes"])
