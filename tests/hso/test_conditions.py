"""Light, colour and shape of a photo, and what no good photo showed."""

import numpy as np
import pytest
from hso.generated import SIZE, WASHER, clutter, tray
from PIL import Image

from hstorch.hso.batch import EVERYWHERE
from hstorch.hso.conditions import UsualConditions
from hstorch.images.decoding import Photo


def part(random, gain=1.0, colour=(170, 120, 60), ground=90):
    pixels = np.full((120, 160, 3), ground, float) + np.linspace(0, 10, 160)[:, None]
    top, left = random.integers(5, 25, 2)
    pixels[top : top + 90, left : left + 120] = colour * np.linspace(0.7, 1, 90)[:, None, None]
    return Photo.read((pixels * gain + random.normal(0, 1, pixels.shape)).clip(0, 255).astype(np.uint8), 160)


@pytest.fixture
def usual(random):
    return UsualConditions([part(random) for _ in range(8)], EVERYWHERE, covers=True)


@pytest.mark.parametrize("gain", [1.0, 0.6, 1.3, (1.08, 1, 0.92)])
def test_a_change_of_light_is_measured(usual, random, gain):
    shot = usual([part(random, np.array(gain))])[0]
    np.testing.assert_allclose(np.multiply(shot.gain, gain), 1, atol=0.02)
    assert shot.light is None and shot.cover.score < 1


@pytest.mark.parametrize("colour", [(120, 84, 42), (185, 120, 55), (60, 120, 170)])
def test_a_part_of_another_colour_is_no_change_of_light_even_if_it_fills_most_of_the_photo(usual, random, colour):
    shot = usual([part(random, colour=colour)])[0]
    assert shot.gain == (1, 1, 1) and shot.light is None


@pytest.mark.parametrize(("gain", "cause"), [(0.3, "too dark"), (1.9, "overexposed"), ((1.3, 1, 0.7), "colour cast")])
def test_light_that_cannot_be_undone_is_named(usual, random, gain, cause):
    assert cause in usual([part(random, np.array(gain))])[0].light


@pytest.mark.parametrize("ground", [5, 245])
def test_a_redder_part_on_a_black_or_white_ground_is_not_repainted(random, ground):
    usual = UsualConditions([part(random, ground=ground) for _ in range(8)], EVERYWHERE, covers=False)
    red, green, _ = usual([part(random, colour=(215, 120, 60), ground=ground)])[0].gain
    assert red == green


def test_a_large_foreign_area_is_found(usual, random):
    strip = part(random)
    strip.pixels[1, :24] = 250
    assert usual([strip])[0].cover.score > 1
    photo = part(random)
    photo.pixels[1, 60:, 80:] = 250
    cover = usual([photo])[0].cover
    assert cover.score > 1 and min(cover.box[0] / 0.5, cover.box[1] / 0.375) > 0.95


def test_a_frame_in_another_format_is_unjudged_and_says_why(tray_model, random):
    photo = tray(random)
    frames = {
        "grey": Image.fromarray(photo).convert("L"),
        "another shape, 352 by 344": np.concatenate([photo, np.asarray(clutter(random))[:80]]),
        "too dark": photo.astype(np.uint16) * 4,
    }
    for finding, cause in zip(tray_model.inspect(list(frames.values()), threshold=1e6), frames, strict=True):
        assert finding.reasons[0].kind == "unjudged" and cause in finding.reasons[0].text
    assert tray_model.inspect(photo.astype(np.uint16) * 257)[0].ok


def test_what_a_shifted_camera_brings_into_view_is_judged(tray_model, random):
    photo = tray(random, shift=0)
    shifted = np.concatenate([photo[:, 10:], photo[:, :-11:-1]], 1)
    painted = shifted.copy()
    painted[:, -10:] = (230, 230, 40)
    same, strange = tray_model.inspect([shifted, painted])
    assert same.ok and strange.reasons[0].box[0] > SIZE[0] - 20


def test_a_tolerance_and_an_empty_frame_give_a_finding(named_model):
    frames = [np.full((*SIZE[::-1], 3), level, np.uint8) for level in (0, 90)]
    assert not any(finding.ok for finding in named_model.tuned(tolerances={"washer": 2}).inspect(frames))


def test_reasons_have_masks_and_stay_as_the_threshold_rises(tray_model, named_model, random):
    photo = tray(random, "washer")
    for model in (tray_model, named_model):
        [finding] = model.inspect(photo)
        reason = finding.reasons[0]
        assert reason.area == reason.mask.sum() == finding.row()["reasons"][0]["area"]
        assert reason.mask[int(WASHER.imag), int(WASHER.real)] and 0.5 < reason.area / 34**2 < 2
        assert model.inspect(photo, threshold=0.99 * finding.anomaly_score)[0].reasons == finding.reasons
