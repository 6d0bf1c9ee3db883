"""Names objects after a user's examples."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.ops.batch import Batch
from hstorch.ops.constants import kept
from hstorch.ops.flat import saved

IGNORED = -1  # the kind of an example that is no object
AKIN = 0.4  # the cosine of two identities, from which an object takes a name though its kind has no example
RIDGE = 0.1


@dataclass(frozen=True)
class Namer(Batch):
    descriptors: Tensor = saved("descriptors")  # (E, D + V) as `described` gives them
    kinds: Tensor = saved("kinds")  # (E,) the ids of their names, or IGNORED
    learnt: Tensor = saved("learnt")  # (E,) the kind that each had, or IGNORED for none that recurs

    @property
    @kept
    def named(self) -> "Namer":
        return self[self.kinds != IGNORED]

    def likeness(self, vectors: Tensor) -> Tensor:
        """(N,) The cosine of identities (N, D) with the nearest example's; -1 without examples."""
        return F.pad(vectors @ F.normalize(self.descriptors.split(vectors.shape[1], 1)[1]).T, (0, 1), value=-1).amax(1)

    def claims(self, vectors: Tensor, learnt: Tensor, prototypes: Tensor) -> tuple[Tensor, Tensor]:
        """(N,) Which objects, of `learnt` kinds (N,), are to take a name; and which are more like one to ignore."""
        vectors = F.normalize(vectors[:, : prototypes.shape[1]])  # without their colours
        named, usual = self.named.likeness(vectors), (vectors * F.pad(prototypes, (0, 0, 0, 1))[learnt]).sum(1)
        ignored = self[self.kinds == IGNORED].likeness(vectors) > named.maximum(usual).clamp(min=AKIN)
        return (torch.isin(learnt, self.named.learnt) | (named >= AKIN)) & ~ignored, ignored

    def __call__(self, descriptors: Tensor) -> Tensor:
        """(N,) The kinds of descriptors (N, D + V)."""
        kinds, mean, weight = self._regression()
        return kinds[((descriptors - mean) @ weight).argmax(1)]

    @kept
    def _regression(self) -> tuple[Tensor, Tensor, Tensor]:
        """Ridge regression on the names, each of which counts as much as any other."""
        rows, (kinds, label, counts) = self.named.descriptors, self.named.kinds.unique(True, True, True)
        weight = (len(rows) / len(kinds) / counts[label])[:, None]
        mean = (weight * rows).mean(0)
        centred, identity = rows - mean, torch.eye(len(mean), device=mean.device)
        targets = centred.T @ (weight * F.one_hot(label))
        return kinds, mean, torch.linalg.solve(centred.T @ (weight * centred) + RIDGE * identity, targets)
