"""Edge points at 4 orientations and 6 scales, which are the 24 words of the rule paper's section 6.1."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from kornia.filters import spatial_gradient

from hstorch.features.base import PointExtractor, PointFeatures
from hstorch.images.canvas import Canvas
from hstorch.images.decoding import Photo
from hstorch.ops.filters import blur
from hstorch.ops.selection import top_k

ORIENTATIONS = 4
SIGMAS = tuple(2 ** (step / 2) for step in range(1, 7))  # pixels
SPACING = 4.0  # one point to a cell of this many sigmas


class Edges(PointExtractor):
    """The scale is part of the word, so the points have no size of their own."""

    words = ORIENTATIONS * len(SIGMAS)

    def points(self, photos: Sequence[Photo], device: torch.device) -> PointFeatures:
        canvas = Canvas.of(photos, self.image_size, device)
        grey, steps = canvas.grey(), torch.arange(canvas.size, device=device)
        inside = (steps < canvas.extent[:, :1])[:, None] & (steps < canvas.extent[:, 1:])[..., None]
        found = []
        for scale, sigma in enumerate(SIGMAS):
            dx, dy = spatial_gradient(blur(grey, sigma)[:, None], "diff")[:, 0].unbind(1)
            # Times sigma, a step is equally strong at every scale.
            strength, pixel = F.max_pool2d(
                torch.hypot(dx, dy) * (sigma * inside), round(SPACING * sigma), ceil_mode=True, return_indices=True
            )
            pixel = pixel.flatten(1)
            angle = torch.atan2(dy.flatten(1).gather(1, pixel), dx.flatten(1).gather(1, pixel))
            word = scale * ORIENTATIONS + (angle * (ORIENTATIONS / math.pi)).round().long() % ORIENTATIONS
            # Each scale has a like share of the points, or the finest would take them all.
            strength, best = top_k(strength.flatten(1), math.ceil(self.max_points / len(SIGMAS)))
            found.append((strength, pixel.gather(1, best), word.gather(1, best)))

        strength, pixel, word = (torch.cat(column, 1) for column in zip(*found, strict=True))
        strength, best = strength.sort(descending=True, stable=True)
        pixel, word = pixel.gather(1, best), word.gather(1, best)
        xy = (torch.stack([pixel % canvas.size, pixel // canvas.size], 2) + 0.5) / canvas.size
        none, one_hot = torch.zeros_like(strength), torch.eye(self.words, device=device)[word]
        return PointFeatures(xy, none, none, one_hot, strength > self.settings.contrast)[:, : self.max_points]
