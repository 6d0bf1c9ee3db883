"""Whether a photo can be judged at all."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.anomaly.bank import FAR, TokenMatches
from hstorch.anomaly.check import Check, Evidence, Region, Seen
from hstorch.anomaly.tokens import Memory
from hstorch.images.pixels import Pixels
from hstorch.ops.constants import values_on
from hstorch.ops.filters import blur
from hstorch.ops.selection import kth_least
from hstorch.ops.statistics import median_of
from hstorch.runtime.arrays import lazily

CLIPPED = 0.2  # of the photo, beyond the usual share
FAINT = math.log(4)  # less contrast than usual
BLURRED = math.log(1.8)  # less fine detail, for the same coarse detail
OTHER_SCENE = 0.35  # cosine distance of the median token from the bank, beyond the usual one


class HasQuality(Protocol):
    @property
    def quality(self) -> Tensor: ...


class HasMatches(Protocol):
    @property
    def matches(self) -> TokenMatches: ...


def measure_quality(pixels: Pixels, inside: Tensor) -> Tensor:
    """(B, 4) The shares of white and of black, and minus the logs of contrast and of sharpness, `inside` (B, S, S)."""
    image = pixels.pyramid.atlas[:, :, : pixels.pyramid.size]
    weight = F.normalize(inside.flatten(1)[..., None].float(), p=1, dim=1)

    def means(*values: Tensor) -> Tensor:
        return (torch.stack(values, 1).flatten(2).float() @ weight)[..., 0]

    grey, brightest = image.mean(1), image.amax(1)
    soft, softer = blur(grey, 1.0), blur(grey, 3.0)
    white, black, level = means(brightest > 0.98, brightest < 0.02, grey).unbind(1)
    bands = (grey - level[:, None, None]).square_(), (grey - soft).square_(), (soft - softer).square_()
    contrast, fine, coarse = ((means(*bands) + 1e-8).log() / 2).unbind(1)
    return torch.stack([white, black, -contrast, coarse - fine], 1)


def is_blank(quality: Tensor) -> bool:
    """Whether its contrast is under half a grey level."""
    return bool(quality[2] > math.log(2 * 255))


def unjudged(score: Tensor, text: Callable[[int], str]) -> Evidence:
    scores = lazily(score)
    return Evidence(score, lambda row, _: [Region("unjudged", (), None, text(row), float(scores()[row]))])


class QualityCheck(Check[Seen]):
    def ceiling(self) -> float:
        """Or a few black frames among the good photos would make a black frame fit to be judged."""
        return 3.0


@dataclass(frozen=True)
class Exposure(QualityCheck[HasQuality]):
    name = "exposure"

    usual: Tensor  # (4,) as measure_quality gives

    def __call__(self, seen: HasQuality) -> Evidence:
        units = values_on((CLIPPED, CLIPPED, FAINT), self.usual.device, self.usual.dtype)
        excess = (seen.quality - self.usual)[:, :3].relu() / units
        worst, texts = lazily(excess.argmax(1)), ("overexposed", "too dark, or partly black", "blank, or too faint")
        return unjudged(
            excess.amax(1), lambda row: f"the photo is {texts[worst()[row]]}; check the light and the camera"
        )


@dataclass(frozen=True)
class Focus(QualityCheck[HasQuality]):
    name = "focus"

    usual: Tensor

    def __call__(self, seen: HasQuality) -> Evidence:
        score = (seen.quality - self.usual)[:, 3].relu() / BLURRED
        return unjudged(score, lambda _: "the photo is blurred; check the focus, and that the camera keeps still")


@dataclass(frozen=True)
class OtherScene(QualityCheck[HasMatches]):
    name = "scene"
    memory: Memory

    def __call__(self, seen: HasMatches) -> Evidence:
        usual, distance = self.memory.usual[:, 0], kth_least(seen.matches.anywhere, self.memory.rank)
        excess = median_of(distance, distance < FAR, 1) - median_of(usual.flatten(), usual.flatten() < FAR)
        return unjudged(
            excess.relu() / OTHER_SCENE, lambda _: "the photo is of another scene, or the camera has been moved"
        )


def other_scenes(own: TokenMatches) -> Tensor:
    """(V,) From the matches of the bank's own views: those of another scene than the most typical one."""
    distance = median_of(own.anywhere, own.anywhere < FAR, 2)  # 0 from those that are held out for it
    compared = (own.anywhere < FAR).any(2)
    nearest = distance.masked_fill(~compared, FAR).amin(1).median()
    return distance[:, median_of(distance, compared, 0).argmin()] > nearest + OTHER_SCENE


QUALITY_CHECKS = (Exposure.name, Focus.name, OtherScene.name)
