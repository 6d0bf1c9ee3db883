"""Generated photos of figures, and an extractor whose tokens know what DINOv2's do: a patch's kind, part and place.

A figure's red and green run from left to right and from top to bottom, and its blue is its kind.
"""

from contextlib import contextmanager

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from hstorch.features.backbone import grid_shape
from hstorch.features.base import Extractor, Features, TokenGrid
from hstorch.images.decoding import Photo

PATCH, ROWS, COLUMNS, DEPTH = 8, 15, 20, 48
TALL, WIDE, RARE = 0, 1, 2
SIZES = {TALL: (3, 7), WIDE: (6, 3), RARE: (5, 5)}  # tokens across and down
FEATURES = {"name": "dinov2", "image_size": PATCH * COLUMNS, "tokens": ROWS * COLUMNS}
SETTINGS = {"dimensions": 24, "iterations": 2, "parts": 3}


def photo(placed, seed=0, shape=(ROWS, COLUMNS)):
    """`placed` has each figure's kind, and its left and top in tokens."""
    random = np.random.default_rng(seed)
    # Blotches as large as a token, so that neither the backdrop nor the photos are all alike.
    pixels = random.integers(0, 256, (*shape, 3)).repeat(PATCH, 0).repeat(PATCH, 1) * [1, 1, 0.1]
    for kind, left, top in placed:
        x1, y1, x2, y2 = box(kind, left, top)
        pixels[y1:y2, x1:x2, 0] = np.linspace(0, 255, x2 - x1)
        pixels[y1:y2, x1:x2, 1] = np.linspace(0, 255, y2 - y1)[:, None]
        pixels[y1:y2, x1:x2, 2] = 120 + 60 * kind
    return pixels.astype(np.uint8)


def box(kind, left, top):
    return tuple(PATCH * value for value in (left, top, left + SIZES[kind][0], top + SIZES[kind][1]))


def collection(count=24, together=False):
    """A tall figure and a wide one in each photo: anywhere, or `together` with the wide one to the right."""
    random, photos = np.random.default_rng(0), []
    for number in range(count):
        left, top = random.integers(1, 9 if together else 7), random.integers(1, 7)
        wide = (left + 5, top + 2) if together else (random.integers(11, 14), random.integers(1, 11))
        if not together and number % 2:
            left, wide = COLUMNS - 3 - left, (COLUMNS - 6 - wide[0], wide[1])
        photos.append(photo([(TALL, left, top), (WIDE, *wide)], number))
    return photos


class Colours(Extractor):
    words, patch = 20, PATCH

    def encode(self, pixels):
        side = pixels.shape[2] // PATCH
        grid = TokenGrid.cat(
            [self.grid(Photo((255 * each).byte(), 1, 1), each.device, (side, side)) for each in pixels]
        )
        return grid.tokens[:, :, : side**2].float(), grid.class_token, None

    def extract(self, photos, device):
        return Features(None, TokenGrid.cat([self.grid(each, device) for each in photos]))

    def grid(self, photo, device, sides=None):
        generator = torch.Generator("cpu").manual_seed(0)
        kinds, waves, axes = (
            torch.randn(rows, DEPTH, generator=generator, device="cpu").to(device) for rows in (5, 2, 2)
        )
        sides = sides or grid_shape(photo.width, photo.height, self.settings.tokens)
        # From each patch's middle. On an edge its blue is that of either side, since a mix would be a third kind.
        pixels = photo.pixels[None].to(device) / 255
        low, high = (sign * F.max_pool2d(sign * pixels[:, 2:], 5, 1, 2) for sign in (-1, 1))
        pixels = torch.cat([pixels[:, :2], high.where(2 * pixels[:, 2:] > low + high, low)], 1)
        place, blue = F.interpolate(pixels, sides, mode="nearest-exact").flatten(2).mT.split([2, 1], 2)
        kind = ((blue[..., 0] * 255 - 60) / 60).round().long().clamp(0, 3)
        detail = torch.where(kind[..., None] > 0, ((place - 0.5) @ waves * 2).sin(), 0.2 * (place @ waves * 40).sin())
        where = torch.cartesian_prod(*(torch.linspace(-0.15, 0.15, side, device=device) for side in sides))
        tokens = F.normalize(kinds[kind] + detail + where @ axes, dim=2)
        shape = torch.tensor([sides], device=device)
        class_token = F.normalize((tokens * (0.01 + (kind > 0))[..., None]).sum(1))
        cell = torch.full_like(shape, 1 / max(sides), dtype=torch.float32)
        tokens = F.pad(tokens, (0, 0, 0, self.settings.tokens - tokens.shape[1]))
        return TokenGrid(tokens[:, None].half(), shape, cell, class_token, None)


@contextmanager
def standing_in():
    """Every model that is learnt or loaded meanwhile gets Colours for its extractor."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hstorch.features.factory._build", lambda settings, model, pretrained: Colours(settings))
        yield


def coco(photos):
    """From the named boxes of each photo, by its path."""
    names = sorted({name for boxes in photos.values() for name, _ in boxes})
    return {
        "images": [{"id": path, "file_name": path} for path in photos],
        "categories": [{"id": name, "name": name} for name in names],
        "annotations": [
            {"image_id": path, "category_id": name, "bbox": [x1, y1, x2 - x1, y2 - y1]}
            for path, boxes in photos.items()
            for name, (x1, y1, x2, y2) in boxes
        ],
    }
