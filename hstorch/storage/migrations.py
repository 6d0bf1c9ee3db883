"""Brings the content of an older checkpoint up to today's format, one version at a time.

A step works on keys and plain data alone, and never changes once its target version is released.
"""

from collections.abc import Callable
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
    scores = tensors.pop("calibration_scores")
    names = ("missing", "all_missing", "misplaced", "turned", "duplicate", "changed")
    tensors |= {f"scores_{name}": column.clone() for name, column in zip(names, scores.T, strict=True)}


STEPS: dict[int, Callable[[str, Facts, Tensors], None]] = {1: _from_version_1}
