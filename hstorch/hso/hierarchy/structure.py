"""The facts about a scene that are not tensors."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from hstorch.hso.hierarchy.tree import InternalNode, internal_nodes_of, leaves_of
from hstorch.hso.results import Tree


@dataclass(frozen=True)
class Structure:
    """The objects that keep their places have the lowest ids, and are the leaves of the tree."""

    tree: Tree
    kinds: list[int]  # of each object, as the lowest id of that kind
    twins: list[tuple[int, int]]  # pairs of objects that points can't tell apart, the lower id first
    backdrop: int | None  # the object that the whole photo is aligned by
    region: list[float]  # of interest: x1, y1, x2, y2

    @classmethod
    def from_json(cls, facts: Mapping[str, Any]) -> "Structure":
        return cls(**{**facts, "twins": [(a, b) for a, b in facts["twins"]]})

    @cached_property
    def placed(self) -> int:
        return len(leaves_of(self.tree))

    def members(self, kind: int) -> list[int]:
        return [number for number, each in enumerate(self.kinds) if each == kind]

    @cached_property
    def internal_nodes(self) -> list[InternalNode]:
        return internal_nodes_of(self.tree)


def kinds_of(objects: int, alike: Iterable[tuple[int, int]]) -> list[int]:
    """For each object, the lowest id that a chain of `alike` pairs leads to."""
    kinds = list(range(objects))
    for first, second in alike:
        low, high = sorted((kinds[first], kinds[second]))
        kinds = [low if each == high else each for each in kinds]
    return kinds
