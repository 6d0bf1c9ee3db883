"""Objects seen closely. A crop's class token knows the sort of thing, and the object's `vector` which one it is."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.features.backbone import Backbone
from hstorch.images.collection import Source
from hstorch.images.resizing import resized
from hstorch.runtime.arrays import sent

SIDE = 16  # tokens of a crop, along both sides
LARGEST = 4096  # pixels along the side of a photo that crops are cut from
CLASS_WEIGHT = 1.1  # class tokens vary less than vectors, which are centred


def crops_of(
    source: Source, size: Sequence[int], boxes: Sequence[Sequence[float]], backbone: Backbone, device: torch.device
) -> Tensor:
    """(N, 3, S, S) From 0 to 1: boxes in a photo of that width and height, each stretched to a square."""
    side, longer = SIDE * backbone.patch, max(size)
    smallest = min(max(x2 - x1, y2 - y1, 1) for x1, y1, x2, y2 in boxes)
    pixels = backbone.read(source, min(math.ceil(longer * side / smallest), longer, LARGEST)).pixels
    factor, crops = max(pixels.shape[1:]) / longer, []
    for box in boxes:
        down, across = (
            slice(start := min(max(int(low * factor), 0), length - 1), max(math.ceil(high * factor), start + 1))
            for low, high, length in zip(box[1::-1], box[:1:-1], pixels.shape[1:], strict=True)
        )
        crops.append(resized(pixels[:, down, across], [side, side]))
    return sent(torch.stack(crops), device) / 255


def described(crops: Tensor, vectors: Tensor, backbone: Backbone) -> tuple[Tensor, Tensor]:
    """Descriptors (N, D + V) of unit length and tokens (N, D, SIDE, SIDE), for crops with their vectors (N, V)."""
    passes = [backbone.encode(some) for some in crops.split(8 if crops.is_cpu else 256)]
    tokens, class_token = torch.cat([each[0][:, -1] for each in passes]), torch.cat([each[1] for each in passes])
    return F.normalize(torch.cat([CLASS_WEIGHT * class_token, vectors], 1)), tokens.mT.unflatten(2, (SIDE, SIDE))
