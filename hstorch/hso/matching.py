"""Tentative correspondences by their descriptors (section 4.2 of the hSO paper)."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.hso.batch import Keypoints
from hstorch.ops.batch import Batch
from hstorch.ops.statistics import TINY

POOL = 3072  # the most distinctive matches of a pair; the others are nearly all wrong
COLUMNS = 48  # each feature's similarities are folded into these, so that only their maxima need ranking
CHANCE_RANK = 8  # a neighbour this far down shows how near chance comes, even among identical parts
CPU_TABLE, GPU_TABLE = 2**21, 2**27  # entries of the distance matrix at once
MAX_NEIGHBOURS = 12


@dataclass(frozen=True)
class Matches(Batch):
    """Tentative, the most distinctive first."""

    source: Tensor  # (B, L) indices
    target: Tensor  # (B, L)
    start: Tensor  # (B, L) complex places
    end: Tensor  # (B, L)
    turn: Tensor  # (B, L) complex: the rotation and scaling that the two keypoints imply
    ratio: Tensor  # (B, L) the distance of the descriptors over that of chance; infinite for padding


def nearest_neighbours(source: Keypoints, target: Keypoints, count: int, translation: bool) -> Matches:
    """(B * O, L) For each feature of sources (B, O, M), up to `count` neighbours in the target (B, N).

    No two come from the same column of the fold, which loses one second neighbour in COLUMNS.
    """
    spare = -target.valid.shape[1] % COLUMNS
    bias = torch.where(target.valid, -target.descriptors.square().sum(2) / 2, -torch.inf)
    bias, others = F.pad(bias, (0, spare), value=-torch.inf)[:, None], F.pad(target.descriptors, (0, 0, 0, spare)).mT
    distances, indices = [], []
    step = max(16, (CPU_TABLE if bias.is_cpu else GPU_TABLE) // bias.numel())
    for rows in source.descriptors.flatten(1, 2).split(step, 1):
        table = torch.baddbmm(bias, rows, others).unflatten(2, (-1, COLUMNS))
        best, column = table.amax(2).topk(count + CHANCE_RANK)
        column = column[..., :count]
        height = table.gather(3, column[:, :, None].expand(-1, -1, table.shape[2], -1)).argmax(2)
        indices.append(height * COLUMNS + column)
        distances.append((rows.square().sum(2, keepdim=True) - 2 * best).clamp(min=0))
    source = source.map(lambda values: values.flatten(0, 1))
    distance = torch.cat(distances, 1).view(*source.valid.shape, -1)
    chance = distance.nan_to_num(posinf=0).amax(2, keepdim=True)
    ratio = torch.where(source.valid[..., None], (distance[..., :count] + TINY) / (chance + TINY), torch.inf)
    ratio, order = (values[:, :POOL] for values in ratio.flatten(1).sort(stable=True))
    here = order // count
    there = torch.cat(indices, 1).view(len(here), -1).gather(1, order).clamp(max=target.valid.shape[1] - 1)
    end, after = (values.gather(1, there.reshape(len(target), -1)).view_as(there) for values in target.values()[:2])
    before = source.frame.gather(1, here)
    turn = torch.where((before == 0) | (after == 0) | translation, 1, after / before)
    return Matches(here, there, source.place.gather(1, here), end, turn, ratio.sqrt())
