"""The rules of a model, as padded tensors (section 3 of the rule paper).

A symbol is a word `w`, or `words + r` for rule `r`. Each rule is a star graph whose slots name a symbol, so one symbol
may fill several slots. Positions are in units of the image's longer side, and a covariance's axes are (x, y). A part
has a scale, which multiplies its slots' offsets, deviations and sizes.
"""

import math
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from hstorch.ops.constants import kept
from hstorch.ops.flat import saved

NONE = -1  # the symbol of an empty slot, and of padding among nodes


@dataclass(frozen=True)
class Grammar:
    words: int
    smallest: float | None  # the log size below which the extractor finds nothing; None if words have no size
    level: Tensor = saved("level")  # (R,) ascending, from 1
    log_prior: Tensor = saved("log_prior")  # (R,) the background rule: log density of this rule's parts
    threshold: Tensor = saved("threshold")  # (R,) the evidence that a part under the root has to exceed
    symbol: Tensor = saved("symbol")  # (R, K) the most telling slot first
    probability: Tensor = saved("probability")  # (R, K) 0 in empty slots
    mean: Tensor = saved("mean")  # (R, K, 2) the child's offset from the part
    covariance: Tensor = saved("covariance")  # (R, K, 2, 2)
    size_mean: Tensor = saved("size_mean")  # (R, K) the child's log size, less the part's
    size_precision: Tensor = saved("size_precision")  # (R, K) 0 for a child that has no size

    @classmethod
    def blank(cls, words: int, smallest: float | None, rules: int, slots: int, device: torch.device) -> Self:
        return cls(
            words,
            smallest,
            level=torch.ones(rules, dtype=torch.long, device=device),
            log_prior=torch.zeros(rules, device=device),
            threshold=torch.zeros(rules, device=device),
            symbol=torch.full((rules, slots), NONE, device=device),
            probability=torch.zeros(rules, slots, device=device),
            mean=torch.zeros(rules, slots, 2, device=device),
            covariance=torch.eye(2, device=device).repeat(rules, slots, 1, 1),
            size_mean=torch.zeros(rules, slots, device=device),
            size_precision=torch.zeros(rules, slots, device=device),
        )

    def emptied(self, rules: int) -> Self:
        """That many rules without children, over the same words."""
        return self.blank(self.words, self.smallest, rules, self.symbol.shape[1], self.level.device)

    def __len__(self) -> int:
        return len(self.level)

    @property
    def symbols(self) -> int:
        return self.words + len(self)

    @property
    def filled(self) -> Tensor:
        """(R, K) Which slots name a symbol."""
        return self.symbol != NONE

    @cached_property
    def filled_index(self) -> Tensor:
        """Those slots, among all R K."""
        return self.filled.flatten().nonzero()[:, 0]

    @property
    def symbol_level(self) -> Tensor:
        """(symbols + 1,) 0 for a word, and -1 at the index NONE."""
        return torch.cat([self.level.new_zeros(self.words), self.level, self.level.new_full((1,), -1)])

    @property
    @kept
    def vanishing_scale(self) -> Tensor:
        """(R, K) The log scale below which a slot's word is too small to be found, so that the slot doesn't count."""
        if self.smallest is None:
            return torch.full_like(self.size_mean, -torch.inf)
        return (self.smallest - self.size_mean).masked_fill_(self.symbol >= self.words, -torch.inf)

    def absence_cost(self, log_scale: Tensor) -> Tensor:
        """What parts of scale (B, R, P) pay before any child turns up: minus the sum of log(1 - p)."""
        counts = (log_scale[..., None] - self.vanishing_scale[:, None]).sign_().clamp_(min=0)
        return counts.mul_(-torch.log1p(-self.probability[:, None])).sum(3)

    @property
    @kept
    def peak_odds(self) -> Tensor:
        """(R, K) log(p / (1 - p)) + log N(offset) + log N(size), for a child exactly at its mean."""
        c = self.covariance
        determinant = c[..., 0, 0] * c[..., 1, 1] - c[..., 0, 1] ** 2
        of_size = torch.where(self.size_precision > 0, 0.5 * (self.size_precision / math.tau).log(), 0.0)
        return torch.logit(self.probability) - math.log(math.tau) - 0.5 * determinant.log() + of_size

    @property
    @kept
    def precision(self) -> Tensor:
        """(R, K, 3) The entries xx, xy and yy of each inverse covariance."""
        xx, xy, yy = self.covariance[..., 0, 0], self.covariance[..., 0, 1], self.covariance[..., 1, 1]
        return torch.stack([yy, -xy, xx], -1) / (xx * yy - xy**2)[..., None]

    @kept
    def levels(self) -> list[Self]:
        """The `rows` of each of the `level_spans`."""
        return list(map(self.rows, self.level_spans()))

    @kept
    def level_spans(self) -> list[slice]:
        """The rules of each level that has any, lowest first."""
        ends = torch.unique_consecutive(self.level, return_counts=True)[1].cumsum(0).tolist()
        return [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]

    def tensors(self) -> dict[str, Tensor]:
        """By field, for work on all rules at once. Files hold the flat form instead."""
        return {field.name: getattr(self, field.name) for field in fields(self)[2:]}

    def with_tensors(self, tensors: dict[str, Tensor]) -> Self:
        return type(self)(self.words, self.smallest, **tensors)

    def rows(self, index: slice | Tensor) -> Self:
        """Some of the rules, with their symbols as they are. `select` gives a grammar that stands alone."""
        return self.with_tensors({name: tensor[index] for name, tensor in self.tensors().items()})

    def extended(self, newborn: "Grammar") -> Self:
        """Appends rules, whose level must be the highest."""
        added = newborn.tensors()
        return self.with_tensors({name: torch.cat([old, added[name]]) for name, old in self.tensors().items()})

    def select(self, keep: Tensor) -> Self:
        """Keeps the rules in a mask (R,), renumbers them, and empties the slots that named the others."""
        renamed = torch.where(keep, self.words + keep.cumsum(0) - 1, NONE)
        table = torch.cat([torch.arange(self.words, device=keep.device), renamed, renamed.new_full((1,), NONE)])
        symbol = table[self.symbol]
        return replace(self, symbol=symbol, probability=self.probability * (symbol != NONE)).rows(keep)
