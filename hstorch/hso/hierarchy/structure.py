"""The facts about a scene that are not tensors."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from hstorch.hso.hierarchy.tree import InternalNode, internal_nodes_of
from hstorch.hso.results import Tree


@dataclass(frozen=True)
class Structure:
    """The facts that are not tensors."""

    tree: Tree
    twins: list[tuple[int, int]]  # pairs of identical objects, the lower id first
    backdrop: int | None  # the object that the whole photo is aligned by
    region: list[float]  # of interest: x1, y1, x2, y2

    @classmethod
    def from_json(cls, facts: Mapping[str, Any]) -> "Structure":
        return cls(facts["tree"], [(a, b) for a, b in facts["twins"]], facts["backdrop"], list(facts["region"]))

    @cached_property
    def internal_nodes(self) -> list[InternalNode]:
        return internal_nodes_of(self.tree)
