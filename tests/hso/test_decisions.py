"""What helps a user decide: thresholds, tolerances, the nearest good photo, and the levels and colours of a camera."""

import numpy as np
import pytest
from hso.generated import FUSE, LABEL, learn, tray

import hstorch
from hstorch.errors import SettingError


def marked(photo, *places):
    photo = photo.copy()
    for place in places:
        x, y = int(place.real), int(place.imag)
        photo[y - 7 : y + 7, x - 7 : x + 7] = (20, 220, 40)
    return photo


def test_a_threshold_and_tolerances_are_stored(named_model, random, tmp_path):
    photo = marked(tray(random), LABEL)
    (before,) = named_model.inspect(photo)
    named_model.tuned(before.anomaly_score + 0.1, {"fuse": 2, "focus": 3}).renamed({"fuse": "F1"}).save(tmp_path)
    loaded = hstorch.load(tmp_path)
    assert not before.ok and loaded.inspect(photo)[0].ok and not loaded.inspect(photo, threshold=1)[0].ok
    assert loaded.tolerances == {"F1": 2, "focus": 3} and loaded.tuned(tolerances={"F1": 1}).tolerances == {"focus": 3}
    was, now = (sum(row["caught"] for row in m.summary()["self_test"]["trials"]) for m in (named_model, loaded))
    assert now < was
    assert named_model.threshold == 1 and not named_model.tolerances


def test_a_tolerance_excuses_its_own_part_or_check_and_no_other(named_model, random):
    clean = tray(random)
    photos = [marked(clean, LABEL), marked(clean, FUSE), marked(clean, LABEL, FUSE), tray(random, "turned")]
    before = named_model.inspect(photos)
    label, fuse, both, _ = named_model.tuned(tolerances={"label": 50}).inspect(photos)
    assert not any(each.ok for each in before) and label.ok
    assert fuse.anomaly_score == pytest.approx(before[1].anomaly_score, rel=0.02)
    assert {named_model.names[reason.objects[0]] for reason in both.reasons} == {"fuse"}
    for was, now in zip(before, named_model.tuned(tolerances={"changed": 4}).inspect(photos), strict=True):
        assert now.checks == pytest.approx(was.checks | {"changed": was.checks["changed"] / 4}, abs=1e-3)


@pytest.mark.parametrize(
    ("choice", "cause"),
    [({"threshold": -1}, "at least 0"), ({"tolerances": {"fuse": 0}}, "above 0"), ({"tolerances": {"x": 2}}, "fuse")],
)
def test_a_wrong_choice_is_refused(named_model, choice, cause):
    with pytest.raises(SettingError, match=cause):
        named_model.tuned(**choice)


def test_a_training_photo_is_its_own_nearest(named_model):
    random = np.random.default_rng(0)
    photo = [tray(random) for _ in range(5)][4]
    (finding,) = named_model.inspect(photo)
    kept = named_model.good_photo(finding.nearest)
    assert finding.nearest == "4" and (kept.width, kept.height) == (finding.width, finding.height)
    assert kept.pixels.float().mean((1, 2)).tolist() == pytest.approx(photo.mean((0, 1)), abs=1)


def test_a_bgr_frame_gets_a_hint_and_a_recoloured_part_none(named_model, random):
    swapped, recoloured = named_model.inspect([tray(random)[..., ::-1], tray(random, "colour")])
    assert "red and blue swapped" in swapped.reasons[0].text
    assert recoloured.reasons and "swapped" not in recoloured.reasons[0].text


def test_a_thermal_scene_keeps_its_range_and_nothing_outside_its_region(random, tmp_path):
    def thermal(photo):
        return (29315 + photo.mean(2) * 23).astype(np.uint16)

    learn([thermal(tray(random)) for _ in range(8)], region=[0, 0, 320, 264]).save(tmp_path)
    model, good = hstorch.load(tmp_path), thermal(tray(random))
    hot_pixel, hot_part = good.copy(), good.copy()
    hot_pixel[10, 10], hot_part[120:140, 200:220] = 65535, 40000
    findings = model.inspect([good, hot_pixel, hot_part, thermal(tray(random, "screw")), good // 256])
    assert [each.ok for each in findings] == [True, True, False, False, False]
    assert model.good_photo(findings[0].nearest).pixels[:, :, -30:].float().std() < 1
