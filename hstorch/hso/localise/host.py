"""An observation as arrays, and who is to blame when offsets disagree."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hstorch.anomaly.check import Bounds

PREDICTABLE = math.log(0.1**2)  # the area of an offset's standard deviation, above which no place is expected
MOST_AT_FAULT = 3  # for more, the worst offenders are taken one by one


@dataclass(frozen=True)
class HostCopy:
    """What the wording of reasons needs, read from the device once for a whole batch.

    Whether an object is located, its offsets and its angle are only for those that keep their places.
    """

    backdrop: int | None
    present: NDArray[Any]  # (B, O)
    place: NDArray[Any]  # (B, O) complex
    turn: NDArray[Any]  # (B, O) complex
    boxes: NDArray[Any]  # (B, O, 4)
    located: NDArray[Any]  # (B, O)
    visible: NDArray[Any]  # (B, O)
    frame: NDArray[Any]  # (B,) complex
    position_residual: NDArray[Any]  # (B, O, O + 1)
    angles: NDArray[Any]  # (B, O)
    angle_residual: NDArray[Any]  # (B, O)
    extras: NDArray[Any]  # (B, O)
    confidence: NDArray[Any]  # (B, O)
    aligned: NDArray[Any]  # (B, O)
    found_half: NDArray[Any]  # (B, O) complex
    half: NDArray[Any]  # (O,) complex
    mask: NDArray[Any]  # (O, SIDE, SIDE)
    usual_offsets: NDArray[Any]  # (O, O + 1) complex
    log_area: NDArray[Any]  # (O, O + 1)

    def box(self, row: int, number: int) -> Bounds:
        return tuple(self.boxes[row, number].tolist())

    def at_fault(self, row: int, limit: float = 1.0) -> tuple[int, ...]:
        """The fewest objects without which no offset exceeds `limit`: a minimum vertex cover.

        Of several such sets, one whose objects stand in each other's places wins, then one whose objects are turned as
        well, and then the one that disagrees most.
        """
        residual = self.position_residual[row]
        wrong = residual[:, :-1] > limit
        suspects = [
            number for number in np.flatnonzero(wrong.any(0) | wrong.any(1)).tolist() if number != self.backdrop
        ]
        discord, turned = np.minimum(residual, 2 * limit).sum(1), self.angle_residual[row] > 1

        def remaining(blamed: Sequence[int]) -> NDArray[Any]:
            innocent = ~np.isin(np.arange(len(wrong)), blamed)
            return wrong & innocent & innocent[:, None]

        def exchanged(blamed: Sequence[int]) -> int:
            places = [(number, self._expected_place(row, number, blamed)) for number in blamed]
            others = ((number, place, other) for number, place in places for other in blamed if other != number)
            return sum(z is not None and abs(z - self.place[row, other]) < abs(self.half[n]) for n, z, other in others)

        for size in range(MOST_AT_FAULT + 1):
            if covers := [each for each in itertools.combinations(suspects, size) if not remaining(each).any()]:
                return max(
                    covers, key=lambda each: (exchanged(each), turned[list(each)].sum(), discord[list(each)].sum())
                )
        blamed: list[int] = []
        while (left := remaining(blamed)).any():
            blamed.append(max(suspects, key=(left | left.T).sum(1).__getitem__))
        return tuple(blamed)

    def anchor(self, row: int, number: int, blamed: Sequence[int]) -> int:
        """The object that predicts this one best among those neither `blamed` nor turned, or O for the photo itself."""
        usable = np.append(self.located[row] & (self.angle_residual[row] <= 1), True)
        usable[[number, *blamed]] = False
        return int(np.where(usable, self.log_area[number], np.inf).argmin())

    def expected(self, row: int, number: int, blamed: Sequence[int]) -> Bounds | None:
        if (place := self._expected_place(row, number, blamed)) is None:
            return None
        half = self.half[number]
        outline = place + self.frame[row] * np.array([half, half.conj(), -half, -half.conj()])
        return outline.real.min(), outline.imag.min(), outline.real.max(), outline.imag.max()

    def _expected_place(self, row: int, number: int, blamed: Sequence[int]) -> complex | None:
        if number >= len(self.log_area):
            return None
        other = self.anchor(row, number, blamed)
        if self.log_area[number, other] > PREDICTABLE:
            return None
        usual = self.usual_offsets[number, other]
        return complex(usual if other == len(self.log_area) else self.place[row, other] + usual * self.frame[row])
