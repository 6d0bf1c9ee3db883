"""A limit for each check, from good photos scored as if unseen."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from operator import gt

import torch
from torch import Tensor

from hstorch.settings.hso import HsoSettings

FAULTY, FAULTY_SHARE = 2.0, 0.1  # a few photos this far above the limit that the others set are faulty
WORTH = 1.4  # a photo is set aside only if that lowers the limits by this factor


@dataclass(frozen=True)
class Calibration:
    limits: dict[str, float]  # by check, at least 1
    photos: int
    flagged: list[int]  # the photos that would be called anomalous by limits set without them

    @property
    def promised_rate(self) -> float:
        """A new good photo is as likely as any of these to be the oddest, so no lower rate can be promised."""
        return (len(self.flagged) + 1) / (self.photos + 1)


def calibrate(scores: Mapping[str, Tensor], highest: Mapping[str, float], settings: HsoSettings) -> Calibration:
    """Each limit lies a margin above the highest score, once the wanted rate has paid for the oddest photos.

    `scores` (P,) and the `highest` limits are by check, and -1 marks a photo of another scene. Checks have their own
    limits so that a noisy one, such as change under a passing hand, can't deafen the others.
    """
    ceilings = [highest[name] for name in scores]
    rows, checks = torch.stack(list(scores.values()), 1).tolist(), range(len(scores))

    def limits(kept: list[int]) -> list[float]:
        tops = (max((rows[photo][check] for photo in kept), default=0.0) for check in checks)
        return [min(max(1.0, settings.margin * score), most) for score, most in zip(tops, ceilings, strict=True)]

    def without_oddest(kept: list[int], count: int) -> list[int]:
        """What is left after the best way to set `count` photos aside from the top of one check."""
        ranked = (sorted(kept, key=lambda photo: rows[photo][check]) for check in checks)
        return min((each[:-count] for each in ranked), key=lambda rest: math.prod(limits(rest)))

    kept = [photo for photo, row in enumerate(rows) if row[0] >= 0 and not any(map(gt, row, ceilings))]
    for check in checks:
        ranked = sorted(kept, key=lambda photo: rows[photo][check])
        for count in range(math.ceil(FAULTY_SHARE * len(kept)) * (len(kept) > 3), 0, -1):
            if rows[ranked[-count]][check] > FAULTY * limits(ranked[:-count])[check]:
                kept = ranked[:-count]
                break
    fewest = len(kept) + 1 - math.floor(settings.false_alarm_rate * (len(rows) + 1))
    while (spare := len(kept) - max(fewest, 1)) > 0:
        options = [(count, without_oddest(kept, count)) for count in range(1, min(spare, 8) + 1)]
        before = math.prod(limits(kept))
        gain, rest = max(((before / math.prod(limits(rest))) ** (1 / count), rest) for count, rest in options)
        if gain < WORTH ** (1 / spare):
            break
        kept = rest
    tops = {max(kept, key=lambda photo: rows[photo][check]) for check in checks if kept}
    alone = {top for top in tops if any(map(gt, rows[top], limits([photo for photo in kept if photo != top])))}
    return Calibration(
        dict(zip(scores, limits(kept), strict=True)), len(rows), sorted(set(range(len(rows))) - set(kept) | alone)
    )
