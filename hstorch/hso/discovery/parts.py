"""Objects from the boxes that a user drew on one training photo."""

from dataclasses import replace

import torch
from torch import Tensor
from torchvision.ops import box_iou

from hstorch.errors import SettingError
from hstorch.hso.discovery.assignments import Assignments, Search
from hstorch.hso.discovery.description import TrackedPhotos, describe, pinned
from hstorch.hso.discovery.outlines import Outline
from hstorch.hso.localise.appearance import AppearanceModels
from hstorch.hso.naming import Boxes
from hstorch.instances.detections import WHOLE
from hstorch.ops.geometry import Pose, corners, square
from hstorch.settings.hso import HsoSettings

SAME_BOX = 0.3  # the overlap from which a box names a discovered object, and does not make a new one


def with_boxes(
    assignments: Assignments,
    boxes: Boxes,
    photo: int,
    backdrop: int | None,
    tracked: TrackedPhotos,
    search: Search,
    settings: HsoSettings,
) -> tuple[Assignments, dict[int, str]]:
    """Names the object under each box, which is in shares. Where there is none, the box becomes a part of its host."""
    chosen = assignments.chosen[photo]
    drawn = torch.tensor(list(boxes.values()), device=assignments.state.device)
    overlaps = box_iou(drawn, chosen.boxes) * (chosen.score > 0)
    names: dict[int, str] = {}
    parts: list[AppearanceModels] = []
    for (name, _), box, overlap in zip(boxes.items(), drawn, overlaps, strict=True):
        if len(overlap) and overlap.max() >= SAME_BOX and int(overlap.argmax()) not in names:
            names[int(overlap.argmax())] = name
        else:
            names[len(assignments.appearance) + len(parts)] = name
            parts.append(_part(name, box, assignments, photo, backdrop, tracked, settings))
    if not parts:
        return assignments, names

    # A look-alike that was given no name must still be known, or it would stand in for the named one.
    count, first = assignments.candidates.score.shape[2] + len(parts), len(assignments.appearance)
    candidates = search(AppearanceModels.cat([assignments.appearance, *parts]), count)
    alike = candidates[photo, first:]
    alike = alike[(alike.visible >= WHOLE) & (alike.score > 0) & (alike.matches > 0)]
    for box in alike.boxes:
        if box_iou(box[None], drawn).max() < SAME_BOX:
            drawn = torch.cat([drawn, box[None]])
            parts.append(_part("a look-alike", box, assignments, photo, backdrop, tracked, settings))
    appearance = AppearanceModels.cat([assignments.appearance, *parts])
    candidates = candidates if len(appearance) == candidates.score.shape[1] else search(appearance, count)

    earlier, host = assignments.chosen, appearance.host[first:]
    on_host = earlier.pose.turn[:, host] * appearance.offset[first:] + earlier.pose.shift[:, host]
    miss = square(candidates.pose.shift - torch.cat([earlier.pose.shift, on_host], 1)[..., None])
    distance, state = miss.masked_fill(candidates.score <= 0, torch.inf).min(2)
    there = torch.cat([earlier.score > 0, earlier.score[:, host] > 0], 1) & (distance < square(appearance.half))
    return replace(
        assignments, appearance=appearance, candidates=candidates, state=state.masked_fill(~there, -1)
    ), names


def _part(
    name: str,
    box: Tensor,
    assignments: Assignments,
    photo: int,
    backdrop: int | None,
    tracked: TrackedPhotos,
    settings: HsoSettings,
) -> AppearanceModels:
    every, ends = assignments.chosen, torch.view_as_complex(box.reshape(2, 2).contiguous())
    here = every[photo]
    holds = here.covers(ends.mean()[None], 1.0)[:, 0]
    if backdrop is not None:
        holds[backdrop] = True
    holds &= (here.score > 0) & here.aligned
    if not holds.any():
        raise SettingError(
            f"nothing was discovered under the box of {name}, and there is no backdrop with texture to place it on; "
            "check the box and the reference photo"
        )
    host = int(here.half.abs().masked_fill(~holds, torch.inf).argmin())
    turn, offset = here.pose.turn[host], here.pose[host].undo(ends.mean()[None])[0]
    pose = every.pose[:, host]
    pose = Pose(pose.turn, pose.turn * offset + pose.shift)
    outline = Outline.around(corners((ends[1] - ends[0]) / 2) / turn, 4 * tracked.pixels.pitch)
    nobody = torch.zeros(len(tracked.tracks), dtype=torch.bool, device=box.device)
    return pinned(describe(tracked, outline, pose, every.score[:, host] > 0, nobody, settings), host, offset)
