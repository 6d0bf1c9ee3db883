import struct
import zlib

import imagecodecs
import numpy as np
import pytest
from PIL import Image
from skimage.color import rgb2xyz

from hstorch.images.collection import Collection
from hstorch.images.decoding import decode
from hstorch.images.demo import photograph
from hstorch.images.levels import Levels
from hstorch.images.profiles import adobe_rgb

RGB = np.asarray(photograph("astronaut").resize((90, 60)))
GREY = RGB.mean(2).round().astype(np.uint8)
LIGHT = rgb2xyz(np.arange(256, dtype=np.uint8)[:, None].repeat(3, 1))[:, 1]  # of each level of sRGB


def png(samples, gamma=None, **chunks):
    def chunk(name, content):
        return struct.pack(">I", len(content)) + name + content + struct.pack(">I", zlib.crc32(name + content))

    chunks = chunks if gamma is None else {"gAMA": struct.pack(">I", round(gamma * 1e5)), **chunks}
    plain = imagecodecs.png_encode(np.ascontiguousarray(samples))
    return plain[:33] + b"".join(chunk(name.encode(), content) for name, content in chunks.items()) + plain[33:]


def stored(photo, gamma, dtype):
    return (LIGHT[photo] ** gamma * np.iinfo(dtype).max).round().astype(dtype)


def worst(image, twin, levels=None):
    return int((decode(image, levels or Levels()).int() - decode(twin)).abs().max())


@pytest.mark.parametrize("photo", [RGB, GREY])
@pytest.mark.parametrize(
    ("dtype", "gamma", "rounding"),  # 8 linear bits are 13 levels of sRGB apart at black
    [(np.uint16, 1.0, 0), (np.uint16, 1 / 1.8, 0), (np.uint8, 1.0, 6), (np.uint8, 1 / 2.8, 1)],
)
def test_a_png_with_a_gamma_gives_its_srgb_twin_alone_and_in_any_scene(photo, dtype, gamma, rounding):
    file = png(stored(photo, gamma, dtype), gamma)
    for learnt in (None, file, png(photo), png(photo.astype(np.uint16) * 257)):
        assert worst(file, photo, learnt and Collection.of([learnt] * 3).levels()) <= rounding


def test_a_dim_linear_photo_is_as_dim_as_its_twin():
    for photo in (RGB // 2, GREY // 2):
        assert worst(png(stored(photo, 1.0, np.uint16), 1.0), photo) == 0


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_alpha_has_no_gamma(dtype):
    alpha = np.full(GREY.shape, 100, np.uint8)
    for photo in (RGB, GREY):
        samples = np.dstack([stored(photo, 0.6, dtype), alpha.astype(dtype) * (np.iinfo(dtype).max // 255)])
        assert worst(png(samples, 0.6), png(np.dstack([photo, alpha]))) <= 1


@pytest.mark.parametrize(
    "tags",
    [
        {"gamma": 0.45455},
        {"gamma": 0.45},
        {"gamma": 0},
        {"gamma": 1.0, "sRGB": b"\0"},
        {"gamma": 1.0, "cICP": bytes([1, 13, 0, 1])},
        {"gamma": 1.0, "iCCP": b"a\0\0" + zlib.compress(adobe_rgb())},
    ],
)
def test_the_usual_gamma_and_an_outranked_one_change_nothing(tmp_path, tags):
    (path := tmp_path / "a.png").write_bytes(png(RGB, **tags))
    with Image.open(path) as opened:
        assert worst(path, png(RGB, **tags | {"gamma": None})) == 0 == worst(opened, path)


@pytest.mark.parametrize("tags", [{"gamma": 1.0}, {"gamma": 0.45455, "cICP": bytes([1, 8, 0, 1])}])
def test_an_opened_image_is_read_as_its_file_is(tmp_path, tags):
    (path := tmp_path / "a.png").write_bytes(png(stored(GREY, 1.0, np.uint16), **tags))
    with Image.open(path) as opened:
        assert worst(path, GREY) == 0 == worst(opened, GREY)


@pytest.mark.parametrize(("low", "step"), [(29315, 23), (29315, 1), (0, 16), (0, 4)])
def test_measurements_that_are_called_linear_keep_their_values(low, step):
    values = low + GREY.astype(np.uint16) * step
    tagged, plain = png(values, 1.0), png(values)
    scene = Collection.of([tagged] * 3).levels()
    assert scene == Collection.of([plain] * 3).levels()
    for levels in (Levels(), scene, Collection.of([GREY] * 3).levels()):
        assert np.array_equal(decode(tagged, levels), decode(plain, levels))
    values[:30] = 65535  # a frame with a fire in it is read as all others
    assert np.array_equal(decode(png(values, 1.0), scene), decode(png(values), scene))
