"""A rule as the ellipses of its star graph."""

from dataclasses import dataclass

import numpy as np

from hstorch.rules.grammar import NONE, Grammar
from hstorch.runtime.arrays import to_numpy

RADIUS = 100  # of the drawing, which each star is scaled to fill


@dataclass(frozen=True)
class Slot:
    rule: int | None  # None for a word
    probability: float
    x: int
    y: int
    major: float  # one deviation along each axis
    minor: float
    angle: int  # of the major axis, in degrees


def star_graphs(grammar: Grammar) -> list[list[Slot]]:
    """The slots of each rule."""
    symbols, probability, mean = (to_numpy(each) for each in (grammar.symbol, grammar.probability, grammar.mean))
    variances, axes = np.linalg.eigh(to_numpy(grammar.covariance))
    deviations, angles = np.sqrt(variances.clip(0)), np.degrees(np.arctan2(axes[..., 1, 1], axes[..., 0, 1]))
    stars = []
    for rule, symbol in enumerate(symbols):
        slots = np.flatnonzero(symbol != NONE)
        zoom = RADIUS / (np.abs(mean[rule, slots]).max(1) + deviations[rule, slots, 1]).max(initial=1e-6)
        stars.append(
            [
                Slot(
                    rule=int(symbol[slot]) - grammar.words if symbol[slot] >= grammar.words else None,
                    probability=float(probability[rule, slot]),
                    x=round(zoom * mean[rule, slot, 0]),
                    y=round(zoom * mean[rule, slot, 1]),
                    major=float(zoom * deviations[rule, slot, 1]),
                    minor=float(zoom * deviations[rule, slot, 0]),
                    angle=round(angles[rule, slot]),
                )
                for slot in slots
            ]
        )
    return stars
