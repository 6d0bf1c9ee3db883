"""What each object looks like: features from all its views, a template and a classifier of tokens."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from hstorch.hso.batch import Keypoints
from hstorch.hso.localise.blobs import TokenClassifier
from hstorch.hso.localise.templates import SIDE
from hstorch.ops.batch import Batch
from hstorch.ops.constants import kept
from hstorch.ops.flat import saved


@dataclass(frozen=True)
class AppearanceModels(Batch):
    """An object's frame has its origin in the middle of its box, and the size and angle that it usually has."""

    points: Keypoints = saved("points")  # (O, M)
    sources: Tensor = saved("sources")  # (O, M, 2) the training photos without which a point would be unknown, or -1
    half: Tensor = saved("half")  # (O,) complex: half the box's width and height
    template: Tensor = saved("template")  # (O, 3, SIDE, SIDE)
    mask: Tensor = saved("mask")  # (O, SIDE, SIDE)
    usual_agreement: Tensor = saved("usual_agreement")  # (O,) with the template; 0 where there are no pixels to compare
    usual_matches: Tensor = saved("usual_matches")  # (O,)
    host: Tensor = saved("host")  # (O,) for a named part that keeps still, the object that it is a part of; else -1
    offset: Tensor = saved("offset")  # (O,) complex: its place on the host
    classifier: TokenClassifier = saved("recogniser")  # (O,)

    @classmethod
    def none(cls, dimensions: int, device: torch.device) -> Self:
        def empty(*shape: int) -> Tensor:
            return torch.zeros(0, *shape, device=device)

        points = Keypoints(empty(1) + 0j, empty(1) + 0j, empty(1, dimensions), empty(1) > 0)
        looks = empty(3, SIDE, SIDE), empty(SIDE, SIDE), empty(), empty()
        classifier = TokenClassifier.unused(0, device)[None][:0]
        return cls(points, empty(1, 2).long(), empty() + 0j, *looks, empty().long(), empty() + 0j, classifier)

    @cached_property
    def has_parts(self) -> bool:
        return bool((self.host >= 0).any())

    @kept
    def in_front(self, backdrop: int | None) -> Tensor:
        """(O,) The objects that may pass before another: all but the backdrop and the named parts of a host."""
        numbers = torch.arange(len(self), device=self.host.device)
        return (self.host < 0) & (numbers != (-1 if backdrop is None else backdrop))
