"""The user's names: for discovered objects, and for places on the reference photo."""

from collections.abc import Mapping, Sequence
from typing import Any

from hstorch.errors import SettingError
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


def renamed(names: Sequence[str], changes: Mapping[Any, str] | Sequence[str]) -> tuple[str, ...]:
    """`changes` are names in the order of ids, or new names by id or by old name."""
    if isinstance(changes, str):
        raise SettingError(f"names must be a list or a mapping, not the text {changes!r}")
    result = list(names)
    for key, name in changes.items() if isinstance(changes, Mapping) else enumerate(changes):
        if key not in names and key not in range(len(names)):
            raise SettingError(f"there is no object {key!r} to call {name!r}; the objects are: {', '.join(names)}")
        if not isinstance(name, str) or not name.strip():
            raise SettingError(f"a name must be a word, not {name!r}")
        result[names.index(key) if key in names else key] = name
    if len(set(result)) < len(result):
        raise SettingError(f"two objects would have the same name: {', '.join(result)}")
    return tuple(result)
