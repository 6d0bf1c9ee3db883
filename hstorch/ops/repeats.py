"""Photos that nearly repeat an earlier one, such as copies and the frames of a burst.

Each photo has one or more sketches of unit length, and two photos are as alike as their least alike sketches.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

ROWS_AT_ONCE = 1024
NAMED = 3
ROUNDING = 1e-4


def originals(sketches: Sequence[Tensor], usual: Tensor | float, likeness: float) -> Tensor:
    """(B,) The earlier photo that each one repeats, or -1, from sketches (B, D).

    `likeness` runs from 0, for the `usual` likeness (B,) of distinct photos, to 1, which marks nothing.
    """
    order, found = torch.arange(len(sketches[0]), device=sketches[0].device), []
    for rows in order.split(ROWS_AT_ONCE):
        found.append((_alike(sketches, rows) * (order < rows[:, None])).max(1))
    nearest, earlier = (torch.cat(column) for column in zip(*found, strict=True))
    return earlier.where(1 - nearest < (1 - likeness) * (1 - usual + ROUNDING), -1)


def peer_likeness(sketches: Sequence[Tensor], rank: int) -> Tensor:
    """(B,) To each photo's rank-th most alike, of which it is the first itself."""
    order = torch.arange(len(sketches[0]), device=sketches[0].device)
    return torch.cat([_alike(sketches, rows).topk(rank).values[:, -1] for rows in order.split(ROWS_AT_ONCE)])


def repeats_note(repeats: Mapping[str, str]) -> str:
    some = ", ".join(f"{repeat} repeats {original}" for repeat, original in list(repeats.items())[:NAMED])
    return (
        f"{len(repeats)} images nearly repeat others and were left out ({some}); `repeats` in the summary "
        "names them all, and model.burst_likeness=1 keeps them."
    )


def _alike(sketches: Sequence[Tensor], rows: Tensor) -> Tensor:
    return torch.stack([each[rows] @ each.T for each in sketches]).amin(0).clamp(max=1)
