"""All that is learnt about a scene, and its flat form as named tensors."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, TypeVar

import torch
from torch import Tensor

from hstorch.hso.catalogue import Catalogue
from hstorch.hso.changes import Layer
from hstorch.hso.geometry import Projection
from hstorch.hso.hierarchy import Fork, forks_of
from hstorch.hso.layout import Layout
from hstorch.hso.results import Tree
from hstorch.runtime.batch import Batch

Record = TypeVar("Record", bound=Batch)

COMPLEX = "_xy"  # ends the name of a complex tensor, which files and casts only handle as pairs of floats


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
    def forks(self) -> list[Fork]:
        return forks_of(self.tree)


@dataclass(frozen=True)
class Scene:
    structure: Structure
    projection: Projection
    catalogue: Catalogue
    layout: Layout
    layers: tuple[Layer, ...]

    def tensors(self) -> dict[str, Tensor]:
        records = {"projection": self.projection, "catalogue": self.catalogue, "layout": self.layout}
        records |= {f"layer{number}": layer for number, layer in enumerate(self.layers)}
        return {key: tensor for name, record in records.items() for key, tensor in flattened(record, name).items()}

    @classmethod
    def of(cls, structure: Structure, tensors: Mapping[str, Tensor]) -> "Scene":
        count = sum(name.startswith("layer") and name.endswith("_owner") for name in tensors)
        return cls(
            structure,
            rebuilt(Projection, "projection", tensors),
            rebuilt(Catalogue, "catalogue", tensors),
            rebuilt(Layout, "layout", tensors),
            tuple(rebuilt(Layer, f"layer{number}", tensors) for number in range(count)),
        )


def flattened(record: Batch, prefix: str) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    for field, value in zip(fields(record), record.values(), strict=True):
        name = f"{prefix}_{field.name}"
        if isinstance(value, Batch):
            tensors |= flattened(value, name)
        else:
            plain = torch.view_as_real(value.resolve_conj()) if value.is_complex() else value
            tensors[name + COMPLEX * value.is_complex()] = plain.clone(memory_format=torch.contiguous_format)
    return tensors


def rebuilt(kind: type[Record], prefix: str, tensors: Mapping[str, Tensor]) -> Record:
    def value(name: str, annotation: Any) -> Any:
        if annotation is not Tensor:
            return rebuilt(annotation, name, tensors)
        return tensors[name] if name in tensors else torch.view_as_complex(tensors[name + COMPLEX])

    return kind(*(value(f"{prefix}_{field.name}", field.type) for field in fields(kind)))
