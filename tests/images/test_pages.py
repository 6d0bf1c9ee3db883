import numpy as np
import pytest
import tifffile
from PIL import Image

from hstorch.errors import ImageError, SettingError
from hstorch.images.collection import Collection, frames
from hstorch.images.decoding import decode
from hstorch.images.demo import photograph

CLEAN = photograph("astronaut").resize((96, 64))
RGB = np.asarray(CLEAN)
PAGES = [np.roll(RGB, 20 * page, 1) for page in range(3)]
PLANES = {"planarconfig": "separate"}


def pixels(image):
    return decode(image).permute(1, 2, 0).numpy().astype(int)


@pytest.mark.parametrize(
    ("samples", "options"),
    [
        (RGB.astype(np.float32) / 255, {}),
        (RGB.astype(np.float64), {"compression": "zlib", "predictor": True}),
        ((RGB / 255).astype(np.float16), {"byteorder": ">"}),
        (np.moveaxis(RGB, 2, 0).astype(np.uint16) * 257, PLANES | {"compression": "lzw"}),
        (np.moveaxis(RGB, 2, 0) / np.float32(255), PLANES | {"tile": (32, 32), "bigtiff": True}),
        (RGB.astype(np.uint16) * 257, {"photometric": "minisblack", "planarconfig": "contig", "compression": "zstd"}),
        (np.dstack([RGB, 0 * RGB[..., 0]]), {"extrasamples": ["unspecified"]}),
    ],
)
def test_any_type_and_layout_of_tiff_gives_its_twin(tmp_path, samples, options):
    tifffile.imwrite(tmp_path / "a.tif", samples, **{"photometric": "rgb"} | options)
    assert np.array_equal(pixels(tmp_path / "a.tif"), RGB)


@pytest.mark.parametrize(
    ("mode", "compression"),
    [("P", None), ("1", "group4"), ("LA", None), ("YCbCr", None), ("YCbCr", "jpeg"), ("CMYK", "jpeg"), ("LAB", None)],
)
def test_a_tiff_of_any_mode_looks_as_pillow_shows_it(tmp_path, mode, compression):
    CLEAN.convert(mode).save(tmp_path / "a.tif", compression=compression)
    with Image.open(tmp_path / "a.tif") if mode != "YCbCr" else CLEAN.copy() as theirs:
        assert np.abs(pixels(tmp_path / "a.tif") - theirs.convert("RGB")).mean() < (6 if mode == "YCbCr" else 0.5)


def test_premultiplied_alpha_is_undone(tmp_path):
    half = np.full((64, 96, 1), 128, np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", np.dstack([RGB // 2, half]), photometric="rgb", extrasamples=["assocalpha"])
    assert np.abs(pixels(tmp_path / "a.tif") - pixels(np.dstack([RGB, half]))).max() <= 2


@pytest.mark.parametrize(
    ("samples", "options", "cause"),
    [
        (np.zeros((8, 8, 6), np.uint16), {"photometric": "minisblack", "planarconfig": "contig"}, "6 bands"),
        (np.zeros((8, 8), np.uint16), {"photometric": "cfa"}, "camera raw"),
        (np.zeros((8, 8), np.complex64), {}, "kind of TIFF"),
        (np.zeros((5, 8, 8), np.uint8), {"imagej": True, "truncate": True}, "in one page"),
    ],
)
def test_a_tiff_that_is_not_read_says_why(tmp_path, samples, options, cause):
    tifffile.imwrite(tmp_path / "a.tif", samples, **options)
    with pytest.raises(ImageError, match=cause):
        Collection.of(tmp_path).read(0, 8)


@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.webp", "a.gif"])
def test_each_page_is_an_image_that_its_name_finds_again(tmp_path, name):
    first, *rest = map(Image.fromarray, PAGES)
    first.save(tmp_path / name, save_all=True, append_images=rest, lossless=True)
    images = Collection.of(tmp_path)
    assert images.names == [f"{name}#{page}" for page in range(3)]
    assert Collection.of([tmp_path / name]).names == [f"{tmp_path / name}#{page}" for page in range(3)]
    assert frames(tmp_path, every=2).names == [f"{name}#0", f"{name}#2"]
    for page in (2, 0, 1):
        for item in (images.items[page], Collection.of(tmp_path / f"{name}#{page}").items[0]):
            assert np.abs(pixels(item) - PAGES[page]).mean() <= (5 if name == "a.gif" else 0)
    with pytest.raises(ImageError, match="holds 3 images"):
        decode((tmp_path / name).read_bytes())


def test_a_preview_is_no_page(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(RGB[::4, ::4], photometric="rgb", subfiletype=1)
        tiff.write(RGB, photometric="rgb")
    assert Collection.of(tmp_path).names == ["a.tif"] and np.array_equal(pixels(tmp_path / "a.tif"), RGB)
    with pytest.raises(SettingError, match="has none"):
        frames(tmp_path, every=2)


def test_the_pages_that_a_cut_file_lost_get_an_error(tmp_path):
    path = tmp_path / "a.tif"
    with tifffile.TiffWriter(path) as tiff:
        for page in PAGES:
            tiff.write(page, photometric="rgb")
    with tifffile.TiffFile(path) as tiff:
        length = tiff.pages[2].offset
    path.write_bytes(path.read_bytes()[:length])
    images = Collection.of(path)
    assert len(images) == 3 and np.array_equal(pixels(images.items[1]), PAGES[1])
    with pytest.raises(ImageError, match="cut short"):
        images.read(2, 8)
