"""Names and directions in words."""

import cmath
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

BLIND = "This model watches no area of its scene, so it calls no photo ok. Learn it again."
SIDES = ("right of", "below", "left of", "above")
HEADINGS = ("to the right", "down", "to the left", "up")


def default_name(number: int) -> str:
    return f"object {number}"


def listed(paths: Sequence[str], most: int = 8) -> str:
    return ", ".join(paths[:most]) + (f" and {len(paths) - most} more" if len(paths) > most else "")


def called(name: str) -> str:
    """The name as it stands in a sentence: "the fuse", but "object 2" and "screw 3"."""
    return name if re.search(r"^(the|a|an) | \d+$", name, re.IGNORECASE) else f"the {name}"


def counted(count: int, name: str) -> str:
    """Such as "3 screws", "1 screw" and "3 of kind 0"."""
    if not re.fullmatch(r"[a-z -]*[a-gi-rtw]|[a-z -]*[aeiou]y", name, re.IGNORECASE) or called(name) == name:
        return f"{count} of {called(name)}"
    return f"{count} {name}{'s' * (count != 1)}"


def side_of(offset: complex) -> str:
    return SIDES[_quarter(offset)]


def misplacement(name: str, other: str | None, offset: complex, usual: complex) -> str:
    """Says how an offset from `other`, or from the backdrop if that is None, differs from the usual one."""
    heading = HEADINGS[_quarter(offset - usual)]
    if other is None:
        return f"{name} has moved {heading} from its usual place"
    if side_of(offset) != side_of(usual) and abs(cmath.phase(offset * usual.conjugate())) > math.pi / 4:
        return f"{name} is {side_of(offset)} {other}; it is usually {side_of(usual)} it"
    if abs(offset) > 1.3 * abs(usual):
        return f"{name} is farther from {other} than usual"
    if abs(offset) < abs(usual) / 1.3:
        return f"{name} is closer to {other} than usual"
    return f"{name} has moved {heading} from its usual place beside {other}"


def _quarter(offset: complex) -> int:
    return round(cmath.phase(offset) / (math.pi / 2)) % 4


def self_test_text(result: Mapping[str, Any], features: str) -> str:
    def caught(limits: Mapping[str, int | None]) -> str:
        clear, faint = (
            f"from {width} pixels" if width else "at no size tried" for width in map(limits.get, ("patch", "faint"))
        )
        return f"clear marks {clear} and faint ones {faint}"

    places = {"objects": "on the objects", "ground": "elsewhere" if len(result["limits"]) > 1 else "all over the photo"}
    found = "; ".join(f"{places[where]}, {caught(limits)}" for where, limits in result["limits"].items())
    closer = "model.smallest_fault=PIXELS" if features == "dinov2" else "a larger features.image_size"
    if not any(width for limits in result["limits"].values() for width in limits.values()):
        return "Self-test: no planted mark was reliably caught, so expect all but gross changes of appearance to pass."
    return f"Self-test: reliably caught {found}. A smaller fault may pass; {closer} looks closer."
