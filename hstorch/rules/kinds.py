"""The user's say over the kinds of object: their names, which are one, and which are left out."""

import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from hstorch.errors import SettingError
from hstorch.rules.results import Leaves, Parse

ONE_OFF = "one-off"


@dataclass(frozen=True)
class Kinds:
    """Kinds that have one name are one kind, under the lowest of their ids. No id ever changes its meaning."""

    names: tuple[str, ...]  # by id
    dropped: tuple[int, ...] = ()

    @classmethod
    def numbered(cls, count: int, one_off: bool) -> Self:
        return cls((*(f"kind {number}" for number in range(count)), *[ONE_OFF] * one_off))

    @property
    def shown(self) -> dict[int, str]:
        """The kinds that results may have, and their names."""
        kept = (kind for kind in range(len(self.names)) if kind not in self.dropped)
        return {kind: self.names[kind] for kind in kept if self.merged(kind) == kind}

    def merged(self, kind: int) -> int:
        """The id under which a kind that is not dropped is reported."""
        return next(id for id, name in enumerate(self.names) if name == self.names[kind] and id not in self.dropped)

    def reported(self, key: int | str) -> int:
        """The id that results give to a kind, which is named by any of its ids or by its name."""
        if not (kept := [kind for kind in self._meant_by(key) if kind not in self.dropped]):
            raise SettingError(f"the kind {key!r} was dropped from this model, so no result has it")
        return self.merged(kept[0])

    def renamed(self, changes: Mapping[Any, str] | Sequence[str]) -> Self:
        """`changes` are names in the order of ids, or new names by id or by old name."""
        if isinstance(changes, str):
            raise SettingError(f"names must be a list or a mapping, not the text {changes!r}")
        names = list(self.names)
        for key, name in changes.items() if isinstance(changes, Mapping) else enumerate(changes):
            if not isinstance(name, str) or not name.strip():
                raise SettingError(f"a name must be a word, not {name!r}")
            for kind in self._meant_by(key):
                names[kind] = name
        return replace(self, names=tuple(names))

    def without(self, kinds: Iterable[int | str]) -> Self:
        if isinstance(kinds, str) or not isinstance(kinds, Iterable):
            raise SettingError(f"the kinds to drop must be a list, such as [{kinds!r}]")
        dropped = {*self.dropped, *(kind for key in kinds for kind in self._meant_by(key))}
        if len(dropped) == len(self.names):
            raise SettingError("that would drop every kind; keep one at least")
        return replace(self, dropped=tuple(sorted(dropped)))

    def _meant_by(self, key: Any) -> list[int]:
        """An id that results show stands for all the kinds merged under it. Any other id stands for its own alone."""
        if isinstance(key, numbers.Integral) and not isinstance(key, bool) and int(key) in range(len(self.names)):
            if key not in self.shown:
                return [int(key)]
            key = self.names[int(key)]
        if key not in self.names:
            listed = ", ".join(f"{kind} ({name})" for kind, name in self.shown.items())
            raise SettingError(f"there is no kind {key!r}; the kinds are: {listed}")
        return [kind for kind, name in enumerate(self.names) if name == key]

    def applied(self, parse: Parse) -> Parse:
        """Names a parse's objects, and takes out those of dropped kinds, with their parts."""
        if any(each.kind in self.dropped for each in parse.objects):
            parse = without_kinds(parse, self.dropped)
        objects = (replace(each, kind=self.merged(each.kind), name=self.names[each.kind]) for each in parse.objects)
        return replace(parse, objects=tuple(objects))


def without_kinds(parse: Parse, kinds: Sequence[int]) -> Parse:
    """A group goes with any of its members, and leaves the others under the root."""
    gone = {part for each in parse.objects if each.kind in kinds for part in each.parts}
    gone |= {part.parent for part in parse.parts if part.id in gone and part.parent is not None}
    number: dict[int | None, int] = {id: n for n, id in enumerate(p.id for p in parse.parts if p.id not in gone)}
    parts = [replace(p, id=number[p.id], parent=number.get(p.parent)) for p in parse.parts if p.id in number]
    kept = (each for each in parse.objects if each.kind not in kinds)
    objects = [replace(each, id=id, parts=tuple(number[part] for part in each.parts)) for id, each in enumerate(kept)]
    old = parse.leaves
    part = old.part.copy()
    part[:] = [number.get(id, -1) for id in old.part.tolist()]
    own = part >= 0
    leaves = Leaves(old.xy[own], old.size[own], old.word[own], part[own], old.slot[own])
    box = objects[0].box if objects else None
    return replace(parse, box=box, parts=tuple(parts), objects=tuple(objects), leaves=leaves)
