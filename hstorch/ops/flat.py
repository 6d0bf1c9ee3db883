"""The flat form of a record: named real tensors, as files and modules hold them."""

import dataclasses
import typing
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor

Record = TypeVar("Record")

COMPLEX = "_xy"  # ends the key of a complex tensor, which files and casts only handle as pairs of floats


def saved(key: str) -> Any:
    """A field that is stored under `key`. The field may be renamed freely; a new key needs a migration."""
    return dataclasses.field(metadata={"key": key})


def flattened(record: Any, prefix: str = "") -> dict[str, Tensor]:
    """Copies of the `saved` fields. Those of an inner record have its key, if any, before theirs."""
    tensors: dict[str, Tensor] = {}
    for field, key in _saved_fields(record, prefix):
        value = getattr(record, field.name)
        if isinstance(value, Tensor):
            plain = torch.view_as_real(value.resolve_conj()) if value.is_complex() else value
            tensors[key + COMPLEX * value.is_complex()] = plain.clone(memory_format=torch.contiguous_format)
        elif value is not None:
            tensors |= flattened(value, key)
    return tensors


def rebuilt(kind: type[Record], tensors: Mapping[str, Tensor], prefix: str = "", **others: Any) -> Record:
    """The inverse of `flattened`, as views of the tensors. `others` are the fields that are not saved."""

    def value(annotation: Any, key: str) -> Any:
        inner, *optional = typing.get_args(annotation) or (annotation,)
        if optional and not any(f"{name}_".startswith(f"{key}_") for name in tensors):
            return None
        if inner is not Tensor:
            return rebuilt(inner, tensors, key)
        return tensors[key] if key in tensors else torch.view_as_complex(tensors[key + COMPLEX])

    return kind(**{field.name: value(field.type, key) for field, key in _saved_fields(kind, prefix)}, **others)


def _saved_fields(record: Any, prefix: str) -> Iterator[tuple[dataclasses.Field[Any], str]]:
    for field in dataclasses.fields(record):
        if "key" in field.metadata:
            yield field, "_".join(filter(None, (prefix, field.metadata["key"])))
