"""The user's names: for discovered objects, and for places on the reference photo."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from hstorch.errors import SettingError
from hstorch.hso.hierarchy.structure import Structure
from hstorch.images.names import meant_by

Boxes = dict[str, list[float]]


def reference_photo(reference: str | None, photos: Sequence[str]) -> int:
    if reference is None:
        return 0
    if len(matching := meant_by(reference, photos)) != 1:
        raise SettingError(f"reference must name one readable training photo, such as {photos[0]}, not {reference}")
    return photos.index(matching[0])


def as_shares(box: Sequence[float], what: str, width: int, height: int) -> list[float]:
    """A box in pixels of the reference photo, cut to that photo."""
    cut = [min(max(value, 0), most) for value, most in zip(box, (width, height) * 2, strict=True)]
    if min(cut[2] - cut[0], cut[3] - cut[1]) < max(width, height) / 200:
        raise SettingError(f"{what} {list(box)} is tiny or outside the reference photo, of {width} by {height} pixels")
    return [value / max(width, height) for value in cut]


def kind_names(names: Sequence[str], kinds: Sequence[int]) -> dict[int, str]:
    """By a kind's first object: its name if it is alone, `screw` for `screw 1` and `screw 2`, else `kind ID`."""
    result: dict[int, str] = {}
    for kind in sorted(set(kinds)):
        own = [name for name, each in zip(names, kinds, strict=True) if each == kind]
        stems = {re.sub(r" \d+$", "", name) for name in own} if len(own) > 1 else set(own)
        taken = {"object", *result.values(), *names} if len(own) > 1 else set()
        result[kind] = stems.pop() if len(stems) == 1 and not stems & taken else f"kind {kind}"
    return result


def members_meant(key: Any, names: Sequence[str], structure: Structure) -> list[int]:
    """The objects that an id, a name or a kind's name stands for. Loose ones can't be told apart, so one means all."""
    if key in names or key in range(len(names)):
        number = names.index(key) if key in names else key
        return structure.members(structure.kinds[number]) if number >= structure.placed else [number]
    kinds = [kind for kind, name in kind_names(names, structure.kinds).items() if name == key]
    return structure.members(kinds[0]) if kinds else []


def renamed(names: Sequence[str], changes: Mapping[Any, str] | Sequence[str], structure: Structure) -> tuple[str, ...]:
    """`changes` are names in the order of ids, or new names by id, by old name or by kind.

    Objects of one kind that get one name are numbered.
    """
    if isinstance(changes, str):
        raise SettingError(f"names must be a list or a mapping, not the text {changes!r}")
    result = list(names)
    wishes = dict(changes.items() if isinstance(changes, Mapping) else enumerate(changes))
    meant = [members_meant(key, names, structure) for key in wishes]
    for (key, name), members in zip(wishes.items(), meant, strict=True):
        if not members:
            raise SettingError(f"there is no object {key!r} to call {name!r}; the objects are: {', '.join(names)}")
        if not isinstance(name, str) or not name.strip():
            raise SettingError(f"a name must be a word, not {name!r}")
        for number in members:  # a loose kind that is named once for each object goes by the names' stem
            result[number] = re.sub(r" \d+$", "", name) if len(members) > 1 and meant.count(members) > 1 else name
    pairs = list(zip(result, structure.kinds, strict=True))
    result = [f"{p[0]} {pairs[:n].count(p) + 1}" if pairs.count(p) > 1 else p[0] for n, p in enumerate(pairs)]
    if len(set(result)) < len(result):
        raise SettingError(f"two objects would have the same name: {', '.join(result)}")
    return tuple(result)
