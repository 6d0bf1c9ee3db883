"""A batch that is read for a GPU, against each photo as a CPU reads it."""

import io

import numpy as np
import pytest
import torch
from PIL import Image
from pretend_gpu import any_gpu
from skimage import data

from hstorch.errors import ImageError
from hstorch.images.collection import Source
from hstorch.images.decoding import Photo, Sizes, on_host
from hstorch.images.levels import Levels
from hstorch.images.listing import DRAWN
from hstorch.images.profiles import adobe_rgb
from hstorch.images.reading import read_onto
from hstorch.images.resizing import resized, resized_each
from hstorch.runtime.arrays import sent
from hstorch.runtime.devices import resolve_device

END = b"\xff\xd9"
CAT = Image.fromarray(data.chelsea())


def saved(image=CAT, kind="JPEG", **options):
    image.save(file := io.BytesIO(), kind, quality=90, **options)
    return file.getvalue()


@pytest.mark.parametrize("damaged", [False, True])
@pytest.mark.parametrize("exact", [False, True])
def test_each_file_gives_the_same_photo_or_the_same_error(exact, damaged, tmp_path):
    (turned := Image.Exif())[0x0112] = 6
    (tmp_path / "cat.jpg").write_bytes(saved())
    options = [
        {"progressive": True},
        {"exif": turned},
        {"icc_profile": adobe_rgb()},
        {"keep_rgb": True},
        {"comment": DRAWN},
    ]
    images = [saved(**each) for each in options] + [saved(CAT.convert(mode)) for mode in ("L", "CMYK")]
    images += [saved(progressive=True)[:3000] + END, saved()[: saved().index(b"\xff\xda") + 12] + END]
    images += [saved()[:9000], saved(kind="PNG"), np.asarray(CAT), tmp_path / "cat.jpg", tmp_path / "gone.jpg"]
    images += [saved().replace(b"\xff\xc4", b"\xff\xe5")] * damaged  # without its Huffman tables
    with any_gpu():
        sources = [Source.of(0, "", each) for each in images]
        read = read_onto(resolve_device("cuda"), sources, Sizes(320), Levels(), exact)
        read = [on_host([each])[0] if isinstance(each, Photo) else each for each in read]
    for image, ours in zip(images, read, strict=True):
        if isinstance(ours, ImageError):
            with pytest.raises(ImageError) as error:
                Photo.read(image, 320)
            assert str(error.value) == str(ours)
        else:
            theirs = Photo.read(image, 320)
            difference = (ours.pixels.float() - theirs.pixels).abs()
            assert (ours.width, ours.height) == (theirs.width, theirs.height)
            assert difference.max() <= 1 if exact else difference.mean() < 1


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_images_of_mixed_shapes_are_resized_together_as_each_is_alone(precision, monkeypatch):
    monkeypatch.setenv("HSTORCH_PRECISION", precision)
    images = [
        torch.tensor(np.asarray(CAT.resize(size))).permute(2, 0, 1) for size in [(90, 61), (33, 70), (5, 1), (8, 8)]
    ]
    shapes = [(20, 31), (100, 40), (3, 2), (8, 8)]
    with any_gpu():
        found = [each.cpu() for each in resized_each([each.to("cuda") for each in images], shapes)]
    for ours, image, shape in zip(found, images, shapes, strict=True):
        difference = (ours.float() - resized(image, shape)).abs()
        assert ours.shape[1:] == shape and difference.max() <= 2 and difference.mean() < 0.1  # each axis is rounded


def test_a_large_tensor_is_shrunk_to_a_thumbnail():
    pixels = torch.tensor(np.asarray(CAT.resize((6000, 900)))).permute(2, 0, 1)
    with any_gpu():
        small = resized(pixels.to("cuda"), (5, 32)).cpu()
    assert (small.float() - resized(pixels, (5, 32))).abs().max() <= 4


@pytest.mark.skipif(not torch.cuda.is_available(), reason="only a real GPU has a queue")
def test_a_pinned_batch_may_be_refilled_at_once():
    batch, device = torch.ones(2**20, pin_memory=True), resolve_device("cuda")
    torch.cuda._sleep(10**9)
    there = sent(batch, device)
    batch.zero_()
    assert there.all()
