"""The rules of a model, as padded tensors.

A symbol is a word `w`, or `words + r` for rule `r`. Each rule is a star graph whose slots name a symbol, so one symbol
may fill several slots. Positions are in units of the image's longer side, and a covariance's axes are (x, y).
"""

import math
from dataclasses import dataclass, fields, replace
from typing import Self

import torch
from torch import Tensor

NONE = -1  # the symbol of an empty slot, and of padding among nodes


@dataclass(frozen=True)
class Grammar:
    words: int
    level: Tensor  # (R,) ascending, from 1
    log_prior: Tensor  # (R,) the background rule: log density of this rule's parts
    threshold: Tensor  # (R,) the evidence that a part under the root has to exceed
    symbol: Tensor  # (R, K) the most telling slot first
    probability: Tensor  # (R, K) 0 in empty slots
    mean: Tensor  # (R, K, 2) the child's offset from the part
    covariance: Tensor  # (R, K, 2, 2)

    @classmethod
    def blank(cls, words: int, rules: int, slots: int, level: int, device: torch.device) -> Self:
        return cls(
            words,
            level=torch.full((rules,), level, device=device),
            log_prior=torch.zeros(rules, device=device),
            threshold=torch.zeros(rules, device=device),
            symbol=torch.full((rules, slots), NONE, device=device),
            probability=torch.zeros(rules, slots, device=device),
            mean=torch.zeros(rules, slots, 2, device=device),
            covariance=torch.eye(2, device=device).repeat(rules, slots, 1, 1),
        )

    def __len__(self) -> int:
        return len(self.level)

    @property
    def symbols(self) -> int:
        return self.words + len(self)

    @property
    def filled(self) -> Tensor:
        """(R, K) Which slots name a symbol."""
        return self.symbol != NONE

    @property
    def absence_cost(self) -> Tensor:
        """(R,) What a part pays before any child turns up: minus the sum of log(1 - p)."""
        return -torch.log1p(-self.probability).sum(1)

    @property
    def peak_odds(self) -> Tensor:
        """(R, K) log(p / (1 - p)) + log N(offset), for a child exactly at its mean."""
        c = self.covariance
        determinant = c[..., 0, 0] * c[..., 1, 1] - c[..., 0, 1] ** 2
        return torch.logit(self.probability) - math.log(2 * math.pi) - 0.5 * determinant.log()

    @property
    def precision(self) -> Tensor:
        """(R, K, 3) The entries xx, xy and yy of each inverse covariance."""
        xx, xy, yy = self.covariance[..., 0, 0], self.covariance[..., 0, 1], self.covariance[..., 1, 1]
        return torch.stack([yy, -xy, xx], -1) / (xx * yy - xy**2)[..., None]

    @property
    def typical_sigma(self) -> Tensor:
        """(R, 2) The deviation of a rule's likely children in x and y."""
        weight = self.probability[..., None] + 1e-9
        return ((weight * self.covariance.diagonal(dim1=2, dim2=3)).sum(1) / weight.sum(1)).sqrt()

    def level_spans(self) -> list[slice]:
        """The rules of each level that has any, lowest first."""
        ends = torch.unique_consecutive(self.level, return_counts=True)[1].cumsum(0).tolist()
        return [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]

    def tensors(self) -> dict[str, Tensor]:
        return {field.name: getattr(self, field.name) for field in fields(self) if field.name != "words"}

    def rows(self, index: slice | Tensor) -> Self:
        """Some of the rules, with their symbols as they are. `select` gives a grammar that stands alone."""
        return type(self)(self.words, **{name: tensor[index] for name, tensor in self.tensors().items()})

    def extended(self, newborn: "Grammar") -> Self:
        """Appends rules, whose level must be the highest."""
        added = newborn.tensors()
        return type(self)(self.words, **{name: torch.cat([old, added[name]]) for name, old in self.tensors().items()})

    def select(self, keep: Tensor) -> Self:
        """Keeps the rules in a mask (R,), renumbers them, and empties the slots that named the others."""
        renamed = torch.where(keep, self.words + keep.cumsum(0) - 1, NONE)
        table = torch.cat([torch.arange(self.words, device=keep.device), renamed, renamed.new_full((1,), NONE)])
        symbol = table[self.symbol]
        return replace(self, symbol=symbol, probability=self.probability * (symbol != NONE)).rows(keep)
