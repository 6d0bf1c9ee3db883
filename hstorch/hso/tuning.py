"""What a user may choose after learning: the threshold, tolerances, counts, and the labels of faults."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, NamedTuple, Self

from hstorch.anomaly.calibration import BELOW, Calibration
from hstorch.errors import SettingError
from hstorch.hso.hierarchy.structure import Structure
from hstorch.hso.naming import kind_names, members_meant

LOOKS = ("changed", "mismatch")  # the kinds of reason that a map gives


class Fault(NamedTuple):
    """A taught photo."""

    name: str
    label: str
    reason: str  # the kind of its first
    kind: int | None  # of the object at fault, unless it only looks wrong


@dataclass(frozen=True)
class Tuning:
    """A tolerance divides scores, so at 2 a fault has to be twice as strong."""

    threshold: float = 1.0  # calibration scales each kind of anomaly, so that 1 suits them all
    objects: dict[str, float] = field(default_factory=dict)  # by id, as text for JSON's sake
    checks: dict[str, float] = field(default_factory=dict)
    counts: dict[str, list[int]] = field(default_factory=dict)  # the least and the most of a kind, by its first id
    faults: tuple[Fault, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "faults", tuple(map(Fault._make, self.faults)))  # JSON gives lists

    def expecting(self, counts: Any, names: Sequence[str], structure: Structure) -> Self:
        """`counts` are numbers, or pairs of the least and the most, by a kind's name or id. None takes one back."""
        if not isinstance(counts, Mapping):
            raise SettingError(f'counts must map kinds to numbers, such as {{"screw": 4}}, not {counts!r}')
        stated = dict(self.counts)
        for key, count in counts.items():
            if not (
                ids := members_meant(int(key) if str(key).isdecimal() and key not in names else key, names, structure)
            ):
                known = ", ".join(kind_names(names, structure.kinds).values()) or "none"
                raise SettingError(f"there is no kind {key!r} to count; the kinds are: {known}")
            kind, pair = structure.kinds[ids[0]], list(count) if isinstance(count, list | tuple) else [count] * 2
            if count is None:
                stated.pop(str(kind), None)
                continue
            if len(pair) != 2 or any(type(each) is not int for each in pair) or not 0 <= pair[0] <= pair[1]:
                raise SettingError(f"expect.{key} must be a count, or [least, most], not {count!r}")
            if pair[1] > (room := len(structure.members(kind))):
                raise SettingError(
                    f"the model can judge up to {room} of {key}; learn it from photos that have {pair[1]}"
                )
            stated[str(kind)] = pair
        return replace(self, counts=stated)

    def updated(
        self, threshold: Any, tolerances: Any, names: Sequence[str], structure: Structure, checks: Sequence[str]
    ) -> Self:
        """`tolerances` are by an object's name, id or kind, or a check's name. 1 takes an earlier one back."""
        if not isinstance(tolerances, Mapping):
            raise SettingError(f'tolerances must map names to factors, such as {{"cap": 2}}, not {tolerances!r}')
        objects, of_checks = dict(self.objects), dict(self.checks)
        for key, factor in tolerances.items():
            if not _is_number(factor) or factor <= 0:
                raise SettingError(f"the tolerance of {key} must be a number above 0, not {factor!r}")
            ids = members_meant(int(key) if str(key).isdecimal() and key not in names else key, names, structure)
            if ids and key in checks:
                raise SettingError(f"{key} is a check, and also object {ids[0]}; rename the object, or give its id")
            if not ids and key not in checks:
                raise SettingError(
                    f"there is no object or check {key!r}; the objects are: {', '.join(names) or 'none'}; "
                    f"the checks are: {', '.join(checks)}"
                )
            (objects if ids else of_checks).update(dict.fromkeys(map(str, ids or [key]), float(factor)))
        objects, of_checks = ({key: f for key, f in each.items() if f != 1} for each in (objects, of_checks))
        chosen = self.threshold if threshold is None else checked_threshold(threshold)
        return replace(self, threshold=chosen, objects=objects, checks=of_checks)

    def applied(self, calibration: Calibration) -> Calibration:
        """With the tolerances of checks."""
        limits = {name: limit * self.checks.get(name, 1) for name, limit in calibration.limits.items()}
        pooled = {}
        for name, (mean, deviation) in calibration.pooled.items():
            factor = self.checks.get(name, 1)
            pooled[name] = [mean + BELOW * deviation * (factor - 1), deviation * factor]  # its 0 stays put
        return replace(calibration, limits=limits, pooled=pooled)

    def loosens(self, other: Self) -> bool:
        """Whether something that `other` catches may pass."""
        pairs = (self.objects, other.objects), (self.checks, other.checks)
        risen = any(ours.get(key, 1) > theirs.get(key, 1) for ours, theirs in pairs for key in ours | theirs)
        return risen or self.threshold > other.threshold


def checked_threshold(threshold: Any) -> float:
    if not _is_number(threshold) or threshold < 0:
        raise SettingError(f"threshold must be a number, at least 0, not {threshold!r}")
    return float(threshold)


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
