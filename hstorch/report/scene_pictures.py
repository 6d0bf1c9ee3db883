"""The pictures of a scene's report that are no photos."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from hstorch.drawing.pictures import data_uri
from hstorch.hso.model import SceneModel
from hstorch.hso.results import WatchedArea
from hstorch.runtime.arrays import to_numpy

AREA_SIDE = 320
MAP_SIDE = 96
MAP_LEVELS = 32
UNWATCHED, OUTSIDE = (255, 170, 0), (128, 128, 128)


def template(model: SceneModel, number: int) -> str:
    """For an object that no photo on the page shows."""
    pixels = model.scene.appearance.template[number].clamp(0, 1).permute(1, 2, 0) * 255
    return data_uri(Image.fromarray(to_numpy(pixels.byte())))


def grey_map(scores: NDArray[np.float32]) -> tuple[str, float]:
    """A picture, and the score that white stands for. The page colours it, by the threshold that it shows."""
    picture = Image.fromarray(scores)
    picture.thumbnail((MAP_SIDE, MAP_SIDE))
    small = np.asarray(picture).clip(0)
    levels = (small / max(small.max(), 1e-6) * (MAP_LEVELS - 1)).round()
    grey = Image.fromarray((levels * 255 / (MAP_LEVELS - 1)).round().astype(np.uint8))
    return data_uri(grey, "png"), round(float(scores.max()), 4)


def tinted(area: WatchedArea) -> str:
    pixels = to_numpy(area.picture.permute(1, 2, 0)).astype(np.float32)
    inside, watched = to_numpy(area.inside), to_numpy(area.watched)
    rows, columns = np.indices(inside.shape) * AREA_SIDE // max(inside.shape)
    stripes = np.where(((rows + columns) % 14 < 7)[..., None], UNWATCHED, 0)  # two colours show on any object
    pixels = np.where((inside & ~watched)[..., None], pixels + 0.6 * (stripes - pixels), pixels)
    pixels = np.where(inside[..., None], pixels, pixels + 0.85 * (OUTSIDE - pixels))
    picture = Image.fromarray(pixels.astype(np.uint8))
    picture.thumbnail((AREA_SIDE, AREA_SIDE))
    return data_uri(picture)
