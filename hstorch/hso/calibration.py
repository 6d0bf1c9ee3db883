"""Limits for each family of anomalies, from good photos scored as if unseen."""

import math
from dataclasses import dataclass
from operator import gt

from torch import Tensor

from hstorch.hso.assessment import FAMILIES, RARE, Assessment
from hstorch.settings.hso import HsoSettings

FAULTY, FAULTY_SHARE = 2.0, 0.1  # a few photos this far above the limit that the others set are faulty
WORTH = 1.4  # a photo is set aside only if that lowers the limits by this factor


@dataclass(frozen=True)
class Calibration:
    limits: list[float]  # for each of FAMILIES, at least 1
    photos: int
    flagged: list[int]  # the photos that would be called anomalous by limits set without them

    @property
    def promised_rate(self) -> float:
        """A new good photo is as likely as any of these to be the oddest, so no lower rate can be promised."""
        return (len(self.flagged) + 1) / (self.photos + 1)


def calibration_scores(assessment: Assessment) -> Tensor:
    """(B, FAMILIES) A stranger is anomalous whatever the limits, which a row of -1 marks."""
    return assessment.scores().masked_fill(assessment.stranger[:, None], -1)


def calibrate(scores: Tensor, learnt_from: int, settings: HsoSettings) -> Calibration:
    """Each limit lies a margin above the highest score, once the wanted rate has paid for the oddest photos.

    Families have their own limits so that a noisy one, such as change under a passing hand, can't deafen the others.
    An absence or an extra instance that none of the `learnt_from` photos showed always raises an alarm, or one photo
    in which a hand hid one object would excuse the loss of any other.
    """
    unheard_of = max(1.0, 0.95 * _surprise(0, learnt_from))
    ceilings = [unheard_of if family in ("missing", "duplicate") else math.inf for family in FAMILIES]
    rows, families = scores.tolist(), range(len(FAMILIES))

    def limits(kept: list[int]) -> list[float]:
        highest = (max((rows[photo][family] for photo in kept), default=0.0) for family in families)
        return [min(max(1.0, settings.margin * score), most) for score, most in zip(highest, ceilings, strict=True)]

    def without_oddest(kept: list[int], count: int) -> list[int]:
        """What is left after the best way to set `count` photos aside from the top of one family."""
        ranked = (sorted(kept, key=lambda photo: rows[photo][family]) for family in families)
        return min((each[:-count] for each in ranked), key=lambda rest: math.prod(limits(rest)))

    kept = [photo for photo, row in enumerate(rows) if row[0] >= 0 and not any(map(gt, row, ceilings))]
    for family in families:
        ranked = sorted(kept, key=lambda photo: rows[photo][family])
        for count in range(math.ceil(FAULTY_SHARE * len(kept)) * (len(kept) > 3), 0, -1):
            if rows[ranked[-count]][family] > FAULTY * limits(ranked[:-count])[family]:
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
    highest = {max(kept, key=lambda photo: rows[photo][family]) for family in families if kept}
    alone = {top for top in highest if any(map(gt, rows[top], limits([photo for photo in kept if photo != top])))}
    return Calibration(limits(kept), len(rows), sorted(set(range(len(rows))) - set(kept) | alone))


def absence_is_noticed(share: float, photos: int, calibration: Calibration) -> bool:
    """Whether an object that was found in `share` of the training photos raises an alarm if it alone is missing."""
    return _surprise((1 - share) * photos, photos) > calibration.limits[FAMILIES.index("missing")]


def _surprise(times: float, photos: int) -> float:
    return -math.log((times + 0.5) / (photos + 1)) / RARE
