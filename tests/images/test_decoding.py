import io
import struct
import sys
import zlib

import numpy as np
import pillow_heif
import pytest
import tifffile
import torch
from PIL import ExifTags, Image, ImageCms, ImageOps

from hstorch.errors import ImageError
from hstorch.images.collection import Collection
from hstorch.images.decoding import Photo, decode
from hstorch.images.demo import photograph
from hstorch.images.formats import MAX_PIXELS
from hstorch.images.listing import DRAWN
from hstorch.images.profiles import adobe_rgb

SIZE = 96
CLEAN = photograph("astronaut").resize((180, 120))
Turn = Image.Transpose
# What a camera stores under each tag.
STORED = {
    2: Turn.FLIP_LEFT_RIGHT,
    3: Turn.ROTATE_180,
    4: Turn.FLIP_TOP_BOTTOM,
    5: Turn.TRANSPOSE,
    6: Turn.ROTATE_90,
    7: Turn.TRANSVERSE,
    8: Turn.ROTATE_270,
}


def difference(image, twin=CLEAN):
    """The mean difference in levels from the twin, whose size it must have."""
    ours, theirs = Photo.read(image, SIZE), Photo.read(twin, SIZE)
    assert (ours.width, ours.height, ours.pixels.dtype) == (theirs.width, theirs.height, torch.uint8)
    return float((ours.pixels.cpu().float() - theirs.pixels).abs().mean())


def tagged(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("suffix", "zoom"), [("jpg", 1), ("jpg", 5), ("png", 1), ("tif", 1), ("webp", 1)])
def test_every_exif_orientation_comes_upright(tmp_path, orientation, suffix, zoom):
    upright, path = CLEAN.resize((180 * zoom + 1, 120 * zoom)), tmp_path / f"a.{suffix}"
    stored = upright.transpose(STORED[orientation]) if orientation > 1 else upright
    stored.save(path, exif=tagged(orientation), **({} if suffix == "tif" else {"quality": 95}))
    assert difference(path, upright) < 3
    with Image.open(path) as opened:
        assert difference(opened, upright) < 3


@pytest.mark.parametrize(
    ("name", "mode", "options", "tolerance"),
    [
        ("a.JPG", "RGB", {"quality": 95}, 3),
        ("a.jpeg", "RGB", {"progressive": True, "quality": 95}, 3),
        ("a.jpg", "CMYK", {"quality": 95}, 3),
        ("a.tif", "CMYK", {}, 0),
        ("a.jpg", "RGB", {"format": "png"}, 0),
        ("a.png", "P", {}, 4),
        ("a.png", "RGBA", {}, 0),
        ("a.webp", "RGB", {"lossless": True}, 0),
        ("a.tiff", "RGB", {"compression": "tiff_lzw"}, 0),
        ("a.bmp", "RGB", {}, 0),
        ("a.gif", "RGB", {}, 4),
        ("a.avif", "RGB", {"quality": 90, "speed": 10}, 3),
        ("a.jp2", "RGB", {}, 0),
        ("a.ppm", "RGB", {}, 0),
    ],
)
def test_a_format_gives_its_clean_twin(tmp_path, name, mode, options, tolerance):
    CLEAN.convert(mode).save(tmp_path / name, **options)
    assert difference(tmp_path / name) <= tolerance


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.pgm"])
@pytest.mark.parametrize("bits", [8, 10, 12, 16])
def test_grey_is_not_clipped(tmp_path, name, bits):
    grey = np.asarray(CLEAN.convert("L"))
    Image.fromarray(grey if bits == 8 else (grey / 255 * (2**bits - 1)).round().astype(np.uint16)).save(tmp_path / name)
    assert difference(tmp_path / name, CLEAN.convert("L").convert("RGB")) == 0


def test_8_bits_in_16_and_a_tiff_whose_zero_is_white(tmp_path):
    grey = np.asarray(CLEAN.convert("L")).astype(np.uint16)
    Image.fromarray(grey).save(tmp_path / "a.png")
    tifffile.imwrite(tmp_path / "a.tif", 65535 - 257 * grey, photometric="miniswhite")
    assert [difference(tmp_path / name, CLEAN.convert("L").convert("RGB")) for name in ("a.png", "a.tif")] == [0, 0]


@pytest.mark.parametrize("name", ["a.png", "a.webp"])
@pytest.mark.parametrize("tags", [b"garbage and more of it", b"II*\x00\x08"])
def test_damaged_tags_do_not_cost_the_picture(tmp_path, name, tags):
    CLEAN.save(tmp_path / name, exif=b"Exif\x00\x00" + tags, lossless=True)
    assert difference(tmp_path / name) == 0


def test_the_colour_under_transparent_pixels_does_not_show(tmp_path):
    rgba = np.array(CLEAN.convert("RGBA"))
    rgba[:, :90, 3], rgba[:, 90:100, 3] = 0, 100
    Image.fromarray(rgba).save(tmp_path / "a.png")
    pixels = decode(tmp_path / "a.png")
    assert (pixels[:, :, :90] == 255).all()
    assert torch.equal(pixels[:, :, 100:], decode(CLEAN)[:, :, 100:])
    assert torch.equal(pixels, decode(rgba))
    Image.fromarray(np.uint16([[257, 5140, 65535]])).save(tmp_path / "b.png", transparency=257)
    assert decode(tmp_path / "b.png")[0].tolist() == [[255, 20, 255]]


@pytest.mark.parametrize("ink", [0, 255])
def test_a_shape_shows_on_a_transparent_ground(tmp_path, ink):
    rgba = np.full((20, 30, 4), ink, np.uint8)
    rgba[..., 3] = 0
    rgba[5:15, 5:25, 3] = 255
    Image.fromarray(rgba).save(tmp_path / "a.png")
    assert np.array_equal(decode(tmp_path / "a.png")[0], np.where(rgba[..., 3], ink, 255 - ink))


def exif_with(*entries):
    """From (tag, type, count, four bytes), with no check that they fit."""
    table = b"".join(struct.pack("<HHI4s", *entry) for entry in entries)
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries)) + table + bytes(4)


@pytest.mark.parametrize(
    "entries",
    [
        [(0x0112, 3, 1, b"\6"), (0x011A, 2, 3, b"72")],  # a resolution as text
        [(0x010F, 11, 1, struct.pack("<f", 1.5)), (0x0112, 3, 1, b"\6")],  # a maker as a float
        [(0x0112, 2, 2, b"6")],
        [(0x0112, 1, 1, b"\6")],
    ],
)
def test_a_mistyped_tag_does_not_cost_the_picture_or_its_turn(tmp_path, entries):
    CLEAN.transpose(STORED[6]).save(tmp_path / "a.jpg", exif=exif_with(*entries), quality=95)
    assert difference(tmp_path / "a.jpg") < 3


def in_profile(profile):
    srgb, target = ImageCms.createProfile("sRGB"), io.BytesIO(profile)
    return ImageCms.profileToProfile(CLEAN, srgb, target, ImageCms.Intent.RELATIVE_COLORIMETRIC)


@pytest.mark.parametrize("suffix", ["png", "tif", "webp"])
def test_a_colour_profile_is_converted_to_srgb(tmp_path, suffix):
    wide, path = in_profile(adobe_rgb()), tmp_path / f"a.{suffix}"
    wide.save(path, icc_profile=adobe_rgb(), lossless=True)
    assert difference(path) < 0.5 < 2 < difference(np.asarray(wide))


def test_adobe_rgb_that_only_a_cameras_tags_state_is_converted(tmp_path):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.IFD.Interop] = {ExifTags.Interop.InteropIndex: "R03"}
    wide = Image.fromarray(np.asarray(in_profile(adobe_rgb())))
    wide.save(tmp_path / "a.jpg", exif=exif, quality=100, subsampling=0)
    assert difference(tmp_path / "a.jpg") < 1


@pytest.mark.parametrize("profile", [ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(), b"broken"])
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_a_profile_of_srgb_or_a_broken_one_changes_nothing(tmp_path, profile, mode):
    CLEAN.convert(mode).save(tmp_path / "a.png", icc_profile=profile)
    assert difference(tmp_path / "a.png", CLEAN.convert(mode)) == 0


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.NEF", "tiff", "camera raw"),
        ("a.exr", b"v/1\1", r"\.exr files are not read"),
        ("a.jpg", b"8BPS" + bytes(40), "not an image in a format that is read"),
    ],
)
def test_a_kind_that_is_not_read_is_named_and_not_called_damaged(tmp_path, name, content, cause):
    CLEAN.save(tmp_path / name, content) if content == "tiff" else (tmp_path / name).write_bytes(content)
    images = Collection.of(tmp_path)
    assert images.names == [name]
    with pytest.raises(ImageError, match=cause) as caught:
        images.read(0, SIZE)
    assert "damaged" not in str(caught.value)


def test_a_drawn_copy_is_refused(tmp_path):
    CLEAN.save(tmp_path / "a.jpg", comment=DRAWN)
    with pytest.raises(ImageError, match="give the original"):
        Photo.read(tmp_path / "a.jpg", SIZE)


def test_heic_is_read_upright_with_the_extra_and_names_it_without(tmp_path, monkeypatch):
    path = tmp_path / "a.HEIC"
    pillow_heif.from_bytes("RGB", (120, 180), CLEAN.transpose(STORED[6]).tobytes()).save(
        path, quality=90, exif=tagged(6).tobytes()
    )
    assert difference(path) < 3
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(ImageError, match="heif extra"):
        Photo.read(path, SIZE)


def test_arrays_and_tensors_equal_the_file(tmp_path, device):
    CLEAN.save(tmp_path / "a.jpg")
    with Image.open(tmp_path / "a.jpg") as opened:
        array = np.array(opened)
    last = torch.from_numpy(array).to(device)
    first = last.permute(2, 0, 1).contiguous()
    for image in (array, array / 255, array.transpose(2, 0, 1), array[::-1].copy()[::-1]):
        assert difference(image, tmp_path / "a.jpg") == 0
    for image in (last, first, first / 255, (first / 255).double().requires_grad_()):
        assert Photo.read(image, SIZE).pixels.device.type == device.type
        assert difference(image, tmp_path / "a.jpg") <= (0 if device.type == "cpu" else 0.5)


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (np.linspace(-2.1, 2.6, 300).reshape(3, 10, 10), "without normalisation"),
        (np.full((8, 8), np.nan), "between 0 and 1"),
        (np.zeros((8, 8), np.int32), "uint8"),
        (np.zeros((8, 8, 5), np.uint8), "shape"),
        (np.zeros((0, 8, 3), np.uint8), "shape"),
        (7, "must be a path"),
    ],
)
def test_what_is_not_an_image_is_refused(image, cause):
    with pytest.raises(ImageError, match=cause):
        Photo.read(image, SIZE)


@pytest.mark.parametrize("size", [(8000, 6000), (9000, 300), (40, 30), (1, 1), (1, 3000)])
def test_any_size_fits_and_keeps_its_own(tmp_path, size):
    small = CLEAN.convert("L").resize((40, 30))
    small.resize(size, Image.Resampling.NEAREST).save(tmp_path / "a.jpg", quality=90)
    photo = Photo.read(tmp_path / "a.jpg", SIZE)
    assert (photo.width, photo.height, max(photo.pixels.shape[1:])) == (*size, SIZE)
    if size == (8000, 6000):
        twin = Photo.read(small.resize((800, 600), Image.Resampling.NEAREST), SIZE)
        assert (photo.pixels.float() - twin.pixels).abs().mean() < 1.5


@pytest.mark.filterwarnings("error")
def test_a_phones_200_megapixels_are_read_and_pillows_limit_is_left_as_it_was(tmp_path):
    limit = Image.MAX_IMAGE_PIXELS
    Image.new("L", (16320, 12240), 90).save(tmp_path / "a.jpg")
    assert Photo.read(tmp_path / "a.jpg", SIZE).width == 16320
    assert limit == Image.MAX_IMAGE_PIXELS


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [23_000, 100_000])
def test_past_the_limit_the_header_alone_is_refused(tmp_path, side):
    buffer = io.BytesIO()
    CLEAN.save(buffer, "png")
    png = buffer.getvalue()
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    (tmp_path / "a.png").write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
    with pytest.raises(ImageError, match=f"more than {MAX_PIXELS:,} pixels"):
        Photo.read(tmp_path / "a.png", SIZE)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "bmp", "gif", "avif"])
@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.9])
def test_a_cut_file_is_an_error(tmp_path, suffix, share):
    path = tmp_path / f"a.{suffix}"
    ImageOps.scale(CLEAN, 3 if suffix == "jpg" else 1).save(path)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ImageError, match=r"\w" if share else "empty"):
        Photo.read(path, SIZE)


def test_postscript_under_a_photos_name_is_not_run(tmp_path):
    CLEAN.save(tmp_path / "a.jpg", "eps")
    with pytest.raises(ImageError, match="not an image"):
        Photo.read(tmp_path / "a.jpg", SIZE)
