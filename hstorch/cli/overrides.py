"""From the words of a command line to the overrides of each run."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from hstorch.errors import SettingError

# Hydra never sees these values: it would refuse "a, b" and "café", read 2024_01 as a number and expand "${x}".
LITERAL = re.compile(
    r"data\.root|out|checkpoint|cache|labels|accept|reject|examples|ignore|features\.weights|model\.(reference|boxes)"
    r"|host|token|log|(names|tolerance|expect|models|watch)\..+"
)
LITERAL_LISTS = ("model.names", "data.categories")


@dataclass(frozen=True)
class Overrides:
    hydra: dict[str, str]  # each value in hydra's grammar
    literal: dict[str, str | list[str] | None]
    swept: tuple[str, ...]  # the keys that differ among the runs

    @property
    def label(self) -> str:
        return " ".join(f"{key}={self.hydra[key]}" for key in self.swept)


def expand(words: Sequence[str], multirun: bool) -> list[Overrides]:
    """One entry for each combination of the swept values, the last key changing fastest."""
    choices, literal = dict[str, list[str]](), dict[str, str | list[str] | None]()
    for word in words:
        key, equals, value = word.lstrip("+").partition("=")
        if (
            key.startswith(("tolerance.", "expect.")) and equals
        ):  # its value is a number, and its name may hold anything
            key, equals, value = word.lstrip("+").rpartition("=")
        if not key or not equals:
            raise SettingError(f"expected key=value, not {word!r}; for a folder of photos, write data.root=FOLDER")
        if not value:
            raise SettingError(f"{key}= has no value")
        if key in choices or key in literal:
            raise SettingError(f"{key} is given twice; keep one")
        if LITERAL.fullmatch(key):
            literal[key] = None if value == "null" else value
        elif key in LITERAL_LISTS:
            items = value.removeprefix("[").removesuffix("]").split(",")
            literal[key] = [item.strip().strip("'\"") for item in items] if value != "[]" else []
        else:
            choices[key] = _values(key, value, multirun)
    swept = tuple(key for key, values in choices.items() if len(values) > 1)
    combinations = itertools.product(*choices.values())
    return [Overrides(dict(zip(choices, values, strict=True)), literal, swept) for values in combinations]


def _values(key: str, value: str, multirun: bool) -> list[str]:
    try:
        override = OverridesParser.create().parse_override(f"{key}={value}")
    except HydraException:
        raise SettingError(f"cannot read {key}={value}; a list is written [a,b]") from None
    if not override.is_sweep_override():
        return [value]
    if not multirun:
        raise SettingError(f"{key}={value} names several values; add -m to run each, or write a list as [{value}]")
    values = list(override.sweep_string_iterator()) if override.is_choice_sweep() or override.is_range_sweep() else []
    if not values:
        raise SettingError(f"cannot sweep over {key}={value}; list the values as 1,2,3 or range(1,4)")
    return values
