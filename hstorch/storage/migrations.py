"""Brings the content of an older checkpoint up to today's format, one version at a time.

A step works on keys and plain data alone, and never changes once its target version is released.
"""

import math
from collections.abc import Callable
from operator import gt
from typing import Any

from torch import Tensor

FORMAT_VERSION = 2

Facts = dict[str, Any]
Tensors = dict[str, Tensor]


def migrate(version: int, kind: str, settings: Facts, tensors: Tensors) -> None:
    """Changes `settings` and `tensors` in place."""
    for step in range(version, FORMAT_VERSION):
        STEPS[step](kind, settings, tensors)


def _from_version_1(kind: str, settings: Facts, tensors: Tensors) -> None:
    settings["features"] |= {"network": "vit_small_patch14_reg4_dinov2.lvd142m", "blocks": [-1], "tokens": 0}
    if kind != "hso":
        return
    for key in [key for key in tensors if key.startswith("extractor.dinov2.")]:
        tensors[key.replace("dinov2.", "", 1)] = tensors.pop(key)
    # It read transparent pixels as white, and kept no range for deep images; its views show how bright they came out.
    views = [tensors["layer0_views"].movedim(1, 3)[tensors["layer0_known"]]] if "layer0_views" in tensors else []
    brightness = next((float(each.double().square().mean().sqrt()) / 255 for each in views), 0.5)
    settings["levels"] = {"black": None, "white": None, "brightness": round(brightness, 4), "ground": 255}
    settings["tuning"] = {"threshold": 1.0, "objects": {}, "checks": {}}
    scores = tensors.pop("calibration_scores")
    names = ("missing", "all_missing", "misplaced", "turned", "duplicate", "changed")
    tensors |= {f"scores_{name}": column.clone() for name, column in zip(names, scores.T, strict=True)}
    present = tensors["layout_present"]
    tensors["gone"], tensors["symmetric"] = ~present, present.new_zeros(present.shape[1])
    limits, flagged = _version_1_limits(scores.tolist(), int(present.any(1).sum()), settings["model"])
    limited = {"limits": dict(zip(names, limits, strict=True)), "pooled": {}}
    settings["calibration"] = limited | {"photos": len(scores), "flagged": flagged}


def _version_1_limits(rows: list[list[float]], photos: int, model: Facts) -> tuple[list[float], list[int]]:
    """Version 1 stored no limits, and derived them on loading, like this. Also gives the photos that it flagged."""
    rare = max(1.0, 0.95 * math.log(2 * (photos + 1)) / 1.9)
    ceilings = [rare, math.inf, math.inf, math.inf, rare, math.inf]

    def limits(kept: list[int]) -> list[float]:
        highest = (max((rows[photo][check] for photo in kept), default=0.0) for check in range(6))
        return [min(max(1.0, model["margin"] * top), most) for top, most in zip(highest, ceilings, strict=True)]

    def ranked(kept: list[int], check: int) -> list[int]:
        return sorted(kept, key=lambda photo: rows[photo][check])

    def without(count: int) -> list[int]:
        return min((ranked(kept, check)[:-count] for check in range(6)), key=lambda rest: math.prod(limits(rest)))

    kept = [photo for photo, row in enumerate(rows) if row[0] >= 0 and not any(map(gt, row, ceilings))]
    for check in range(6):
        order = ranked(kept, check)
        for count in range(math.ceil(0.1 * len(kept)) * (len(kept) > 3), 0, -1):
            if rows[order[-count]][check] > 2 * limits(order[:-count])[check]:
                kept = order[:-count]
                break
    fewest = max(len(kept) + 1 - math.floor(model["false_alarm_rate"] * (len(rows) + 1)), 1)
    while (spare := len(kept) - fewest) > 0:
        options = [(count, without(count)) for count in range(1, min(spare, 8) + 1)]
        gain, rest = max(((math.prod(limits(kept)) / math.prod(limits(r))) ** (1 / n), r) for n, r in options)
        if gain < 1.4 ** (1 / spare):
            break
        kept = rest
    flagged = [
        p for p, row in enumerate(rows) if p not in kept or any(map(gt, row, limits([k for k in kept if k != p])))
    ]
    return limits(kept), flagged


STEPS: dict[int, Callable[[str, Facts, Tensors], None]] = {1: _from_version_1}
