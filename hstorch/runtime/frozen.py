"""A module that stays as it was learnt inside a network that is being trained or cast."""

from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor, nn

from hstorch.runtime.devices import resolve_device


class FrozenModule(nn.Module):
    """Follows `.to(device)`. A change of precision applies to its output only, since rounding would spoil the model."""

    like_output: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("like_output", torch.zeros(0, dtype=torch.float32, device="cpu"), persistent=False)

    @property
    def device(self) -> torch.device:
        return self.like_output.device

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        def same_precision(tensor: Tensor) -> Tensor:
            changed = fn(tensor)
            return changed if changed.dtype == tensor.dtype else tensor.to(changed.device)

        like_output = fn(self.like_output)
        resolve_device(like_output.device)  # refuses others, such as mps, which lacks float64 and complex operators
        super()._apply(same_precision, recurse)  # type: ignore[no-untyped-call]
        self.like_output = like_output
        return self
