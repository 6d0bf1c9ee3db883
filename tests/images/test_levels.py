import imagecodecs
import numpy as np
import pytest
import tifffile

from hstorch.errors import ImageError
from hstorch.images.collection import Collection
from hstorch.images.decoding import decode
from hstorch.images.demo import photograph
from hstorch.images.levels import Levels
from hstorch.images.profiles import adobe_rgb
from hstorch.images.raster import Raster

RGB = np.asarray(photograph("astronaut").resize((90, 60)))
GREY = RGB.mean(2)


def shown(samples, levels):
    return levels(Raster.of(samples)).astype(float).squeeze()


def write_ppm(path, samples):
    path.write_bytes(b"P6 90 60 65535\n" + samples.astype(">u2").tobytes())


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.png", lambda path, samples: path.write_bytes(imagecodecs.png_encode(samples))),
        ("a.jp2", lambda path, samples: path.write_bytes(imagecodecs.jpeg2k_encode(samples, reversible=True))),
        ("a.tif", lambda path, samples: tifffile.imwrite(path, samples, photometric="rgb")),
        ("a.ppm", write_ppm),
    ],
)
@pytest.mark.parametrize("bits", [10, 12, 16])
def test_deep_colour_gives_its_twin_by_itself_and_has_its_files_range_in_a_scene_of_bytes(tmp_path, name, write, bits):
    write(tmp_path / name, (RGB / 255 * (2**bits - 1)).round().astype(np.uint16))
    assert np.array_equal(decode(tmp_path / name, Levels()).permute(1, 2, 0), RGB)
    in_scene = decode(tmp_path / name, Collection.of([RGB] * 3).levels()).permute(1, 2, 0)
    np.testing.assert_allclose(in_scene, RGB * ((2**bits - 1) / 65535), atol=0.51)


def test_a_file_that_states_its_bits_gives_its_twin_in_a_scene_of_bytes(tmp_path):
    samples = (GREY / 255 * 4095).round().astype(np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", samples, bitspersample=12)
    (tmp_path / "a.pgm").write_bytes(b"P5 90 60 4095\n" + samples.astype(">u2").tobytes())
    for name in ("a.tif", "a.pgm"):
        np.testing.assert_allclose(decode(tmp_path / name, Levels(shallow=True))[0], GREY, atol=0.6)


@pytest.mark.parametrize(
    "samples",
    [(29315 + GREY * 23).astype(np.uint16), (20 + GREY / 12).astype(np.float32), (GREY * 9 - 2000).astype(np.int16)],
)
def test_a_narrow_range_keeps_its_levels_and_room_for_a_hot_spot(samples):
    levels, hot = Levels.fit([Raster.of(samples)] * 5), samples.copy()
    hot[:9, :9] = samples.max() + np.ptp(samples)
    for each in (levels, Levels()):
        assert np.corrcoef(shown(samples, each).ravel(), GREY.ravel())[0, 1] > 0.999
        assert np.ptp(shown(samples, each)) > 160
    assert shown(hot, levels).max() > np.quantile(shown(samples, levels), 0.999) + 25
    assert np.array_equal(shown(hot, levels)[9:], shown(samples, levels)[9:])


@pytest.mark.parametrize("bad", [4095, 0, np.nan, np.inf, -3.4e38])
def test_one_bad_pixel_changes_no_other(bad):
    dim = (200 + GREY * 2.8).astype(np.float32)
    marked = dim.copy()
    marked[30, 40] = bad
    for levels in (Levels(), Levels.fit([Raster.of(marked)] * 3)):
        assert (shown(marked, levels) != shown(dim, levels)).sum() <= 1 and np.ptp(shown(dim, levels)) > 150


@pytest.mark.parametrize(
    ("where", "value"),
    [(np.s_[-2:], np.arange(90) * 700), (np.s_[:, :12], 0), (np.s_[20:30, 20:30], 65535), (np.s_[10:50, :40], -9999)],
)
def test_what_is_no_measurement_does_not_set_the_range(where, value):
    frame = (29315 + GREY * 4).astype(np.float32)
    frame[where] = value
    levels = Levels.fit([Raster.of(frame)] * 3)
    assert 28900 < levels.black < 29400 and 30200 < levels.white < 30700


def test_a_small_hot_part_on_a_flat_ground_is_within_the_range():
    frame = 29315 + np.random.default_rng(0).normal(0, 8, (120, 160))
    frame[50:58, 70:78] += 5000
    assert Levels.fit([Raster.of(frame.astype(np.uint16))] * 3).white > 35000


def test_a_cameras_opaque_alpha_is_that_of_its_depth():
    rgba = np.dstack([(RGB / 255 * 4095).round(), np.full(GREY.shape, 4095)]).astype(np.uint16)
    assert np.array_equal(decode(rgba), decode(RGB))


def test_a_dim_photo_with_a_profile_is_not_stretched(tmp_path):
    for name, samples in (("a.tif", (RGB // 4).astype(np.uint16) * 257), ("b.tif", RGB // 4)):
        tifffile.imwrite(tmp_path / name, samples, photometric="rgb", iccprofile=adobe_rgb())
    for levels in (Levels(), Collection.of(tmp_path / "a.tif").levels()):
        assert np.array_equal(decode(tmp_path / "a.tif", levels), decode(tmp_path / "b.tif"))


def test_a_few_odd_training_photos_do_not_set_the_range():
    good = Raster.of((29315 + GREY * 23).astype(np.uint16))
    odd = [Raster.of(np.full((9, 9), value, np.uint16)) for value in (0, 65535)]
    assert Levels.fit([good] * 8 + odd) == Levels.fit([good] * 8)


@pytest.mark.parametrize("learnt", [RGB, RGB.astype(np.uint16) * 257])
def test_a_frame_at_a_256th_of_the_exposure_stays_black(learnt):
    assert shown(RGB.astype(np.uint16), Collection.of([learnt] * 3).levels()).max() <= 1


def test_arrays_of_measurements_are_read_by_the_scenes_range_and_refused_without_one(tmp_path):
    degrees = (20 + GREY / 12).astype(np.float32)
    tifffile.imwrite(tmp_path / "a.tif", degrees)
    levels = Collection.of(tmp_path).levels()
    assert np.array_equal(decode(degrees, levels), decode(tmp_path / "a.tif", levels))
    assert np.array_equal(decode(RGB / 255, levels), decode(RGB))
    with pytest.raises(ImageError, match="between 0 and 1"):
        decode(degrees)


def test_a_scene_keeps_one_ground_for_all_its_photos():
    pale, dark = (np.dstack([np.full((6, 6, 3), ink), 255 * np.eye(6)]).astype(np.uint8) for ink in (240, 90))
    levels = Collection.of([pale] * 3).levels()
    assert [int(decode(each, levels)[0, 0, 1]) for each in (pale, dark)] == [0, 0] and decode(dark)[0, 0, 1] == 255
