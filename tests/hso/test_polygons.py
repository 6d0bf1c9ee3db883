from types import SimpleNamespace

import numpy as np

from hstorch.hso.explain.polygons import filled, outline_of
from hstorch.images.masks import decode


def test_pieces_and_holes_are_kept_and_what_leaves_the_photo_is_cut_off():
    cells = np.random.default_rng(0).random((12, 16)) > 0.4
    photo = SimpleNamespace(width=9 * 12, height=9 * 8)
    mask = decode(filled([(outline_of(cells) - (2 + 2j)) / 12], photo)[0])
    assert (mask[4::9, 4::9] == cells[2:10, 2:14]).all()
    assert (mask == cells[2:10, 2:14].repeat(9, 0).repeat(9, 1)).mean() > 0.85  # but for the corners
    assert filled([outline_of(cells) + 2, outline_of(cells > 1)], photo) == [None, None]
