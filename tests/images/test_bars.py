"""The bars of a padded photo, and margins that are none."""

import io

import numpy as np
import pytest
from PIL import Image
from skimage import data

from hstorch.images.bars import picture_boxes
from hstorch.images.decoding import Photo
from hstorch.runtime.arrays import CPU

CAT = data.chelsea()[:300, :400]


def box_of(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=90)
    return picture_boxes([Photo.read(file.getvalue(), 320)], CPU)[0]


@pytest.mark.parametrize("level", [0, 255])
@pytest.mark.parametrize(("left", "top"), [(96, 0), (0, 48)])
def test_bars_are_cut_off(level, left, top):
    padded = np.pad(CAT, [(top, top), (left, left), (0, 0)], constant_values=level)
    assert box_of(padded) == pytest.approx([left, top, left + 400, top + 300], abs=6)


def test_a_backdrop_is_no_bar():
    y, x = np.indices((300, 400))
    disc = np.where((np.hypot(y - 150, x - 200) < 152)[..., None], CAT, 0)  # which reaches the top and the bottom
    card = np.pad(CAT[50:-50, 50:-50], [(50, 50), (50, 50), (0, 0)])
    for pixels in (CAT, disc, card, 0 * CAT):
        assert box_of(pixels) == [0, 0, 400, 300]
