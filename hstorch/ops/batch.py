"""Records of tensors that share their first dimension."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class Batch:
    """A field is a tensor, another Batch, or None."""

    def values(self) -> list[Any]:
        return [getattr(self, field.name) for field in fields(self)]

    def map(self, change: Callable[[Tensor], Tensor]) -> Self:
        def changed(value: Any) -> Any:
            if isinstance(value, Batch):
                return value.map(change)
            return None if value is None else change(value)

        return type(self)(*map(changed, self.values()))

    def __len__(self) -> int:
        return len(next(value for value in self.values() if value is not None))

    def __getitem__(self, index: Any) -> Self:
        return self.map(lambda tensor: tensor[index])

    def to(self, device: torch.device) -> Self:
        return self.map(lambda tensor: tensor.to(device))

    def split(self, size: int) -> Iterator[Self]:
        return (self[start : start + size] for start in range(0, len(self), size))

    @classmethod
    def cat(cls, batches: Sequence[Self], dim: int = 0) -> Self:
        def joined(column: Any) -> Any:
            if column[0] is None:
                return None
            return torch.cat(column, dim) if isinstance(column[0], Tensor) else column[0].cat(column, dim)

        return cls(*map(joined, zip(*(batch.values() for batch in batches), strict=True)))


def alike(shapes: Sequence[Sequence[int]], cost: Callable[[int, int], int], budget: int) -> Iterator[list[int]]:
    """Groups of similar heights and widths, as indices, whose `cost` stays within a budget once they are padded."""
    group, height, width = list[int](), 0, 0
    for number in sorted(range(len(shapes)), key=lambda each: tuple(shapes[each])):
        height, width = max(height, shapes[number][0]), max(width, shapes[number][1])
        if group and (len(group) + 1) * cost(height, width) > budget:
            yield sorted(group)
            group, (height, width) = [], shapes[number]
        group.append(number)
    if group:
        yield sorted(group)
