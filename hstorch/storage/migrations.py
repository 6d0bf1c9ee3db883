"""Brings the content of an older checkpoint up to today's format, one version at a time.

A step works on keys and plain data alone, and never changes once its target version is released.
"""

import math
from collections.abc import Callable
from operator import gt
from typing import Any

import torch
from torch import Tensor

FORMAT_VERSION = 3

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


def _from_version_2(kind: str, settings: Facts, tensors: Tensors) -> None:
    if (linear := tensors.get("detector_layout_weight")) is not None:
        shapes = {"hidden": (len(linear), 0), "hidden_bias": (0,), "output": (0, linear.shape[1])}
        tensors |= {f"detector_layout_{name}": linear.new_zeros(shape) for name, shape in shapes.items()}
        centres = tensors["stars_centres"]
        tensors["stars_prototypes"], tensors["stars_identity_mean"] = (
            centres.clone(),
            centres.new_zeros(centres.shape[1]),
        )
        tensors["stars_identity_colour"] = centres.new_zeros(0)
        tensors["stars_identity_matrix"] = torch.eye(centres.shape[1], device=centres.device)
        tensors["gate_one_view"] = torch.zeros_like(tensors["gate_varied"])
    if kind != "hso":
        return
    levels, calibration, model = settings["levels"], settings["calibration"], settings["model"]
    levels["shallow"] = levels.pop("brightness") is not None
    photos, flagged = calibration.pop("photos"), calibration.pop("flagged")
    runs = calibration["runs"] = calibration.get("runs") or list(range(photos))
    calibration["promised_rate"] = (len({runs[photo] for photo in flagged}) + 1) / (len(set(runs)) + 1)
    for key in [key for key in tensors if key.startswith("scores_") and photos - len(flagged) >= 3]:
        tensors[key] = tensors[key].index_fill(0, tensors[key].new_tensor(flagged, dtype=torch.long), -1)
    model["margin"] = max(1.0, model["margin"] / 1.2)  # the usual one stood in for the tail that is now fitted
    tensors.pop("good_thumbnails", None)

    present, structure = tensors["layout_present"], settings["structure"]
    tensors["extras"], tensors["of_scene"] = tensors.pop("layout_extras"), present.any(1)
    structure["kinds"] = list(range(present.shape[1]))
    for pair in structure["twins"]:
        low, high = sorted(structure["kinds"][number] for number in pair)
        structure["kinds"] = [low if each == high else each for each in structure["kinds"]]
    if "dense_memory_picture" in tensors:
        _tokens_of_version_2(tensors)
    settings["unfinished"] = True  # for hso/upgrade.py, which also takes the keys that start with "former"


def _tokens_of_version_2(tensors: Tensors) -> None:
    old = {key.removeprefix("dense_"): tensors.pop(key) for key in list(tensors) if key.startswith(("dense_", "layer"))}
    codes, axes = old.pop("memory_bank_patches_semantic"), old.pop("memory_encoder_semantic_axes")
    kept = ("memory_bank", "memory_encoder")
    tensors |= {key.replace("memory", "dense_whole"): each for key, each in old.items() if key.startswith(kept)}
    usual = torch.stack([old[f"{name}_usual"] for name in ("appearance", "arrangement", "absence", "co_occurrence")], 1)
    tensors |= {"dense_whole_usual": usual, "dense_whole_gain": usual.new_ones(4)}
    tensors["dense_whole_leeway"] = usual.new_ones(len(usual), 4)
    tensors["dense_whole_quartile"] = usual.new_full((4,), math.inf)
    tensors["dense_whole_pooling"] = usual.new_tensor([0.6, 5])
    tensors |= {"dense_picture": old["memory_picture"], "dense_close": usual.new_zeros((), dtype=torch.long)}
    if tensors["gone"].shape[1]:
        tensors |= {f"dense_support_{name}": old[f"memory_{name}"] for name in ("objects", "from_ground")}
    if "memory_segmenter_words" in old:
        tensors |= {f"former_{name}": old[f"memory_segmenter_{name}"] for name in ("words", "component")}
        tensors |= {"former_mean": old["memory_encoder_mean"][-1], "former_axes": axes, "former_codes": codes}
        tensors["former_area"] = old["memory_shapes_area"].quantile(0.5, 0)
        tensors["former_places"] = torch.view_as_complex(old["memory_shapes_place_xy"])


STEPS: dict[int, Callable[[str, Facts, Tensors], None]] = {1: _from_version_1, 2: _from_version_2}
