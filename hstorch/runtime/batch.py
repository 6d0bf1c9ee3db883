"""Records of tensors that share their first dimension."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class Batch:
    """A field is a tensor or another Batch."""

    def values(self) -> list[Any]:
        return [getattr(self, field.name) for field in fields(self)]

    def map(self, change: Callable[[Tensor], Tensor]) -> Self:
        return type(self)(
            *(value.map(change) if isinstance(value, Batch) else change(value) for value in self.values())
        )

    def __len__(self) -> int:
        return len(self.values()[0])

    def __getitem__(self, index: Any) -> Self:
        return self.map(lambda tensor: tensor[index])

    def to(self, device: torch.device) -> Self:
        return self.map(lambda tensor: tensor.to(device))

    def split(self, size: int) -> Iterator[Self]:
        return (self[start : start + size] for start in range(0, len(self), size))

    @classmethod
    def cat(cls, batches: Sequence[Self], dim: int = 0) -> Self:
        columns = zip(*(batch.values() for batch in batches), strict=True)
        return cls(
            *(torch.cat(each, dim) if isinstance(each[0], Tensor) else each[0].cat(each, dim) for each in columns)
        )
