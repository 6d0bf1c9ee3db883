"""A batch of photos in every form that a scene model reads."""

from dataclasses import dataclass

from torch import Tensor

from hstorch.hso.deep import Tokens
from hstorch.hso.geometry import Keypoints
from hstorch.hso.pixels import Pyramid
from hstorch.runtime.batch import Batch

UNSEEN = -2  # not -1, which pads lists of training photos


@dataclass(frozen=True)
class Shots(Batch):
    points: Keypoints  # (B, N)
    pixels: Pyramid  # (B,)
    tokens: Tokens  # (B,)
    held_out: Tensor  # (B,) the training photo that each one is, whose own traces in the model go unused; or UNSEEN
