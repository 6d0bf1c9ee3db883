"""Limits for each family of anomalies, from good photos scored as if unseen."""

import math
from dataclasses import dataclass
from operator import gt, itemgetter

from torch import Tensor

from hstorch.hso.assessment import RARE, Assessment
from hstorch.settings.hso import HsoSettings

WORTH = 1.4  # a photo is set aside only if that lowers the limits by this factor


@dataclass(frozen=True)
class Calibration:
    limits: list[float]  # for each of FAMILIES, at least 1
    photos: int
    flagged: int  # good photos that would be called anomalous by limits set without them

    @property
    def promised_rate(self) -> float:
        """A new good photo is as likely as any of these to be the oddest, so no lower rate can be promised."""
        return (self.flagged + 1) / (self.photos + 1)


def calibration_scores(assessment: Assessment) -> Tensor:
    """(B, FAMILIES) A stranger is anomalous whatever the limits, which a row of -1 marks."""
    return assessment.scores().masked_fill(assessment.stranger[:, None], -1)


def calibrate(scores: Tensor, settings: HsoSettings) -> Calibration:
    """Each limit lies a margin above the highest score, once the wanted rate has paid for the oddest photos.

    Families have their own limits so that a noisy one, such as change under a passing hand, can't deafen the others.
    """
    rows = [row for row in scores.tolist() if row[0] >= 0]

    def limits(kept: list[list[float]]) -> list[float]:
        return [max(1.0, settings.margin * max(column)) for column in zip([0.0] * scores.shape[1], *kept, strict=True)]

    def oddest(kept: list[list[float]], count: int) -> list[list[float]]:
        """What is left after the best way to set `count` photos aside from the top of one family."""
        ranked = (sorted(kept, key=itemgetter(family)) for family in range(scores.shape[1]))
        return min((each[:-count] for each in ranked), key=lambda rest: math.prod(limits(rest)))

    while (spare := math.floor(settings.false_alarm_rate * (len(scores) + 1)) - 1 - (len(scores) - len(rows))) > 0:
        options = [(count, oddest(rows, count)) for count in range(1, min(spare, 8) + 1)]
        before = math.prod(limits(rows))
        gain, rest = max(((before / math.prod(limits(rest))) ** (1 / count), rest) for count, rest in options)
        if gain < WORTH ** (1 / spare):
            break
        rows = rest
    highest = {max(range(len(rows)), key=column.__getitem__) for column in zip(*rows, strict=True)}
    alone = sum(any(map(gt, rows[row], limits(rows[:row] + rows[row + 1 :]))) for row in highest)
    return Calibration(limits(rows), len(scores), len(scores) - len(rows) + alone)


def absence_is_noticed(share: float, photos: int, calibration: Calibration) -> bool:
    """Whether an object that was found in `share` of the training photos raises an alarm if it alone is missing."""
    return -math.log(((1 - share) * photos + 0.5) / (photos + 1)) / RARE > calibration.limits[0]
