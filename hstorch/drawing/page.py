"""Fills the templates. Every value is escaped, so names stay text."""

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import quote

from jinja2 import Environment, FileSystemLoader, StrictUndefined

TEMPLATES = Path(__file__).with_name("templates")
GOLDEN_ANGLE = 137.508
PALETTE = (
    (205, 85, 52), (345, 85, 52), (125, 75, 42), (265, 85, 62), (30, 95, 52), (180, 85, 48), (305, 85, 58),
    (55, 95, 52), (230, 75, 38), (20, 60, 34), (350, 95, 82), (80, 80, 76), (180, 85, 24), (290, 65, 32),
)  # fmt: skip
COOL_HUES = range(95, 285)  # from green to violet


def colour(number: int) -> str:
    """For each rule or kind. The eye tells few greens apart, so the first are chosen, and later ones go by hue."""
    hue, saturation, lightness = (
        PALETTE[number] if number < len(PALETTE) else (round(number * GOLDEN_ANGLE) % 360, 70, 62)
    )
    return f"hsl({hue} {saturation}% {lightness}%)"


def cool_colour(number: int) -> str:
    """Likewise for a scene's objects, which leave red to faults and yellow to expected places."""
    turn = (205 + number * GOLDEN_ANGLE) % 360 / 360
    return f"hsl({COOL_HUES[int(turn * len(COOL_HUES))]} 80% 55%)"


def percent(share: float | None) -> str:
    """Only all is 100%, and only none is 0%."""
    if share is None:
        return "n/a"
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "under 0.1%" if share < 0.5 else "over 99.9%"
    return f"{round(100 * share, 0 if 0.02 < share < 0.98 else 1):g}%"


def clock(seconds: float) -> str:
    minutes, hundredths = divmod(round(100 * seconds), 6000)
    hours, minutes = divmod(minutes, 60)
    return (f"{hours}:{minutes:02}" if hours else str(minutes)) + f":{hundredths / 100:05.2f}"


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def address(path: str) -> str:
    """Of a photo that is open in a report."""
    return f"#photo={quote(path, errors='backslashreplace')}"


def largest_first(sightings: Iterable[Any]) -> list[Any]:
    """The present ones, in an order that leaves small ones on top to be clicked."""
    present = (each for each in sightings if each.present)
    return sorted(present, key=lambda each: (each.box[0] - each.box[2]) * (each.box[3] - each.box[1]))


@functools.cache
def _environment(folder: Path) -> Environment:
    environment = Environment(
        loader=FileSystemLoader([folder, TEMPLATES]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters: list[Any] = [colour, cool_colour, percent, clock, counted, address, largest_first]
    environment.filters |= {each.__name__: each for each in filters}
    environment.filters |= {"n": lambda value: f"{round(value, 1):g}", "commas": "{:,}".format}
    return environment


def render(template: Path, **values: Any) -> str:
    """A template may use those beside it, and the shapes in TEMPLATES."""
    return _environment(template.parent).get_template(template.name).render(values)


def write_page(path: Path, page: str) -> None:
    path.write_text(page, "utf-8", "backslashreplace")
