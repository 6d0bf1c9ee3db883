"""Fills the templates. Every value is escaped, so names stay text."""

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

TEMPLATES = Path(__file__).with_name("templates")
GOLDEN_ANGLE = 137.508


def colour(number: int) -> str:
    """A hue for each rule or object, far from those of its neighbours in number."""
    return f"hsl({round(205 + number * GOLDEN_ANGLE) % 360} 85% 52%)"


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
    environment.filters |= {"colour": colour, "n": lambda value: f"{round(value, 1):g}", "commas": "{:,}".format}
    environment.filters["largest_first"] = largest_first
    return environment


def render(template: Path, **values: Any) -> str:
    """A template may use those beside it, and the shapes in TEMPLATES."""
    return _environment(template.parent).get_template(template.name).render(values)


def write_page(path: Path, page: str) -> None:
    path.write_text(page, "utf-8", "backslashreplace")
