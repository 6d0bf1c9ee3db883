"""Frozen dataclasses whose fields declare their own limits."""

import dataclasses
import math
import numbers
import typing
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any, Self

from hstorch.errors import SettingError


def setting(
    default: Any,
    *,
    low: float = -math.inf,
    high: float = math.inf,
    above: float = -math.inf,
    choices: tuple[str, ...] = (),
) -> Any:
    """A field that must lie in [low, high], exceed `above`, or be one of `choices`."""
    return dataclasses.field(default=default, metadata={"low": low, "high": high, "above": above, "choices": choices})


@dataclasses.dataclass(frozen=True)
class Settings:
    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = _typed(field.name, getattr(self, field.name), field.type)
            object.__setattr__(self, field.name, value)
            if field.metadata and value is not None:
                _check_limits(field.name, value, **field.metadata)

    def updated(self, changes: Mapping[str, Any]) -> Self:
        """A copy with some fields changed. A misspelt name gets the nearest right one."""
        names = [field.name for field in dataclasses.fields(self)]
        for name in changes:
            if name not in names:
                hint = "".join(f"; did you mean {near}?" for near in get_close_matches(name, names, 1))
                raise SettingError(f"there is no setting {name}{hint}")
        return dataclasses.replace(self, **changes)


def _typed(name: str, value: Any, annotation: Any) -> Any:
    """The value as a plain Python one, so that NumPy's numbers are accepted and can still be saved as JSON."""
    if typing.get_origin(annotation) is tuple:
        if isinstance(value, list | tuple):
            return tuple(value)
        raise SettingError(f"{name} must be a list, not {value!r}")
    kinds = typing.get_args(annotation) or (annotation,)
    if not isinstance(value, bool):
        if int in kinds and isinstance(value, numbers.Integral):
            return int(value)
        if float in kinds and isinstance(value, numbers.Real):
            return float(value)
    if type(value) not in kinds:
        raise SettingError(f"{name} must be of type {kinds[0].__name__}, not {value!r}")
    return value


def _check_limits(name: str, value: Any, low: float, high: float, above: float, choices: tuple[str, ...]) -> None:
    if choices:
        for item in value if isinstance(value, tuple) else (value,):
            if item not in choices:
                raise SettingError(f"{name} must be one of {', '.join(choices)}, not {item!r}")
    elif not math.isfinite(value):
        raise SettingError(f"{name} must be a finite number, not {value}")
    elif value <= above:
        raise SettingError(f"{name} must be above {above:g}, not {value}")
    elif value < low:
        raise SettingError(f"{name} must be at least {low:g}, not {value}")
    elif value > high:
        raise SettingError(f"{name} must be at most {high:g}, not {value}")


def checked_seed(seed: Any) -> int:
    if isinstance(seed, bool) or not isinstance(seed, numbers.Integral) or int(seed) < 0:
        raise SettingError(f"seed must be a whole number, at least 0, not {seed!r}")
    return int(seed)
