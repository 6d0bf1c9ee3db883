"""Photos as data URIs, small enough together that a report can be mailed."""

import base64
import io
import math
from collections.abc import Sequence

from PIL import Image

from hstorch.images.decoding import Photo
from hstorch.runtime.arrays import to_numpy

MAX_SIDE = 1024


def to_pillow(photo: Photo) -> Image.Image:
    return Image.fromarray(to_numpy(photo.pixels.permute(1, 2, 0)))


def data_uri(image: Image.Image, kind: str = "jpeg") -> str:
    buffer = io.BytesIO()
    image.save(buffer, kind, quality=78)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def photo_uri(photo: Photo | None, characters: float = math.inf) -> str | None:
    """As large as fits into so many characters."""
    if photo is None:
        return None
    image = to_pillow(photo)
    image.thumbnail((MAX_SIDE, MAX_SIDE))
    while len(uri := data_uri(image)) > characters and max(image.size) > 32:
        side = int(0.8 * max(image.size))
        image.thumbnail((side, side))
    return uri


def square_around(box: Sequence[float], margin: float = 0.06) -> str:
    """An SVG viewBox."""
    x1, y1, x2, y2 = box
    side = max(x2 - x1, y2 - y1, 1) * (1 + 2 * margin)
    return f"{(x1 + x2 - side) / 2:.1f} {(y1 + y2 - side) / 2:.1f} {side:.1f} {side:.1f}"
