"""What a rule can take as a child: words and lower parts, in one form."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from hstorch.ops.batch import Batch
from hstorch.ops.flat import saved
from hstorch.rules.grammar import NONE


@dataclass(frozen=True)
class Nodes(Batch):
    """A padded batch."""

    symbol: Tensor = saved("symbol")  # (B, N) NONE for padding
    xy: Tensor = saved("xy")  # (B, N, 2)
    log_size: Tensor = saved("log_size")  # (B, N) a word's size, or a part's scale
    log_density: Tensor = saved("log_density")  # (B, N) of this symbol at this place, under the background rule
    gain: Tensor = saved("gain")  # (B, N) of a part's subtree under the root; 0 for a word

    @property
    def valid(self) -> Tensor:
        return self.symbol != NONE

    def only(self, keep: Tensor) -> Self:
        """Turns the nodes outside a mask (B, N) into padding."""
        return replace(self, symbol=torch.where(keep, self.symbol, NONE))

    def shuffled(self, generator: torch.Generator) -> Self:
        """Deals each image's positions out again among its nodes, which leaves counts and removes all arrangement."""
        return self.dealt(
            torch.rand(self.symbol.shape, generator=generator, device=generator.device).to(self.xy.device)
        )

    def dealt(self, keys: Tensor) -> Self:
        """Gives the positions to the nodes in the order of `keys` (B, N), which lie between 0 and 1."""
        source = torch.where(self.valid, keys, 2.0).argsort(dim=-1, stable=True)
        target = (~self.valid).argsort(dim=-1, stable=True)
        order = torch.empty_like(source).scatter_(-1, target, source)
        return replace(self, xy=self.xy.take_along_dim(order[..., None], -2))
