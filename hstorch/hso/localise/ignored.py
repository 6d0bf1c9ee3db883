"""Areas that the user has excluded. Each lies in the frame of the photo, or of the object that it is on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.errors import SettingError
from hstorch.hso.hierarchy.structure import Structure
from hstorch.hso.localise.appearance import AppearanceModels
from hstorch.instances.detections import Detections
from hstorch.ops.batch import Batch
from hstorch.ops.flat import saved
from hstorch.ops.geometry import Pose, lattice, within
from hstorch.settings.hso import is_box


@dataclass(frozen=True)
class Ignored(Batch):
    owner: Tensor = saved("owner")  # (A,) an object, or -1
    pose: Pose = saved("pose")  # (A,) from the area's middle to its owner's frame
    half: Tensor = saved("half")  # (A,) complex

    @classmethod
    def of(
        cls, boxes: Sequence[Sequence[float]], rigid: AppearanceModels, structure: Structure, chosen: Detections
    ) -> Self:
        """From boxes in shares of the longer side of one photo, whose objects are `chosen` (1, O).

        A box is on the smallest object that has half of it, and on all of its kind if that is loose.
        """
        chosen, areas = chosen[:, : len(rigid)], []
        for x1, y1, x2, y2 in boxes:
            middle, half = chosen.pose.turn.new_tensor([complex(x1 + x2, y1 + y2), complex(x2 - x1, y2 - y1)]) / 2
            share = rigid.under(chosen, (lattice(half, 8, 8) + middle).view(1, -1)).float().mean(2)
            owner = int(rigid.smallest(((share >= 0.5) & chosen.aligned)[..., None]))
            pose = _with_photo(chosen.pose)[0, owner]
            for each in structure.members(structure.kinds[owner]) if owner >= structure.placed else [owner]:
                own = Pose(1 / pose.turn, pose.undo(middle)[0])
                areas.append(cls(rigid.host.new_tensor(each), own, half)[None])
        return cls.cat(areas)

    def covers(self, pose: Pose, posed: Tensor, points: Tensor, margin: Tensor | float = 0.0) -> Tensor:
        """(B, ...) Which points (B, ...) are ignored, where objects that are `posed` (B, O) have a `pose` (B, O)."""
        local = self.pose.undo(_with_photo(pose)[:, self.owner].undo(points.flatten(1)[:, None]))
        there = F.pad(posed, (0, 1), value=True)[:, self.owner, None]
        return (within(local, self.half[:, None] + margin * (1 + 1j)) & there).any(1).view(points.shape)


def _with_photo(pose: Pose) -> Pose:
    """(B, O + 1) The last is that of the photo itself."""
    one = pose.turn.new_ones(len(pose), 1)
    return Pose.cat([pose, Pose(one, torch.zeros_like(one))], 1)


def checked_boxes(boxes: Any) -> list[list[float]]:
    """One box may stand alone."""
    rows = boxes.tolist() if isinstance(boxes, np.ndarray | Tensor) else boxes
    rows = [rows] if is_box(rows) else rows
    if not isinstance(rows, list | tuple) or not all(map(is_box, rows)):
        raise SettingError(f"ignore must be boxes [[x1, y1, x2, y2], ...] with x1 < x2 and y1 < y2, not {boxes}")
    return [list(map(float, box)) for box in rows]
