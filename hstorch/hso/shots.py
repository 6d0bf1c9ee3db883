"""A batch of photos in every form that a scene model reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from hstorch.features.points import Extractor, Features
from hstorch.hso.deep import Tokens
from hstorch.hso.geometry import Keypoints, Projection
from hstorch.hso.pixels import Pyramid
from hstorch.images.decoding import Photo
from hstorch.runtime.batch import Batch

UNSEEN = -2  # not -1, which pads lists of training photos


@dataclass(frozen=True)
class Shots(Batch):
    points: Keypoints  # (B, N)
    pixels: Pyramid  # (B,)
    tokens: Tokens  # (B,)
    held_out: Tensor  # (B,) the training photo that each one is, whose own traces in the model go unused; or UNSEEN

    @classmethod
    def unseen(cls, photos: Sequence[Photo], features: Features, extractor: Extractor, projection: Projection) -> Self:
        (points, tokens), device = Tokens.apart(features, extractor), features.valid.device
        pixels, held_out = (
            Pyramid.of(photos, extractor.image_size, device),
            torch.full((len(photos),), UNSEEN, device=device),
        )
        return cls(Keypoints.of(points, projection), pixels, tokens, held_out)
